"""The order of a read, single flight (P5) and faithful values (P10)."""

import json
import subprocess
import sys
import threading
from concurrent import futures
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

import warmer
from tests.reader.rig import PATIENCE, hold_locally, pass_time, seen
from tests.support import HttpOrigin, wait_until

ROW = {
    "price": Decimal("1.10"),
    "id": UUID(int=7),
    "times": (date(2027, 1, 2), time(3, 4), datetime(2027, 1, 2, tzinfo=UTC), timedelta(days=1)),
    "nested": [{"bytes": b"\xff", 1: {2, 3}}, None, 1.0, True],
}


def test_a_key_comes_from_the_origin_then_locally_and_elsewhere_from_redis(rig, origin):
    reader = rig.reader()
    here, there = reader.cache("item"), rig.cache()
    assert [seen(here, 1), seen(here, 1)] == [("v1", "origin"), ("v1", "local")]
    assert [seen(there, 1), seen(there, 1)] == [("v1", "redis"), ("v1", "local")]
    assert [here.get(1), here.get(1), here.get("1")] == ["v1"] * 3
    assert origin.calls == [[1]]
    counts = {name: count for name, count in reader.stats()["item"].items() if count}
    assert counts == {"origin": 1, "local": 4}


def test_stats_include_the_counts_that_another_thread_is_collecting(sync_rig, monkeypatch):
    reader, taken, go_on = sync_rig.reader(), threading.Event(), threading.Event()
    cache = reader.cache("item")
    opened = cache._open()
    collect = type(opened).collect

    def held(each):
        counts = collect(each)
        if each is opened and counts[0]["origin"]:
            taken.set()
            go_on.wait(PATIENCE)
        return counts

    monkeypatch.setattr(type(opened), "collect", held)
    cache.get(1)
    assert taken.wait(PATIENCE)
    stats = sync_rig.spawn(reader.stats)
    futures.wait([stats], timeout=0.3)  # time enough to answer without them
    go_on.set()
    assert stats.result(PATIENCE)["item"]["origin"] == 1


def test_a_local_hit_does_not_reach_redis_and_without_a_local_cache_each_read_does(rig, origin):
    local, direct = rig.cache(), rig.cache(local=False)
    hold_locally(local, 1)
    before = rig.fetches()
    assert [local.get(1) for _ in range(20)] == ["v1"] * 20
    assert rig.fetches() == before
    assert [seen(direct, 1) for _ in range(20)] == [("v1", "redis")] * 20
    assert (rig.fetches(), origin.loads()) == (before + 20, 1)


def test_get_many_loads_only_its_misses_as_one_batch_and_leaves_out_absent_keys(rig, origin):
    origin.rows = {3: warmer.ABSENT, 4: None}
    cache = rig.cache(batch=100)
    cache.get(1)
    assert cache.get_many(iter([1, "2", 2, 3, 4])) == {1: "v1", "2": "v1", 2: "v1", 4: None}
    assert rig.cache(batch=100).get_many([4, 3, 2]) == {4: None, 2: "v1"}
    assert cache.get_many([]) == {}
    assert origin.calls == [[1], [2, 3, 4]]


def test_get_many_of_more_keys_than_a_batch_loads_each_once(rig, origin):
    assert len(rig.cache(batch=700).get_many(range(1500))) == 1500
    assert len(rig.cache(batch=700, local=False).get_many(range(1500))) == 1500
    assert sorted(map(len, origin.calls)) == [100, 700, 700]


def test_one_bad_key_of_a_batch_fails_alone(rig, origin):
    origin.rows[3] = ValueError("bad row")
    values = rig.cache(batch=10, default="none").get_many(range(8))
    assert values == dict.fromkeys(range(8), "v1") | {3: "none"}


