from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmer.config import KeySet, OriginSettings, build_schedule
from warmer.policy import budget
from warmer.policy.budget import Holding, Lane, Priority, Share

BASE = build_schedule({"caches": {"c": {"key": {"id": "int"}, "python": "m:f", "ttl": "1h"}}}).caches["c"]

origins = st.builds(OriginSettings, st.just("db"), rate=st.floats(0.1, 5000), concurrency=st.integers(1, 64))
wants = st.lists(st.integers(0, 50), min_size=4, max_size=4)
load_times = st.just(0.0) | st.floats(0.001, 100)


def take(share, wanted, free, now):
    """With a lane for each priority, and `free` of 20 slots."""
    lanes = [Lane(priority, "c", calls, 0.0, False) for priority, calls in zip(Priority, wanted, strict=True)]
    return share.take(lanes, Holding({"other": 20 - free}), 20, now)


@given(origins, st.integers(1, 500), st.lists(st.tuples(st.floats(0, 2), wants, st.integers(-2, 20))))
def test_a_share_never_grants_more_than_its_rate_its_slots_or_what_was_asked(origin, processes, steps):
    share, now, total = Share(origin, processes, 0.0), 0.0, 0
    for pause, wanted, free in steps:
        now += pause
        granted, _ = take(share, wanted, free, now)
        total += sum(granted)
        assert total < 1 + now * origin.rate / processes + 1e-6
        assert sum(granted) <= budget.burst(origin.rate / processes)
        assert sum(granted[Priority.READER :]) <= max(free, 0)
        assert all(given <= asked for given, asked in zip(granted, wanted, strict=True))


@given(origins, st.integers(1, 500))
def test_the_wait_that_a_share_names_is_enough_for_a_call(origin, processes):
    share = Share(origin, processes, 0.0)
    granted, wait = take(share, [0, 1, 0, 0], 1, 0.0)
    assert granted == [0, 0, 0, 0]
    assert take(share, [0, 1, 0, 0], 1, wait + 1e-6)[0] == [0, 1, 0, 0]


def test_processes_that_lose_redis_together_do_not_call_together():
    shares = [Share(OriginSettings("db", rate=100), 500, 0.0) for _ in range(500)]
    for second in range(1, 6):
        assert 40 < sum(take(share, [0, 1, 0, 0], 1, second)[0][1] for share in shares) < 160


def tally(wanted, calls=1000):
    share = Share(OriginSettings("db", rate=1), 1, 0.0)
    grants = [take(share, wanted, 1, second)[0] for second in range(1, calls + 1)]
    return [sum(column) for column in zip(*grants, strict=True)]


def test_a_share_gives_every_fifth_call_to_the_work_behind():
    assert tally([0, 9, 0, 9]) == [0, 800, 0, 200]
    assert tally([0, 0, 9, 9]) == [0, 0, 800, 200]
    assert tally([0, 0, 0, 9]) == [0, 0, 0, 1000]


@pytest.mark.parametrize(
    ("priority", "limited", "most"), [(1, False, 16), (1, True, 12), (3, False, 14), (3, True, 12)]
)
def test_a_share_leaves_slots_for_readers_and_for_other_caches(priority, limited, most):
    share = Share(OriginSettings("db", rate=1000), 1, 0.0)
    assert share.take([Lane(Priority(priority), "c", 99, 0.0, limited)], Holding(), 16, 1.0)[0] == [most]


def test_a_nested_load_needs_no_slot():
    assert take(Share(OriginSettings("db"), 1, 0.0), [2, 2, 2, 2], 0, 1.0)[0] == [2, 0, 0, 0]


peers = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 10**5), st.sampled_from([None, 500])),
    min_size=1,
    max_size=4,
)


@given(origins, peers, load_times)
def test_hot_keys_fill_what_declared_keys_leave_of_the_budget_and_no_more(origin, sizes, load_time):
    caches = [
        replace(BASE, name=str(index), origin=origin, keep=KeySet(hot=hot), batch=batch)
        for index, (hot, _, batch) in enumerate(sizes)
    ]
    declared = {str(index): size[1] for index, size in enumerate(sizes)}
    allowed = {cache.name: budget.hot_allowance(cache, caches, declared, load_time) for cache in caches}

    def demand(counts, extra=0):
        return sum(budget.demand(cache, counts[cache.name] + extra) for cache in caches)

    spare = max(0.0, budget.HOT_SHARE * budget.capacity(origin, load_time) - demand(declared))
    assert all(0 <= allowed[cache.name] <= cache.keep.hot for cache in caches)
    assert demand(allowed) <= spare + 1e-9
    assert all(allowed[cache.name] == cache.keep.hot for cache in caches) or demand(allowed, 1) > spare


def test_capacity_is_the_rate_until_slow_calls_fill_the_slots():
    origin = OriginSettings("db", rate=100, concurrency=10)
    assert [budget.capacity(origin, load_time) for load_time in (0, 0.01, 0.5)] == [100, 100, 18]


def test_demand_is_a_call_a_batch_a_cycle_and_nothing_for_events_only():
    assert budget.demand(BASE, 2640) == 1
    assert budget.demand(replace(BASE, batch=10), 26400) == 1
    assert budget.demand(replace(BASE, refresh="events"), 2640) == 0
