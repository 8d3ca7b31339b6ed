"""No cache, and no background work, takes all of an origin's budget. These use its default 16 slots."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import wait_until
from tests.warming.rig import Origin


@pytest.fixture
def reports():
    """An origin whose calls last as long as the test."""
    slow = Origin()
    slow.gate.clear()
    yield slow
    slow.gate.set()


@pytest.fixture
def threads(reports):
    with ThreadPoolExecutor(8) as pool, contextlib.ExitStack() as stack:
        stack.callback(reports.gate.set)
        yield pool


def test_slow_kept_reports_leave_slots_to_a_quick_caches_misses_and_reloads(rig, origin, reports):
    rig.define(
        db={"timeout": "60s"}, report=reports.cache(keep=list(range(48))), quick=origin.cache(keep=[-1])
    )
    rig.start(workers=2)
    wait_until(lambda: reports.active == 12)
    quick = rig.reader().cache("quick")
    assert [quick.lookup(key).source for key in range(30)] == ["origin"] * 30
    rig.wait_warm("quick", [-1])
    quick.invalidate(-1)
    rig.wait_warm("quick", [-1])
    assert reports.active == 12
    reports.gate.set()


def test_the_background_work_of_several_caches_leaves_slots_to_readers_and_to_a_third(rig, origin, reports):
    kept = {name: reports.cache(keep=list(range(24))) for name in ("daily", "weekly")}
    rig.define(db={"timeout": "60s"}, quick=origin.cache(keep=[-1]), **kept)
    rig.start(workers=2)
    wait_until(lambda: reports.active >= 13)
    rig.reader().cache("quick").invalidate(-1)
    rig.wait_warm("quick", [-1])
    assert len(rig.reader().cache("quick").get_many(range(30))) == 30
    assert reports.active == 13
    reports.gate.set()


@pytest.mark.parametrize("redis_is_up", [True, False])
def test_the_misses_of_a_slow_cache_leave_slots_to_another(rig, origin, reports, threads, redis_is_up):
    rig.define(
        db={"timeout": "60s"}, report=reports.cache(wait="60s"), quick=origin.cache(), top={"fleet": 1}
    )
    if not redis_is_up:
        rig.redis.kill()
    reader = rig.reader()
    threads.submit(reader.cache("report").get_many, range(48))
    wait_until(lambda: reports.active == 12)
    assert len(reader.cache("quick").get_many(range(30))) == 30
    assert reports.active == 12


def test_a_cache_at_its_limit_still_reloads_its_kept_keys(rig, reports, origin, threads):
    rig.define(db={"timeout": "60s"}, report=reports.cache(wait="60s", keep=[-1]), quick=origin.cache())
    threads.submit(rig.reader().cache("report").get_many, range(48))
    wait_until(lambda: reports.active == 12)
    rig.start()
    reports.wait_for([-1])


def test_a_waiting_reader_gets_the_next_slot_of_a_cache_that_workers_keep_at_its_limit(rig, origin):
    busy = Origin(delay=0.2)
    rig.define(report=busy.cache(keep=list(range(2000))), quick=origin.cache())
    rig.start()
    wait_until(lambda: busy.active == 12)
    assert len(rig.reader().cache("report").get_many(range(-5, 0))) == 5
    assert len(busy.calls) < 1000


def test_a_cache_also_leaves_slots_to_one_that_only_another_process_has(rig, origin, reports, threads):
    rig.define(db={"timeout": "60s"}, quick=origin.cache())
    quick = rig.reader().cache("quick")
    quick.get(-1)
    wait_until(lambda: rig.redis.admin.exists("warmer:{0}:@origin:db:active"))
    rig.define(db={"timeout": "60s"}, report=reports.cache(wait="60s"))
    threads.submit(rig.reader().cache("report").get_many, range(48))
    wait_until(lambda: reports.active == 12)
    assert len(quick.get_many(range(30))) == 30


def test_a_cache_with_an_origin_of_its_own_may_use_every_slot_for_its_readers(rig, reports, threads):
    rig.define(db={"timeout": "60s"}, report=reports.cache(wait="60s"))
    threads.submit(rig.reader().cache("report").get_many, range(48))
    wait_until(lambda: reports.active == 16)


def test_readers_that_leave_a_hot_key_to_the_workers_get_its_value(rig, threads):
    slow, writing = Origin(delay=0.1), threading.Event()
    rig.define(item=slow.cache(on_miss="background"))
    rig.start()
    cache = rig.reader().cache("item")

    def write():
        for _ in range(6000):
            if writing.wait(0.01):
                return
            cache.invalidate(1)

    threads.submit(write)
    try:
        assert [cache.get(1) for _ in range(3)] == ["value 1"] * 3
    finally:
        writing.set()


def test_a_miss_does_not_wait_behind_another_caches_flood(rig, origin, threads):
    flood = Origin()
    rig.define(db={"rate": "20/s"}, flood=flood.cache(wait="60s"), quick=origin.cache())
    reader = rig.reader()
    threads.submit(reader.cache("flood").get_many, range(1000))
    flood.wait_for_calls(1)
    assert [reader.cache("quick").get(key) for key in range(5)] == [f"value {key}" for key in range(5)]
    assert len(flood.calls) < 100
    reader.close()
