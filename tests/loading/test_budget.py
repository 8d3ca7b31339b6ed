"""An origin's rate and concurrency, and who gets them."""

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmer
from tests.support import wait_until
from tests.warming.rig import Origin, busiest
from warmer.loading.jobs import CallResult, Job
from warmer.policy.budget import Priority, burst

READER, EVENT, ROUTINE = Priority.READER, Priority.EVENT, Priority.ROUTINE


class Work(Job):
    """Notes its turn in `turns`, and takes `delay`."""

    def __init__(self, queue, priority, turns, name, delay):
        self.priority, self.deadline = priority, time.monotonic() + 600
        self._queue, self._turns, self._name, self._delay = queue, turns, name, delay

    def run(self, permit):
        self._turns.append(self._name)
        time.sleep(self._delay)
        self._queue.finish(permit, CallResult.OK)

    def refuse(self, error):
        """The test is over."""


def contest(rig, db, processes, calls, delay=0.0):
    """Shares of `calls` calls, when each process has endless work of its priorities."""
    rig.define(db=db)
    turns, names = [], set()
    for index, priorities in enumerate(processes):
        runtime = rig.runtime("worker")
        queue = runtime.executor.queue(rig.schedule.origins["db"], runtime.store.app(rig.schedule))
        for priority in priorities:
            names.add((index, priority))
            for _ in range(600):
                queue.submit(Work(queue, priority, turns, (index, priority), delay))
    start = len(turns) + 10
    wait_until(lambda: len(turns) >= start + calls)
    counts = Counter(turns[start : start + calls])
    return {name: counts[name] / calls for name in names}


def share(shares, *priorities):
    return sum(part for (_, priority), part in shares.items() if priority in priorities)


LIMITS = pytest.mark.parametrize(
    ("db", "delay"), [({"rate": "100/s"}, 0.0), ({"concurrency": 1}, 0.003)], ids=["rate", "concurrency"]
)


@LIMITS
@pytest.mark.parametrize(
    "processes", [[(READER, EVENT, ROUTINE)], [(READER,), (EVENT,), (ROUTINE,)]], ids=["together", "apart"]
)
def test_readers_go_first_then_events_and_background_work_gets_a_fifth(rig, db, delay, processes):
    shares = contest(rig, db, processes, 100, delay)
    assert 0.18 <= share(shares, EVENT, ROUTINE) <= 0.35
    assert share(shares, EVENT) > 2 * share(shares, ROUTINE) > 0


@LIMITS
def test_no_process_starves_among_equals(rig, db, delay):
    shares = contest(rig, db, [(READER,)] * 3, 200, delay)
    assert min(shares.values()) > 0.04


def test_routine_work_alone_gets_the_whole_rate_and_no_more(rig, origin):
    rig.define(db={"rate": "40/s"}, item=origin.cache(keep=list(range(60))))
    rig.start(workers=2)
    origin.wait_for_calls(60)
    times = [call.at for call in origin.calls]
    assert busiest(times, 0.5) <= 20 + burst(40) + 3
    assert busiest(times, 0.5) >= 12


def test_a_batch_is_one_call_of_the_budget(rig, origin):
    rig.define(db={"rate": "10/s"}, item=origin.cache(keep=list(range(1000)), batch=250, ttl="1000d"))
    rig.start()
    rig.wait_warm("item", range(1000))
    assert [len(call.keys) for call in origin.calls] == [250] * 4


def test_with_redis_down_each_process_keeps_to_its_share_of_the_fleet_that_it_last_saw(rig, origin):
    rig.define(db={"rate": "60/s"}, item=origin.cache(wait="20s"), top={"fleet": 1})
    readers = [rig.reader() for _ in range(3)]
    for reader in readers:
        reader.cache("item").get(-1)
    wait_until(lambda: all(reader._runtime().fleet.size == 3 for reader in readers))
    rig.redis.kill()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: readers[n].cache("item").get_many(range(n * 25, n * 25 + 25)), range(3)))
    times = [call.at for call in origin.calls[1:]]
    assert len(times) == 75
    assert busiest(times, 0.5) <= 30 + 2 * len(readers)


