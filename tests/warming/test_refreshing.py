"""When kept keys are reloaded, and when they are not."""

import contextlib
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import Origin, fail, gaps, sleep_until
from warmer.config import FOREVER
from warmer.store.index import CLAIM
from warmer.store.leases import LEASE
from warmer.warming import Dispatcher, Nudge

KEYS = [1, 2, 3]
RARELY = "1000d"  # so that no routine slot falls inside the test


@pytest.mark.parametrize(
    ("drop", "dropped"),
    [
        (lambda reader: reader.cache("item").invalidate(2), [2]),
        (lambda reader: reader.cache("item").invalidate(2, soft=True), [2]),
        (lambda reader: reader.cache("item").invalidate_many([1, 3, 99]), [1, 3]),
        (lambda reader: reader.cache("item").clear(), KEYS),
        (lambda reader: reader.invalidate_tag("row:3"), [3]),
    ],
    ids=["invalidate", "soft", "many", "clear", "tag"],
)
def test_dropped_keys_that_are_kept_are_reloaded_with_no_read(rig, origin, drop, dropped):
    rig.define(item=origin.cache(keep=KEYS, tags=["row:{id}"], ttl=RARELY))
    rig.start()
    rig.wait_warm("item", KEYS)
    origin.answer, since = lambda key: "new", time.time()
    assert drop(rig.reader())
    rig.wait_warm("item", dropped, "new")
    assert sorted(origin.keys(since)) == dropped


@pytest.mark.parametrize(
    ("change", "final"),
    [
        (lambda reader: reader.cache("item").invalidate(1), "v2"),
        (lambda reader: reader.cache("item").clear(), "v2"),
        (lambda reader: reader.invalidate_tag("rows"), "v2"),
        (lambda reader: reader.cache("item").set(1, "given"), "given"),
    ],
    ids=["invalidate", "clear", "tag", "set"],
)
def test_a_workers_load_from_before_a_change_is_never_stored(rig, origin, change, final):
    origin.answer = lambda key: "v1"
    origin.gate.clear()
    rig.define(db={"timeout": "60s"}, item=origin.cache(keep=[1], tags=["rows"], ttl=RARELY))
    staff = rig.start()
    wait_until(lambda: origin.active)
    time.sleep(0.01)
    origin.answer = lambda key: "v2"
    change(rig.reader())
    origin.gate.set()
    seen = set()

    def over():
        seen.update(rig.stored("item", [1]).values())
        return final in seen and any("loaded" in report for report in staff.reports)

    wait_until(over)
    assert seen == {final}
    assert len(origin.calls) == (1 if final == "given" else 2)


def test_readers_that_miss_during_a_workers_load_share_it(rig, origin):
    origin.gate.clear()
    rig.define(db={"timeout": "60s"}, item=origin.cache(keep=[1], ttl=RARELY, wait="30s"))
    rig.start()
    wait_until(lambda: origin.active)
    caches = [rig.reader().cache("item") for _ in range(3)]
    with ThreadPoolExecutor(9) as pool:
        reads = [pool.submit(cache.get, 1) for cache in caches * 3]
        wait_until(lambda: rig.redis.admin.zcard("warmer:{0}:@fleet:reader") == 3)
        time.sleep(0.1)
        origin.gate.set()
    assert [each.result() for each in reads] == ["value 1"] * 9
    assert len(origin.calls) == 1


def test_eight_readers_that_cross_the_refresh_margin_together_cause_one_load(rig, origin):
    rig.define(db={"timeout": "60s"}, item=origin.cache(ttl="60s", jitter=0, refresh_ahead="59s"))
    caches = [rig.reader().cache("item") for _ in range(8)]
    for cache in caches:
        cache.set(0, "connected")
    caches[0].set(1, "old")
    origin.gate.clear()
    time.sleep(1)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda cache: cache.get(1), caches)) == ["old"] * 8
    origin.wait_for([1])
    time.sleep(0.2)
    origin.gate.set()
    rig.wait_warm("item", [1], "value 1")
    time.sleep(0.2)
    assert len(origin.calls) == 1


def test_a_worker_takes_the_value_that_a_reader_is_loading_without_spinning(rig, origin):
    origin.gate.clear()
    rig.define(db={"timeout": "60s"}, item=origin.cache(keep=[1], ttl=RARELY, wait="30s"))
    with ThreadPoolExecutor() as pool:
        pool.submit(rig.reader().cache("item").get, 1)
        wait_until(lambda: origin.active)
        rig.start()
        rig.wait_kept("item", [1])
        rig.redis.admin.config_resetstat()
        began = time.time()
        time.sleep(0.5)
        scripts = rig.redis.admin.info("commandstats")["cmdstat_evalsha"]["calls"]
        assert scripts < 150 * (time.time() - began)
        origin.gate.set()
    wait_until(lambda: rig.bound("item").index.poll()[0].queues["due"].first > time.time() + CLAIM)
    assert len(origin.calls) == 1


