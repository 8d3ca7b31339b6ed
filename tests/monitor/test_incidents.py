"""What is wrong, since when, and one line for each cause."""

import contextlib
import time

import pytest

import warmer
from tests.monitor.rig import LOADERS, cache, kinds, shown
from tests.support import HttpOrigin, wait_until
from warmer.monitor import words
from warmer.monitor.incidents import incidents
from warmer.monitor.observer import Observer

PAGE = {"origin": "api", "key": {"id": "int"}, "http": "/{id}", "ttl": "1h"}


@pytest.fixture
def api():
    with HttpOrigin() as origin:
        yield origin


def first_look(rig):
    """As `warmer status` takes it, with no memory of earlier ones."""
    rig.heartbeats()
    with Observer(rig.schedule) as observer:
        return observer.snapshot()


def read(rig, name, keys):
    with warmer.Reader(rig.path) as reader:
        for key in keys:
            with contextlib.suppress(warmer.Unavailable):
                reader.cache(name).get(key)


def test_a_start_on_an_empty_redis_is_a_problem_once_its_keys_have_waited(make_rig):
    rig = make_rig(caches={"item": cache(map(str, range(1000)))})
    began = time.time()
    rig.run("resolve")
    (problem,) = rig.look(after=12).problems
    assert (problem.kind, began - 1 < problem.since < time.time()) == ("cold", True)


def test_a_few_keys_that_fail_many_reads_are_a_problem_with_a_way_to_the_keys(make_rig):
    rig = make_rig(caches={"item": cache()})
    rig.warm()
    began = time.time()
    read(rig, "item", ["a"] * 288 + ["bad1", "bad2", "bad3"] * 4)
    snapshot = first_look(rig)
    (problem,) = snapshot.problems
    assert problem.message.startswith("4.0% of the recent reads of item ended in an error")
    assert "warmer top item --by failures" in problem.message
    assert began < problem.since < time.time()
    assert words.cache_label(snapshot.caches[0], snapshot).text == "reads failing"
    assert kinds(rig.look(after=61)) == []


def test_no_share_is_rounded_to_none_or_to_all():
    assert [words.share(part, 10**5) for part in (0, 9, 99_991, 10**5)] == ["0.0%", "<0.1%", "99.9%", "100%"]


def test_a_rare_failed_read_is_no_problem(make_rig):
    rig = make_rig(caches={"item": cache()})
    rig.warm()
    read(rig, "item", ["a"] * 997 + ["bad1", "bad2", "bad3"])
    assert (kinds(rig.look()), rig.look().caches[0].recent.failed) == ([], 3)


def test_the_stale_share_stands_beside_the_hit_rate_and_both_are_of_the_last_minutes(make_rig):
    rig = make_rig(caches={"item": cache(keys=(), stale_while_revalidate="1h", on_miss="background")})
    with warmer.Reader(rig.path) as reader:
        items = reader.cache("item")
        for key in "abcde":
            items.set(key, 1)
        items.invalidate_many([*"abc"], within="1h")
        for key in "abcde":
            items.get(key)
    (row,) = [line.split() for line in shown(rig.look()).splitlines() if line.startswith("item ")]
    assert row[-4:] == ["5", "100%", "60.0%", "0.0%"]
    assert rig.look(after=360).caches[0].recent.reads == 0


def test_a_failing_origin_says_since_when_and_silence_is_no_recovery(make_rig, api):
    origins = {"api": {"url": api.url, "breaker": {"failures": 2, "recovery": "100ms", "probes": 1}}}
    rig = make_rig(origins=origins, caches={"page": PAGE})
    read(rig, "page", [0])
    api.mode, began = "500", time.time()
    read(rig, "page", [1])
    first_failed = time.time()
    wait_until(lambda: read(rig, "page", range(2, 9)) or rig.look().origins[0].breaker != "closed")
    problem = first_look(rig).problems[0]
    assert (problem.kind, began < problem.since < first_failed) == ("origin_failing", True)
    quiet = rig.look(after=300)
    assert words.origin_label(quiet.origins[0], quiet).text == "failing"
    assert "Began 5m" in shown(quiet).splitlines()[0]
    api.mode = "ok"
    wait_until(lambda: read(rig, "page", range(20, 23)) or rig.look().origins[0].failing_since is None)
    wait_until(lambda: not rig.look(after=61).problems)


def test_a_503_that_asks_for_no_pause_is_shown_as_a_503(make_rig, api):
    rig = make_rig(origins={"api": {"url": api.url}}, caches={"page": PAGE | {"keep": [1, 2, 3]}})
    api.mode = "503"
    rig.run("resolve")
    text = shown(rig.refresh_until(lambda seen: seen.origins[0].failures_in_a_row >= 3))
    assert text.startswith("Origin api is failing")
    assert "answered 503 Service Unavailable" in text.splitlines()[0]
    assert "asked" not in text


def test_the_caches_of_one_failing_origin_are_one_line(make_rig, api):
    caches = {f"page{number:02}": PAGE | {"keep": {"keys": [1], "every": "1h"}} for number in range(15)}
    rig = make_rig(origins={"api": {"url": api.url}}, caches=caches)
    api.mode = "500"
    rig.run("resolve")
    rig.refresh_until(lambda seen: "origin_failing" in kinds(seen))
    snapshot = rig.look(after=120)
    (line,) = shown(snapshot).partition("\n\n")[0].splitlines()
    assert len(snapshot.problems) > 15
    assert line.startswith("Origin api is failing")
    assert "Overdue: page00, page01, page02 and 12 more." in line


def test_a_stopped_worker_is_dated_by_its_last_heartbeat_and_accounts_for_what_is_overdue(make_rig):
    rig = make_rig(caches={name: cache(keep={"keys": ["a"], "every": "1h"}) for name in ("one", "two")})
    rig.run("resolve")
    began = time.time()
    rig.heartbeats()
    rig.worker.close()
    rig._pulses.pop().fleet.beat(leaving=True)
    (incident,) = incidents(rig.look(after=120))
    assert (incident.cause.kind, incident.affected) == ("no_worker", {"Overdue": ["one", "two"]})
    assert began < incident.since < time.time()


def test_a_key_set_that_keeps_failing_is_dated_by_its_first_failure(make_rig, redis_server):
    rig = make_rig(caches={"item": cache(keep={"python": f"{LOADERS}:broken_keys"})})
    rig.run("resolve")
    first_failed = time.time()
    (meta,) = redis_server.admin.keys("*item:meta")
    redis_server.admin.hdel(meta, *[f for f in redis_server.admin.hkeys(meta) if "next:keep" in str(f)])
    rig.run("resolve")
    assert first_failed - 60 < first_look(rig).problems[0].since < first_failed


def test_an_observer_dates_what_it_saw_begin_and_nothing_else(make_rig, redis_server):
    rig = make_rig(caches={"item": cache()})
    rig.look()
    redis_server.kill()
    first = rig.observer.snapshot()
    assert rig.observer.snapshot().problems[0].since == first.at
    with Observer(rig.schedule) as newcomer:
        assert [newcomer.snapshot().problems[0].since for _ in range(2)] == [None, None]