def test_composite_keys_and_no_key(rig):
    calls = []
    pair = rig.cache(key={"id": "int", "lang": "str"}, python=lambda *key: calls.append(key) or list(key))
    assert pair.get((7, "en")) == pair.get({"id": "7", "lang": "en"}) == [7, "en"]
    assert pair.get_many([(7, "en"), (7, "{x}:*")]) == {(7, "en"): [7, "en"], (7, "{x}:*"): [7, "{x}:*"]}
    single = rig.cache(key=None, python=lambda: calls.append(()) or "all")
    assert [single.get(), single.get(), single.invalidate(), single.get()] == ["all", "all", True, "all"]
    assert calls == [(7, "en"), (7, "{x}:*"), (), ()]


def test_a_wrong_key_or_cache_is_refused_even_when_an_equal_key_is_held(rig, origin):
    reader = rig.reader()
    cache = reader.cache("item")
    hold_locally(cache, 1)
    for key in (True, "one", None, (1, 2)):
        with pytest.raises(warmer.InvalidKey, match="item"):
            cache.get(key)
    with pytest.raises(warmer.InvalidKey, match="put it in a list"):
        cache.get_many("12")
    with pytest.raises(warmer.UnknownCache, match="item"):
        reader.cache("items")
    assert origin.loads() == 1


def test_values_are_equal_and_of_equal_types_from_every_tier(rig, origin):
    origin.rows = dict(enumerate([None, 0, False, "", [], ROW]))
    here, there, direct = rig.cache(), rig.cache(), rig.cache(local=False)
    for key, row in origin.rows.items():
        results = [cache.lookup(key) for cache in (here, here, there, there, direct)]
        assert [result.source for result in results] == ["origin", "local", "redis", "local", "redis"]
        assert [(repr(result.value), result.found) for result in results] == [(repr(row), True)] * 5
    assert origin.loads() == 6


@pytest.mark.parametrize("local", [None, False])
def test_changing_a_value_never_changes_what_another_call_gets(rig, origin, local):
    origin.rows[1] = {"list": [1]}
    cache = rig.cache(local=local)
    with origin.paused() as pause:
        waiters = [rig.spawn(cache.get, 1) for _ in range(3)]
        pause.wait()
    reads = [waiter.result for waiter in waiters] + [lambda: cache.get(1), lambda: cache.get_many([1])[1]] * 2
    for read in reads:
        value = read()
        assert value == {"list": [1]}
        value["list"].append(2)
        origin.rows[1]["list"].append(3)

    given = {"list": [1]}
    cache.set(2, given)
    given["list"].append(2)
    assert cache.get(2) == {"list": [1]}


def test_absence_is_cached_for_missing_ttl_and_gets_no_stale_window(rig, origin):
    origin.rows[1] = warmer.ABSENT
    cache = rig.cache(local=False, missing_ttl="1m")
    results = [cache.lookup(1), cache.lookup(1)]
    assert [(r.value, r.found, r.source) for r in results] == [
        (None, False, "origin"),
        (None, False, "redis"),
    ]
    assert 0 < rig.server.admin.ttl(rig.name(1)) <= 60
    rig.age(1, 61)
    origin.rows[1] = "born"
    assert (seen(cache, 1), origin.loads()) == (("born", "origin"), 2)


def test_concurrent_misses_in_several_readers_cause_one_load(rig, origin):
    caches = [rig.cache() for _ in range(3)]
    with origin.paused() as pause:
        reads = [rig.spawn(cache.get, 1) for cache in caches for _ in range(10)]
        pause.wait()
        wait_until(lambda: rig.fetches() >= 40, what="every read to miss, and the others to watch the lease")
    assert [read.result() for read in reads] == ["v1"] * 30
    assert origin.loads() == 1


_PROCESS = """
import json, sys, warmer
with warmer.Reader(**json.loads(sys.argv[1])) as reader:
    cache = reader.cache("item")
    cache.get(0)
    print("ready", flush=True)
    input()
    print(json.dumps(cache.get(1)))
"""


