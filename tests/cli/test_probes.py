"""`--metrics-port` and `health --self`, on real processes."""

import json
import os
import signal
import socket
import tempfile
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.reader.rig import pass_time
from tests.support import Fleet, RedisServer, free_port, wait_until
from warmer.monitor import pulse

LOADERS = """
import os, time
from warmer.store.store import Store
from warmer.warming import Dispatcher
from warmer.worker.liveness import ConsumerPulse

def load(id):
    return id

def jam(owner, name):
    '''While a file of the method's name exists, it does not return.'''
    method = getattr(owner, name)
    def jammed(*arguments):
        while os.path.exists(name):
            time.sleep(0.05)
        return method(*arguments)
    setattr(owner, name, jammed)

jam(Dispatcher, "tick"), jam(Store, "heartbeat"), jam(ConsumerPulse, "_turn")
"""


@pytest.fixture(scope="module")
def running():
    """A beat, and a worker with two children. Each serves metrics."""
    with RedisServer() as redis, tempfile.TemporaryDirectory() as own_tmp:
        cache = {"origin": "db", "key": {"id": "int"}, "ttl": "1h", "python": "probed:load"}
        caches = {"item": cache | {"keep": {"keys": [1, 2, 3]}}}
        (redis.folder / "probed.py").write_text(LOADERS)
        path = redis.folder / "schedule.yaml"
        path.write_text(
            json.dumps({"redis": redis.url, "imports": ["probed"], "origins": {"db": {}}, "caches": caches})
        )
        with Fleet(path, beats=0, workers=0, env={"TMPDIR": own_tmp}) as fleet:
            fleet.redis, fleet.tmp, fleet.ports = redis, own_tmp, [str(free_port()), str(free_port())]
            fleet.add_beat("--metrics-port", fleet.ports[0], wait=False)
            fleet.add_worker("--pool", "prefork", "-c", "2", "--metrics-port", f"localhost:{fleet.ports[1]}")
            fleet.wait_ready()
            yield fleet


@pytest.fixture
def probe(running, run, monkeypatch):
    monkeypatch.setenv("TMPDIR", running.tmp)
    wait_until(lambda: len(pulse.signs()) == 4 and run("health", "--self", "--stuck-after", "2s")[0] == 0)
    return lambda limit="2s": run("health", "--self", "--stuck-after", limit)


def scrape(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {(s.name, s.labels.get("le")): s.value for family in families for s in family.samples}


def test_beat_and_a_prefork_worker_serve_the_whole_fleets_metrics_on_loopback(running):
    for port, process in zip(running.ports, running.beats + running.workers, strict=True):
        wait_until(lambda port=port: scrape(port)["warmer_cache_load_seconds_count", None] == 3)
        metrics = scrape(port)
        buckets = [value for (name, _), value in metrics.items() if name.endswith("load_seconds_bucket")]
        assert buckets == sorted(buckets) and metrics["warmer_cache_load_seconds_bucket", "60.0"] == 3
        parent = psutil.Process(process.pid)
        listening = [
            (each.pid, tuple(connection.laddr))
            for each in (parent, *parent.children())
            for connection in each.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        assert listening == [(process.pid, ("127.0.0.1", int(port)))]


def test_a_port_that_is_taken_or_misspelt_is_named(running, run):
    for wrong in "http", "0", "70000", ":9808", "a:b:1":
        status, output = run("beat", "--metrics-port", wrong)
        assert status == 2 and "is not a port" in output
    with socket.create_server(("127.0.0.1", 0)) as taken:
        second = running.add_beat("--metrics-port", str(taken.getsockname()[1]), wait=False)
        assert second.wait() == 1
    assert "Address already in use (change --metrics-port)" in running.beats.pop().log()


@pytest.mark.parametrize(
    "method, loop", [("tick", "loop"), ("heartbeat", "heartbeat"), ("_turn", "task consumer")]
)
def test_a_loop_that_is_stuck_fails_the_probe(running, probe, method, loop):
    (jam := running.schedule.with_name(method)).touch()
    try:
        wait_until(lambda: (said := probe())[0] == 1 and f"no sign of its {loop} for" in said[1])
    finally:
        jam.unlink()


def test_a_frozen_child_of_the_pool_fails_the_probe(running, probe):
    child = psutil.Process(running.workers[0].pid).children()[0].pid
    os.kill(child, signal.SIGSTOP)
    try:
        wait_until(lambda: f"unhealthy: worker {child} is stuck" in probe()[1])
    finally:
        os.kill(child, signal.SIGCONT)


def test_without_redis_and_the_broker_the_probe_passes_and_the_metrics_say_so(running, probe):
    running.redis.kill()
    running.workers[0].wait_for_log("waiting for the broker")
    assert scrape(running.ports[1])["warmer_redis_up", None] == 0
    pass_time(3)  # a loop that had stopped with the outage would now be this far behind
    wait_until(lambda: probe("3s")[0] == 0)


def test_processes_that_have_died_do_not_count(running, probe, run):
    for process in running.beats + running.workers:
        process.kill()
    wait_until(lambda: "no beat or worker" in probe()[1])
    assert probe()[0] == 1 and run("health", "--self", "--strict")[0] == 2