def test_a_process_that_never_reached_redis_takes_the_fleet_setting(rig, origin):
    rig.redis.kill()
    rig.define(db={"rate": "1000/s"}, item=origin.cache(wait="20s"), top={"fleet": 50})
    began = time.time()
    assert len(rig.reader().cache("item").get_many(range(15))) == 15
    assert origin.calls[-1].at - began >= 14 / 20


def test_a_loader_that_timed_out_keeps_its_slot_until_it_returns_and_its_value_is_dropped(rig, origin):
    rig.define(db={"concurrency": 1, "timeout": "200ms"}, item=origin.cache(wait="20s"))
    first, second = rig.reader().cache("item"), rig.reader().cache("item")
    origin.gate.clear()
    with pytest.raises(warmer.Unavailable) as raised:
        first.get(1)
    assert raised.value.reason == "timeout"
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(first.get, 2), pool.submit(second.get, 3)]
        time.sleep(0.5)
        assert origin.keys() == [1]
        origin.gate.set()
    assert [each.result() for each in waiting] == ["value 2", "value 3"]
    assert max(call.concurrency for call in origin.calls) == 1
    assert not rig.stored("item", [1])


@pytest.mark.parametrize("by_worker", [False, True], ids=["reader", "worker"])
def test_a_loader_may_read_another_cache_of_its_origin_at_concurrency_one(rig, origin, by_worker):
    outer = Origin(lambda key: f"around {reader.cache('inner').get(key)}")
    rig.define(db={"concurrency": 1}, outer=outer.cache(keep=[1, 2, 3]), inner=origin.cache())
    reader = rig.reader()
    if by_worker:
        rig.start()
        rig.wait_warm("outer", [1, 2, 3])
    assert reader.cache("outer").get_many([1, 2, 3]) == {key: f"around value {key}" for key in (1, 2, 3)}
    assert sorted(origin.keys()) == sorted(outer.keys()) == [1, 2, 3]


def test_a_kept_key_lends_its_slot_through_another_that_the_same_process_is_loading(rig, origin):
    outer_began, middle_began = threading.Event(), threading.Event()

    def after(own, other, cache):
        return Origin(lambda key: own.set() or (other.wait(20) and reader.cache(cache).get(key)))

    outer, middle = after(outer_began, middle_began, "middle"), after(middle_began, outer_began, "inner")
    rig.define(
        top={"origins": {"db": {"concurrency": 1, "timeout": "1m"}, "api": {"timeout": "1m"}}},
        outer=outer.cache(keep=[1], wait="1m"),
        middle=middle.cache(keep=[1], wait="1m", origin="api"),
        inner=origin.cache(wait="1m"),
    )
    reader = rig.reader()
    rig.start()
    rig.wait_warm("outer", [1], "value 1")


def test_a_key_query_counts_against_concurrency(rig, origin):
    def keys():
        origin.many([])
        return [1]

    origin.delay = 0.05
    caches = {f"item{n}": origin.cache(keep={"python": keys}) for n in range(4)}
    rig.define(db={"concurrency": 1}, **caches)
    rig.start(workers=2)
    origin.wait_for_calls(8)
    assert max(call.concurrency for call in origin.calls) == 1


def test_a_flood_of_absent_keys_leaves_a_short_line_and_kept_keys_still_refresh(rig, origin):
    origin.answer = lambda key: "kept" if key < 0 else warmer.ABSENT
    item = origin.cache(keep=[-1], ttl="3s", jitter=0, refresh_ahead="2500ms", wait="500ms", default=None)
    rig.define(db={"rate": "50/s"}, item=item)
    rig.start()
    origin.wait_for([-1])
    cache, stop = rig.reader().cache("item"), threading.Event()

    def flood():
        for start in range(0, 20_000, 500):
            if not stop.is_set():
                cache.get_many(range(start, start + 500))

    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        stack.callback(stop.set)
        flooding, since = pool.submit(flood), time.time()
        wait_until(lambda: origin.keys(since).count(-1) >= 3)
        assert not flooding.done()
    assert len(origin.keys(since)) <= 50 * (time.time() - since) + burst(50) + 1
    ended = time.time()
    wait_until(lambda: cache.lookup(99_999).source != "default")
    assert len(origin.keys(ended)) < 200  # of thousands that were asked for
