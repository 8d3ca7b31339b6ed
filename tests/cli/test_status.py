"""`status` and `health`, against real beat and worker processes."""

import json
import signal
import time
from types import SimpleNamespace

import pytest

from tests.monitor.rig import Rig, at, cache, write_schedule
from tests.support import Fleet, HttpOrigin, Process, RedisServer, wait_until
from tests.support.fleet import WARMER, environment


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with RedisServer() as redis, HttpOrigin() as origin:
        weather = {"origin": "api", "key": {"id": "int"}, "http": "/{id}", "ttl": "2s"}
        path = write_schedule(
            tmp_path_factory.mktemp("shop"),
            redis,
            origins={"api": {"url": origin.url, "breaker": {"failures": 2, "recovery": "2s", "probes": 1}}},
            caches={"weather": weather | {"keep": {"keys": [1, 2, 3]}}},
        )
        with Fleet(path, worker_options=("--pool", "prefork", "-c", "2")) as fleet:
            yield SimpleNamespace(path=path, fleet=fleet, origin=origin, redis=redis)


@pytest.fixture
def until(run, shop):
    """Runs a command until it exits with `code` and prints all of `texts`. Each test begins warm."""

    def until(command, code, *texts):
        seen = []

        def matches():
            seen[:] = run(*command.split(), "-s", shop.path)
            return seen[0] == code and all(text in seen[1] for text in texts)

        try:
            wait_until(matches, 40)
        except TimeoutError:
            pytest.fail(f"{command} last gave {seen}")
        return seen[1]

    until("status --json", 0, '"fresh": 3')
    return until


def test_a_warm_fleet_passes_in_every_form(until, shop):
    until("status", 0, "No problems.", "weather  warm", f":{shop.fleet.beats[0].pid}")
    assert until("health", 0) == "healthy: 1 beat, 2 workers, 0 readers\n"
    found = json.loads(until("status --json", 0))
    assert (found["ok"], found["caches"][0]["kept"], found["origins"][0]["breaker"]) == (True, 3, "closed")


@pytest.mark.parametrize(
    ("part", "cause"), [("workers", "No worker is alive"), ("beats", "No beat is alive")]
)
def test_a_frozen_part_fails_status_and_health_which_name_what_is_overdue(until, shop, part, cause):
    (process,) = getattr(shop.fleet, part)
    process.freeze()
    try:
        until("status", 1, cause, "Cache weather has", "overdue, by up to")
        line = until("health", 1, cause)
    finally:
        process.thaw()
    assert line.startswith("unhealthy: ")
    assert line.count("\n") == 1


def test_a_failing_origin_fails_status_but_not_the_container(until, shop):
    shop.origin.mode = "500"
    try:
        until("status", 1, "Origin api is failing: its breaker is open", "answered 500")
        until("health", 0, "degraded: Origin api is failing")
        until("health --strict", 1, "unhealthy: Origin api is failing")
    finally:
        shop.origin.mode = "ok"


def test_watch_prints_until_it_is_interrupted(shop, tmp_path):
    command = [*WARMER, "status", "--watch", "--json", "-s", shop.path]
    with Process(command, tmp_path / "log", env=environment()) as watch:
        watch.wait_for(lambda: watch.log().count("\n") >= 2, "two snapshots")
        assert watch.stop(signal.SIGINT) == 0
    first, second, *_ = map(json.loads, watch.log().splitlines())
    assert first["at"] < second["at"]


def test_a_fleet_that_returns_after_the_hold_shows_the_miss_until_the_event_is_run(
    run, tmp_path, redis_server
):
    event = {"at": at(2.5), "lead": "1s", "hold": "500ms", "warm": {"item": {"keys": ["a"]}}}
    path = write_schedule(tmp_path, redis_server, caches={"item": cache(keys=())}, events={"sale": event})
    with Rig(path) as rig:  # a beat that sees the event coming, and then stops
        ends_at = rig.schedule.events["sale"].at.timestamp() + 0.5
    wait_until(lambda: time.time() > ends_at)
    with Fleet(path) as fleet:
        wait_until(lambda: run("health", "-s", path)[0] == 0)
        code, output = run("status", "-s", path)
        assert (code, output.partition(":")[0]) == (1, "Event sale was missed")
        assert run("warm", "--event", "sale", "-s", path)[0] == 0
        wait_until(lambda: run("status", "-s", path)[0] == 0)
        fleet.workers[0].stop()
        assert run("status", "-s", path)[1].startswith("No worker is alive")


def test_an_unreachable_redis_is_the_one_problem_named(run, tmp_path):
    with RedisServer(password="hunter2") as redis:
        path = write_schedule(tmp_path, redis, caches={"item": cache()})
    for command in ("status", "health"):
        code, output = run(command, "-s", path)
        assert (code, output.count("\n")) == (1, 1)
        assert "is unreachable" in output
        assert "hunter2" not in output
    code, output = run("status", "--json", "-s", path)
    assert (code, [each["kind"] for each in json.loads(output)["problems"]]) == (1, ["redis_unreachable"])
