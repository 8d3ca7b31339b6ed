"""A managed failover: one URL moves to the promoted replica, and old connections stay open."""

import contextlib
import time

import httpx
import pytest

from tests.support import Fleet, Process, Proxy, RedisServer, free_port, wait_until
from tests.support.fleet import WARMER, environment
from tests.worker.probe import round_trip, write_schedule
from warmer.warming import Nudge
from warmer.worker import create_app
from warmer.worker.publisher import Publisher


class Endpoint:
    def __init__(self, old, new, proxy):
        self.old, self.new, self.proxy = old, new, proxy

    def refusals(self):
        return self.old.admin.info("errorstats").get("errorstat_READONLY", {}).get("count", 0)

    def fail_over(self, follows=True):
        """Unless it `follows` the new primary, the old one passes on nothing that is published there."""
        self.new.admin.replicaof("no", "one")
        self.proxy.target = self.new
        self.old.admin.replicaof(self.new.host, self.new.port if follows else free_port())


@pytest.fixture
def endpoint():
    with (
        RedisServer() as old,
        RedisServer(config={"replicaof": f"{old.host} {old.port}"}) as new,
        Proxy(old) as proxy,
    ):
        new.wait_for_sync()
        yield Endpoint(old, new, proxy)


def test_the_first_nudge_after_a_failover_reaches_the_new_primary(endpoint, redis_server, tmp_path):
    app = create_app(write_schedule(tmp_path, redis=redis_server.url, broker=endpoint.proxy.url))
    with contextlib.closing(Publisher(app)) as publisher:
        assert publisher.queued() == 0
        endpoint.fail_over()
        publisher.send(Nudge("refresh", "word", 0))
    assert endpoint.new.admin.llen("warmer:celery:warmer.warmer") == 1


def test_a_worker_waits_for_the_url_to_move_and_then_goes_on(endpoint, redis_server, tmp_path):
    path = write_schedule(tmp_path, redis=redis_server.url, broker=endpoint.proxy.url)
    with Fleet(path, beats=0) as fleet:
        [worker] = fleet.workers
        endpoint.new.admin.replicaof("no", "one")
        endpoint.old.admin.replicaof(endpoint.new.host, endpoint.new.port)
        worker.wait_for(lambda: endpoint.refusals() > 8, "several attempts")
        endpoint.proxy.target = endpoint.new
        round_trip(create_app(path), timeout=5)
        assert worker.stop() == 0


@pytest.mark.parametrize(("pool", "follows"), [("threads", True), ("threads", False), ("prefork", False)])
def test_beat_a_worker_and_flower_go_on_within_seconds(endpoint, redis_server, tmp_path, pool, follows):
    caches = {"clock": {"python": "time:time", "ttl": "500ms", "keep": "always"}}
    path = write_schedule(tmp_path, redis=redis_server.url, broker=endpoint.proxy.url, caches=caches)
    port, env = free_port(), environment(FLOWER_BASIC_AUTH="me:sesame")
    with (
        Process([*WARMER, "flower", "-s", path, "--port", port], tmp_path / "log", env=env) as flower,
        Fleet(path, worker_options=["--pool", pool, "-c", "2"]) as fleet,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api", auth=("me", "sesame"), trust_env=False) as api,
    ):

        def refreshed_since(moment):
            tasks = api.get("/tasks", params={"state": "SUCCESS", "taskname": "refresh:clock"}).json()
            return any(task["received"] > moment for task in tasks.values())

        def inspected_since(moment):
            workers = api.get("/workers", params={"refresh": 1}).json()
            return any(worker["timestamp"] > moment for worker in workers.values())

        flower.wait_for_log("flower is ready")
        wait_until(lambda: refreshed_since(0) and inspected_since(0), what="Flower to see the worker")
        endpoint.fail_over(follows)
        moved = time.time()
        flower.wait_for(lambda: refreshed_since(moved + 0.1), "a refresh after the failover", 20)
        assert time.time() - moved < 5
        assert inspected_since(moved)
        assert fleet.workers[0].stop() == 0
        assert "Traceback" not in fleet.logs() + flower.log()