def test_concurrent_misses_in_several_processes_cause_one_load(sync_rig):
    with HttpOrigin() as api:
        settings = sync_rig.settings(http="/{id}", limits={"url": api.url})
        command = [sys.executable, "-c", _PROCESS, json.dumps(settings)]
        processes = []
        for _ in range(3):
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            processes.append(sync_rig.enter_context(process))
            sync_rig.callback(process.kill)
        assert [process.stdout.readline() for process in processes] == [b"ready\n"] * 3
        api.mode, before = "hang", sync_rig.fetches()
        for process in processes:
            process.stdin.write(b"\n")
        wait_until(lambda: api.count("/1") and sync_rig.fetches() > before + 20, what="the others to watch")
        api.mode = "ok"
        assert len({process.communicate(timeout=PATIENCE)[0] for process in processes}) == 1
        assert (api.count("/0"), api.count("/1")) == (1, 1)


def test_readers_that_cross_the_refresh_margin_together_get_fresh_values_and_cause_one_load(sync_rig, origin):
    caches = [sync_rig.cache(jitter=0) for _ in range(8)]
    sync_rig.cache(jitter=0).get(1)
    sync_rig.age(1, 3300)
    origin.rows[1] = "v2"
    with origin.paused() as pause:
        assert [seen(cache, 1) for cache in caches] == [("v1", "redis")] * 8
        pause.wait()
    for cache in caches:
        wait_until(lambda cache=cache: cache.get(1) == "v2")
    assert origin.loads() == 2


def test_the_waiters_of_a_failed_load_share_its_failure(rig, origin):
    origin.error = ValueError("no")
    caches = [rig.cache(), rig.cache()]
    with origin.paused() as pause:
        reads = [rig.spawn(cache.get, 1) for cache in caches for _ in range(5)]
        pause.wait()
        wait_until(lambda: rig.fetches() >= 18, what="every read to miss")
    assert [read.exception().reason for read in reads] == ["error"] * 10
    assert origin.loads() == 1
    origin.error = None
    assert wait_until(lambda: caches[1].get(1), ignore=warmer.Unavailable) == "v1"
    assert origin.loads() == 2


def test_a_load_that_outlasts_its_lease_keeps_it(sync_rig, origin, monkeypatch):
    monkeypatch.setattr("warmer.loading.runtime.HEARTBEAT", 0.1)
    monkeypatch.setattr("warmer.store.leases.LEASE", 1.5)
    with origin.paused() as pause:
        reads = [sync_rig.spawn(sync_rig.cache().get, 1) for _ in range(2)]
        pause.wait()
        pass_time(1.8)
    assert [read.result() for read in reads] == ["v1"] * 2
    assert (seen(sync_rig.cache(), 1), origin.loads()) == (("v1", "redis"), 1)


def test_a_loader_may_read_another_key_of_an_origin_with_one_slot(sync_rig):
    cache = sync_rig.cache(python=lambda id: id and id + cache.get(id - 1), limits={"concurrency": 1})
    assert cache.get(3) == 6


def test_namespaces_share_a_database_without_touching_each_other(rig, origin):
    rig.server.admin.set("foreign", "kept")
    reader = rig.reader(top={"namespace": "a"}, tags=["all"])
    ours, theirs = reader.cache("item"), rig.cache(top={"namespace": "a:b"}, tags=["all"])
    hold_locally(ours, 1)
    hold_locally(theirs, 1)
    assert [ours.invalidate(1), ours.clear(), reader.invalidate_tag("all"), ours.set(1, "ours")] == [True] * 4
    assert seen(theirs, 1) == ("v1", "local")
    assert seen(rig.cache(top={"namespace": "a:b"}, tags=["all"]), 1) == ("v1", "redis")
    assert origin.loads() == 2
    assert [name for name in rig.server.admin.scan_iter() if not name.startswith("a:")] == ["foreign"]
