"""Which keys are kept."""

import contextlib
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import sleep_until
from warmer.store.index import Index
from warmer.warming import Nudge, index_jobs
from warmer.warming.index_jobs import Round

QUICK = {"ttl": "1s", "refresh_ahead": "600ms"}  # a cycle of 0.3 s


def read(cache, keys, times):
    for _ in range(times):
        cache.get_many(keys)


def test_listed_queried_and_computed_keys_are_loaded_once_and_follow_their_sources(rig, origin, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as db:
        db.executescript("CREATE TABLE featured (id); INSERT INTO featured VALUES (2), (3), (4)")
        keep = {
            "keys": [1, 2],
            "sql": "SELECT id FROM featured",
            "python": lambda: ["4", 5],
            "every": "200ms",
        }
        rig.define(db={"url": f"sqlite:///{tmp_path}/db"}, item=origin.cache(keep=keep, ttl="1000d"))
        rig.start(workers=2)
        rig.wait_warm("item", [1, 2, 3, 4, 5])
        db.execute("UPDATE featured SET id = id + 10")
    rig.wait_kept("item", [1, 2, 4, 5, 12, 13, 14])
    rig.wait_warm("item", [12, 13, 14])
    assert sorted(origin.keys()) == [1, 2, 3, 4, 5, 12, 13, 14]


def test_a_key_that_leaves_the_set_stops_refreshing(rig, origin):
    keys = [1, 2]
    rig.define(item=origin.cache(keep={"python": lambda: list(keys), "every": "200ms"}, **QUICK))
    rig.start()
    origin.wait_for([1, 2])
    keys.remove(2)
    rig.wait_kept("item", [1])
    origin.wait_for([1], since=time.time())
    since = time.time()
    wait_until(lambda: origin.keys(since).count(1) >= 3)
    assert set(origin.keys(since)) == {1}


@pytest.mark.parametrize("given_first", [[], [9]], ids=["at once", "midway"])
def test_a_failing_key_query_keeps_the_old_set_and_is_not_retried_in_a_loop(rig, origin, given_first):
    asked = []

    def keys():
        asked.append(time.time())
        if len(asked) == 1:
            yield from (1, 2)
            return
        yield from given_first
        raise ConnectionError("the database is away")

    rig.define(item=origin.cache(keep={"python": keys, "every": "100ms"}, **QUICK))
    staff = rig.start()
    wait_until(lambda: any("error" in report for report in staff.reports))
    origin.wait_for([1, 2], since=time.time() + 0.5)
    assert rig.kept("item") == {1, 2}
    assert len(asked) <= 2 + (time.time() - asked[1]) // 3


def test_two_workers_that_resolve_one_set_together_keep_its_keys(rig, origin, monkeypatch):
    """A keeps, B keeps, A sweeps, B sweeps. Nudges that queued up while the workers were away do this."""
    rig.define(item=origin.cache(keep=[1, 2, 3]))
    rig.bound("item").index.poll()
    both_kept, sweep = threading.Barrier(2), Index.sweep

    def sweep_together(*arguments):
        with contextlib.suppress(threading.BrokenBarrierError):  # a worker that stands back is right too
            both_kept.wait(1)
        return sweep(*arguments)

    monkeypatch.setattr(Index, "sweep", sweep_together)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda worker: worker.run(Nudge("resolve", "item")), [rig.worker(), rig.worker()]))
    assert rig.kept("item") == {1, 2, 3}


def test_a_key_query_that_hangs_does_not_hold_up_an_event(rig, origin):
    asked, release = threading.Event(), threading.Event()

    def keys():
        asked.set()
        release.wait(30)
        return [1]

    rig.define(item=origin.cache(keep={"python": keys}), events={"sale": {"warm": {"item": [7]}}})
    rig.start()
    rig.stack.callback(release.set)
    assert asked.wait(20)
    rig.reader().trigger("sale")
    rig.wait_warm("item", [7], timeout=10)


def test_hot_keeps_the_most_read_keys_local_hits_included(rig, origin):
    rig.define(item=origin.cache(keep={"hot": 2, "every": "200ms"}))
    with rig.reader() as reader:
        for key, times in {1: 3, 2: 50, 3: 2, 4: 20}.items():
            read(reader.cache("item"), [key], times)
        assert reader.stats()["item"]["local"] > 50
    rig.start()
    rig.wait_kept("item", [2, 4])


def test_one_read_in_each_of_two_processes_makes_a_key_hot(rig, origin):
    rig.define(item=origin.cache(keep={"hot": 10, "every": "200ms"}))
    for keys in ([1, 2], [2, 3]):
        with rig.reader() as reader:
            reader.cache("item").get_many(keys)
    rig.start()
    rig.wait_kept("item", [2])


def test_a_hot_key_is_refreshed_until_it_goes_idle(rig, origin):
    rig.define(item=origin.cache(keep={"hot": 10, "idle": "2s"}, **QUICK))
    rig.start()
    with rig.reader() as reader:
        read(reader.cache("item"), [1], 3)
    origin.wait_for([1], since=time.time())
    rig.wait_kept("item", [])
    sleep_until(origin.calls[-1].at + 0.2)
    loads = len(origin.calls)
    time.sleep(0.7)
    assert len(origin.calls) == loads