def test_a_reader_does_not_wait_behind_a_workers_claim(rig, origin):
    rig.define(db={"rate": "5/s"}, item=origin.cache(keep=[1], wait="2s"))
    rig.worker().run(Nudge("resolve", "item"))
    now = time.time() + 0.01
    assert rig.bound("item").index.claim("due", {0: 10}, now, now).due
    assert rig.reader().cache("item").get(1) == "value 1"


def test_a_load_that_outlasts_its_lease_its_claim_and_its_task_is_stored_once(rig, origin):
    origin.delay = max(LEASE, CLAIM) + 1
    slow = origin.cache(keep=[1], ttl=RARELY, wait="30s")
    quick = Origin()
    rig.define(db={"timeout": "60s"}, slow=slow, quick=quick.cache(keep=[1], ttl="2s", refresh_ahead="1s"))
    staff = rig.start(workers=2)
    origin.wait_for([1])
    sleep_until(origin.calls[0].at + LEASE + 1)
    assert rig.reader().cache("slow").get(1) == "value 1"
    wait_until(lambda: rig.bound("slow").index.poll()[0].queues["due"].first > time.time() + CLAIM)
    assert len(origin.calls) == 1
    assert len([nudge for nudge in staff.sent if nudge.cache == "slow"]) < 10
    assert len(quick.calls) >= 4


def test_a_failing_key_backs_off_while_its_old_value_stays(rig, origin):
    item = origin.cache(keep={"keys": [1], "every": "200ms"}, ttl=RARELY, soft_timeout="5s")
    rig.define(item=item, cold=item | {"keep": {"keys": [2], "every": "200ms"}})
    cache = rig.reader().cache("item")
    cache.set(1, "good")
    origin.answer = fail(ValueError("bad row"))
    cache.invalidate(1, soft=True)
    rig.start()
    wait_until(lambda: min(len(origin.times(1)), len(origin.times(2))) >= 3)
    for key in (1, 2):
        first, second = gaps(origin.times(key))[:2]
        assert first >= 1 and second >= 2
    result = cache.lookup(1)
    assert (result.value, result.stale) == ("good", True)


def test_a_kept_key_that_is_absent_is_checked_at_its_missing_ttl(rig, origin):
    origin.answer = lambda key: warmer.ABSENT
    rig.define(item=origin.cache(keep=[1], missing_ttl="500ms"))
    rig.start()
    origin.wait_for_calls(3)
    assert len(origin.calls) <= 3 + (time.time() - origin.calls[0].at) / 0.35
    origin.answer = lambda key: "created"
    rig.wait_warm("item", [1], "created")


def test_with_lag_an_invalidated_key_is_reloaded_again_once_the_replica_has_caught_up(rig, origin):
    rig.define(db={"lag": "1500ms"}, item=origin.cache(keep=[1], ttl=RARELY))
    rig.start()
    rig.wait_warm("item", [1])
    since = time.time()
    origin.answer = lambda key: "old" if time.time() < since + 1.4 else "new"
    rig.reader().cache("item").invalidate(1)
    rig.wait_warm("item", [1], "new")
    assert len(origin.keys(since)) <= 2


@pytest.mark.parametrize("target", ["cache:item", "origin:db"])
def test_a_pause_stops_background_loads_even_across_a_flush_but_not_misses(rig, origin, target):
    rig.define(item=origin.cache(keep=[1], ttl="1s"))
    rig.observer.fleet.pause(target, time.time() + FOREVER)
    rig.start()
    admin = rig.redis.admin
    wait_until(lambda: admin.exists("warmer:{0}:@fleet:beat", "warmer:{0}:@fleet:worker") == 2)
    admin.flushall()
    wait_until(lambda: admin.exists("warmer:{0}:@fleet:beat", "warmer:{0}:@fleet:worker") == 2)
    time.sleep(0.3)
    assert rig.reader().cache("item").get(2) == "value 2"
    assert origin.keys() == [2]
    rig.runtime("operator").fleet.pause(target, 0)
    origin.wait_for([1])


def test_a_pause_ends_by_itself_and_spares_other_caches(rig, origin):
    rig.define(item=origin.cache(keep=[1]), other=origin.cache(keep=[2]))
    until = time.time() + 1.5
    rig.observer.fleet.pause("cache:item", until)
    rig.start()
    origin.wait_for([1, 2])
    assert origin.times(2)[0] < origin.times(1)[0] >= until


def test_background_misses_are_loaded_once_by_a_worker_even_in_a_pause(rig, origin):
    origin.answer = lambda key: {1: "one", 2: "two"}.get(key, warmer.ABSENT)
    rig.define(item=origin.cache(on_miss="background", wait="20s"))
    rig.observer.fleet.pause("cache:item", time.time() + 60)
    rig.start()
    in_the_app = Origin()
    rig.define(item=in_the_app.cache(on_miss="background", wait="20s"))
    caches = [rig.reader().cache("item") for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda cache: cache.get_many(KEYS), caches)) == [{1: "one", 2: "two"}] * 3
    assert sorted(origin.keys()) == KEYS
    assert not in_the_app.calls


def test_a_background_miss_that_fails_tells_the_reader_and_is_not_retried(rig, origin):
    origin.answer = fail(ValueError("bad row"))
    rig.define(item=origin.cache(on_miss="background", wait="20s"))
    rig.start()
    with pytest.raises(warmer.Unavailable) as raised:
        rig.reader().cache("item").get(1)
    assert raised.value.reason == "error"
    wait_until(lambda: "wanted" not in rig.bound("item").index.poll()[0].queues)
    assert len(origin.calls) == 1


@pytest.mark.parametrize("lost", ["due", "in:keep", "sources", "meta"])
def test_an_evicted_part_of_the_index_is_rebuilt_without_reloading_fresh_values(rig, origin, lost):
    rig.define(item=origin.cache(keep=KEYS, ttl=RARELY))
    rig.start()
    rig.wait_warm("item", KEYS)
    admin, name = rig.redis.admin, f"warmer:{{0}}:item:{lost}"
    assert admin.delete(name)
    wait_until(lambda: admin.exists(name) and rig.kept("item") == set(KEYS))
    since = time.time()
    rig.reader().cache("item").invalidate(3)
    rig.wait_warm("item", KEYS)
    assert origin.keys(since) == [3] and len(origin.calls) == 4


def test_workers_leave_the_origin_alone_while_redis_is_full_and_then_rewarm(rig, origin):
    rig.define(item=origin.cache(keep=KEYS, ttl="1s"))
    staff = rig.start()
    rig.wait_warm("item", KEYS)
    rig.redis.admin.config_set("maxmemory", 1)
    since, sent = time.time(), len(staff.sent)
    wait_until(lambda: not rig.stored("item", KEYS))
    time.sleep(0.5)
    assert max(Counter(origin.keys(since)).values(), default=0) <= 1
    assert len(staff.sent) - sent < 15 * (time.time() - since)
    rig.redis.admin.config_set("maxmemory", 0)
    rig.wait_warm("item", KEYS)


def test_two_definitions_side_by_side_do_not_thrash_and_the_new_one_takes_over(rig):
    old, new = Origin(lambda key: "old"), Origin(lambda key: "new")
    timing = {"keep": {"keys": KEYS, "every": "300ms"}, "ttl": "3s", "jitter": 0, "refresh_ahead": "2s"}
    rig.define(item=old.cache(version="1", **timing))
    with contextlib.closing(rig.start()):
        rig.wait_warm("item", KEYS, "old")
        old_reader = rig.reader()
        rig.define(item=new.cache(version="2", **timing))
        rig.start()
        rig.wait_warm("item", KEYS, "new")
        since = time.time()
        time.sleep(2)
        cycles = time.time() - since
        assert len(old.keys(since) + new.keys(since)) <= 2 * len(KEYS) * (cycles + 1)
        assert old_reader.cache("item").get(1) == "old"
        old_reader.close()
    new.wait_for(KEYS, since=time.time())


def test_a_new_beat_does_not_flood_old_workers_with_index_jobs_that_they_cannot_do(rig, origin):
    new = rig.define(item=origin.cache(keep=[1], version="2"))
    rig.define(item=origin.cache(keep=[1], version="1"))
    staff = rig.start(beat_schedule=new)
    origin.wait_for([1])
    since, sent = time.time(), len(staff.sent)
    time.sleep(1.5)
    assert len(staff.sent) - sent <= 3 + 2 * (time.time() - since)


def test_keys_left_by_a_deployment_with_other_key_fields_are_dropped(rig, origin):
    rig.define(item=origin.cache(key={"name": "str"}, keep=["abc"]))
    rig.worker().run(Nudge("resolve", "item"))
    rig.define(item=origin.cache(keep=[1]))
    assert rig.worker().run(Nudge("refresh", "item"))["failed"] == 0
    rig.start()
    rig.wait_warm("item", [1])
    assert set(origin.keys()) == {1}


def test_beat_sends_nothing_while_nothing_is_due(rig, origin):
    rig.define(item=origin.cache(keep=KEYS, ttl=RARELY), idle=origin.cache(keep={"hot": 10}))
    staff = rig.start()
    rig.wait_warm("item", KEYS)
    wait_until(lambda: len(staff.reports) == len(staff.sent))
    sent = list(staff.sent)
    time.sleep(1.2)
    assert staff.sent == sent


def test_beat_adds_nothing_to_a_queue_that_no_worker_takes_from(rig, origin):
    rig.define(item=origin.cache(keep=KEYS))
    dispatcher, sent = rig.own(Dispatcher(rig.schedule)), []
    for _ in range(12):
        time.sleep(dispatcher.tick(sent.append, lambda: len(sent)))
        rig.redis.admin.flushall()  # as if the marks of the nudges under way had expired
    assert 1 < len(sent) <= 8