def test_ten_thousand_keys_read_once_are_not_kept_and_push_nothing_out(rig, origin):
    rig.define(item=origin.cache(batch=500, keep={"keys": [-1], "hot": 100, "every": "200ms"}, wait="30s"))
    with rig.reader() as reader:
        read(reader.cache("item"), [-2], 2)
    for start in range(0, 10_000, 2000):
        with rig.reader() as reader:
            reader.cache("item").get_many(range(start, start + 2000))
    rig.start()
    rig.wait_kept("item", [-1, -2])
    rig.wait_warm("item", [-1, -2])
    admin = rig.redis.admin
    assert sum(admin.zcard(name) for name in admin.scan_iter(count=5000, _type="zset")) < 2100


def test_absent_keys_never_become_hot_and_leave_redis_with_their_ttl(rig, origin):
    origin.answer = lambda key: "here" if key == 0 else warmer.ABSENT
    rig.define(item=origin.cache(batch=500, keep={"hot": 100, "every": "200ms"}, missing_ttl="1s"))
    with rig.reader() as reader:
        read(reader.cache("item"), range(1000), 3)
    rig.start()
    rig.wait_kept("item", [0])
    wait_until(lambda: len(rig.redis.admin.keys("*:item:v:*")) == 1)


def test_the_hot_set_shrinks_to_what_the_budget_leaves_after_declared_keys(rig, origin):
    # A cycle of 10 s at 2 calls a second, of which a fifth is for misses: room for 16 keys.
    item = origin.cache(ttl="20s", jitter=0, refresh_ahead="10s", keep={"hot": 50, "every": "200ms"})
    other = item | {"keep": list(range(100, 106))}
    rig.define(item=item, other=other)
    with rig.reader() as reader:
        read(reader.cache("item"), range(40), 2)
        read(reader.cache("item"), range(10), 20)
    rig.define(db={"rate": "2/s"}, item=item, other=other)
    rig.start()
    wait_until(lambda: rig.kept("other") and 9 <= len(rig.kept("item")) <= 10)
    assert rig.kept("item") <= set(range(10))


@pytest.mark.parametrize("hot", [{"hot": 10}, {}], ids=["with hot", "declared only"])
def test_after_a_flush_the_most_read_keys_come_back_first(rig, origin, hot):
    keys, popular = list(range(100, 400)), [395, 396, 397, 398, 399]
    item = origin.cache(keep={"keys": keys, **hot})
    rig.define(item=item)
    reader = rig.reader()
    read(reader.cache("item"), popular, 50)
    wait_until(lambda: rig.redis.admin.keys("*@fleet"))
    time.sleep(0.3)  # the reader's next tick notes which life of Redis this is
    rig.define(db={"rate": "30/s"}, item=item)
    rig.redis.admin.flushall()
    since = time.time()
    rig.start()
    origin.wait_for(popular, since)
    assert len(origin.keys(since)) < len(keys) / 2


def warm_and_read(rig, origin, keys, popular):
    rig.define(item=origin.cache(keep=keys, ttl="1h"))
    rig.start()
    rig.wait_warm("item", keys)
    with rig.reader() as reader:
        read(reader.cache("item"), popular, 50)


def test_after_a_clear_the_most_read_keys_are_reloaded_before_the_scan_finds_them(rig, origin, monkeypatch):
    keys, popular, scanning = list(range(20)), [17, 18], threading.Event()
    warm_and_read(rig, origin, keys, popular)
    members = Index.members
    monkeypatch.setattr(Index, "members", lambda *arguments: scanning.wait(30) and members(*arguments))
    since = time.time()
    try:
        rig.reader().cache("item").clear(within="1s")
        origin.wait_for(popular, since)
        assert set(origin.keys(since)) == set(popular)
    finally:
        scanning.set()
    origin.wait_for(keys, since)


def test_a_clear_soon_after_another_reloads_the_most_read_keys_while_the_scan_rests(rig, origin, monkeypatch):
    keys, popular = list(range(20)), [17, 18]
    warm_and_read(rig, origin, keys, popular)
    audit = Round._audit
    monkeypatch.setattr(Round, "_audit", lambda self: (3600.0, audit(self)[1]))  # the rest of a long one
    cache, since = rig.reader().cache("item"), time.time()
    cache.clear()
    origin.wait_for(keys, since)
    rig.wait_warm("item", keys)
    since = time.time()
    cache.clear()
    origin.wait_for(popular, since)
    assert set(origin.keys(since)) == set(popular)


def test_a_long_scan_after_a_quiet_time_holds_up_no_other_and_one_in_a_run_of_clears_does(
    rig, origin, monkeypatch
):
    rig.define(item=origin.cache(keep=[1, 2], ttl="1000d"))
    rig.start()
    rig.wait_warm("item", [1, 2])
    clock, audit = SimpleNamespace(monotonic=lambda: 0.0), Round._audit

    def take_a_minute(self):
        ends_at = clock.monotonic() + 60
        clock.monotonic = lambda: ends_at
        return audit(self)

    def rest():
        return rig.bound("item").index.poll(False)[0].number("next:audit") - time.time()

    monkeypatch.setattr(index_jobs, "time", clock)
    monkeypatch.setattr(Round, "_audit", take_a_minute)
    for _ in range(2):
        since = time.time()
        rig.reader().cache("item").clear()
        origin.wait_for([1, 2], since)
        rig.wait_warm("item", [1, 2])
    wait_until(lambda: rest() > 500, what="the second scan to rest")


def test_a_deployment_that_drops_keep_releases_the_keys(rig, origin):
    rig.define(item=origin.cache(keep=[1, 2]))
    with contextlib.closing(rig.start()):
        rig.wait_kept("item", [1, 2])
    rig.define(item=origin.cache())
    rig.start()
    rig.wait_kept("item", [])
