"""The model's arithmetic. `benchmarks/forecast.py` holds it against real runs."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from warmer.config import build_schedule, format_duration
from warmer.monitor.forecast import advice
from warmer.monitor.forecast.facts import Count, Facts
from warmer.monitor.forecast.planner import Planner, TooLong

NOON = datetime(2040, 6, 1, 12, tzinfo=UTC).timestamp()
HOUR = 3600
CYCLE = 2640  # of a ttl of an hour
UNKNOWN = Count(0, "unknown", problem="the origin is away")


def planner(*, kept=0, keys=0, load_time=0.0, origin=None, cache=None, events=None, cutover=False):
    """One cache, and events that each warm `keys` of its keys that are not kept."""
    warm = {"item": {"keys": [1], "cutover": cutover}}
    events = {"sale": {"at": "2040-06-01 12:00", "lead": "10m"}} if events is None else events
    item = {"origin": "db", "key": {"id": "int"}, "python": "shop:item", "ttl": "1h", "keep": "none"}
    schedule = build_schedule(
        {
            "redis": "redis://127.0.0.1:1",
            "origins": {"db": origin or {"rate": "100/s"}},
            "caches": {"item": item | (cache or {})},
            "events": {name: event | {"warm": warm} for name, event in events.items()},
        }
    )
    counts = keys if isinstance(keys, dict) else dict.fromkeys(events, keys)
    warmed = {(name, "item"): n if n is UNKNOWN else Count(n, extra=n) for name, n in counts.items()}
    times = {"item": load_time} if load_time else {}
    return Planner(schedule, Facts({"item": kept if kept is UNKNOWN else Count(kept)}, warmed, times))


def sale(plan):
    return plan.around(plan.schedule.events["sale"], NOON)[0]


def warned(plan):
    found = plan.forecast(NOON - 2 * HOUR, NOON + 2 * HOUR)
    return [str(fault) for fault in advice.warnings(plan, found, found.runs)]


@pytest.mark.parametrize(
    ("kept", "batch", "calls"),
    [(1000, None, 1000), (100_000, 500, 200), (1, 500, 1), (1000, 500, CYCLE / 270)],
    ids=["a call a key", "full batches", "a lone key", "a batch for each 45% of the margin"],
)
def test_routine_calls_in_a_cycle_follow_from_how_batches_form(kept, batch, calls):
    plan = planner(kept=kept, cache={"batch": batch} if batch else {}, events={})
    assert plan.forecast(NOON, NOON + CYCLE).origins["db"].calls == approx(calls, rel=0.01)


@pytest.mark.parametrize(
    ("case", "seconds"),
    [
        ({}, 100),
        ({"cache": {"batch": 10}}, 10),
        ({"load_time": 0.5, "origin": {"concurrency": 11}, "cache": {"ttl": "30d"}}, 500),
        ({"kept": 10 * CYCLE}, 10_000 / 90),
        ({"kept": 50 * CYCLE}, 10_000 / 80),
        ({"cutover": True}, 200),
    ],
    ids=["rate", "batches", "concurrency", "beside routine work", "which gets a fifth", "cutover"],
)
def test_an_event_runs_as_fast_as_its_budget_allows(case, seconds):
    assert sale(planner(keys=10_000, **case)).warm_up == approx(seconds, rel=0.06)


def test_an_event_fits_if_it_is_done_by_four_fifths_of_its_lead():
    slow = {"cache": {"ttl": "30d"}}
    assert sale(planner(keys=47_000, **slow)).fits is True
    assert sale(planner(keys=49_000, **slow)).fits is False


def test_events_that_overlap_share_the_budget():
    events = {name: {"at": "2040-06-01 12:00", "lead": "10m"} for name in ("sale", "other")}
    assert sale(planner(keys=30_000)).fits is True
    assert sale(planner(keys=30_000, events=events)).fits is False


def test_a_cutover_loads_each_key_now_and_for_both_instants_and_keeps_them_through_the_hold():
    events = {"sale": {"at": "2040-06-01 12:00", "lead": "44m", "hold": "88m"}}
    found = planner(keys=1000, events=events, cutover=True).forecast(NOON - HOUR, NOON + 5 * HOUR)
    # Three loads; three cycles of the value in force; one cycle of each staged value.
    assert found.origins["db"].calls == approx(8000, rel=0.01)


def test_a_cache_that_refreshes_on_events_is_idle_between_them():
    plan = planner(kept=5000, keys=100, cache={"refresh": "events"})
    assert plan.forecast(NOON + HOUR, NOON + 9 * HOUR).origins["db"].calls == 0
    assert plan.forecast(NOON - HOUR, NOON).origins["db"].calls > 100


def test_an_event_that_began_before_the_period_loads_the_origin_but_is_not_listed():
    events = {"sale": {"at": "2040-06-01 12:00", "hold": "1d"}}
    found = planner(keys=1000, events=events).forecast(NOON + HOUR, NOON + HOUR + CYCLE)
    assert not found.runs and found.origins["db"].calls == approx(1000)


def test_an_unknown_count_never_gives_a_fit():
    events = {name: {"at": "2040-06-01 12:00", "lead": "10m"} for name in ("sale", "other")}
    assert sale(planner(keys=UNKNOWN)).fits is None
    assert sale(planner(keys={"sale": 10, "other": UNKNOWN}, events=events)).fits is None
    assert sale(planner(keys={"sale": 10**6, "other": UNKNOWN}, events=events)).fits is False
    assert sale(planner(keys=10_000, kept=UNKNOWN)).warm_up == approx(125, rel=0.01)


def test_an_event_without_a_lead_has_until_its_next_occurrence():
    events = {"sale": {"cron": "*/5 * * * *"}}
    assert not warned(planner(keys=20_000, events=events))
    assert "before it occurs again" in warned(planner(keys=40_000, events=events))[-1]


@pytest.mark.parametrize(
    ("case", "raised"),
    [
        ({"kept": 100_000}, {"rate"}),
        ({"load_time": 0.5, "origin": {"rate": "1000/s", "concurrency": 10}}, {"concurrency"}),
        ({"load_time": 0.5, "origin": {"rate": "50/s", "concurrency": 10}}, {"rate", "concurrency"}),
    ],
)
def test_each_remedy_makes_the_event_fit_and_a_good_deal_less_does_not(case, raised):
    plan = planner(keys=60_000, **case)
    remedy = advice.remedy(plan, sale(plan))
    budget = {"rate": remedy.rates.get("db"), "concurrency": remedy.concurrencies.get("db")}
    assert {name for name, amount in budget.items() if amount} == raised
    for share, fits in ((1, True), (0.8, False)):
        events = {"sale": {"at": "2040-06-01 12:00", "lead": format_duration(remedy.lead * share)}}
        assert sale(planner(keys=60_000, events=events, **case)).fits is fits
        more = {"rate": advice.format_rate((budget["rate"] or 1000) * share)}
        more |= {"concurrency": int((budget["concurrency"] or 16) * share)}
        assert sale(planner(keys=60_000, **case | {"origin": more})).fits is fits


def test_no_budget_helps_when_the_workers_are_the_limit():
    plan = planner(keys=10**8, cache={"batch": 500}, origin={"rate": "10000/s"})
    assert not advice.remedy(plan, sale(plan)).rates
    assert sale(Planner(plan.schedule, replace(plan.facts, workers=20))).fits is True


@pytest.mark.parametrize(
    ("case", "told"),
    [
        ({"kept": 300_000}, "cannot keep its keys warm: they need 114/s"),
        ({"kept": 100_000, "load_time": 1.0}, "raise its `concurrency`"),
        ({"kept": 1, "load_time": 3000.0}, "a load takes 50m"),
        ({"kept": 200_000, "keys": 200_000, "events": {"sale": {"cron": "0 12 * * *"}}}, "item may expire"),
        ({"events": {"sale": {"at": "2039-01-01 00:00"}}}, "is over"),
        ({"cutover": True, "events": {"e": {"cron": "0 9,10 * * *", "lead": "20m", "hold": "50m"}}}, "1h10m"),
    ],
)
def test_a_schedule_that_cannot_do_its_job_gets_one_warning(case, told):
    (warning,) = warned(planner(**case))
    assert told in warning


@pytest.mark.parametrize(
    ("closes_at", "told"),
    [("11:45", ["start at 2040-06-01 12:00"]), ("12:45", ["end at 2040-06-01 13:00"]), ("11:55", [])],
)
def test_a_cutover_whose_lead_is_all_in_a_closed_window_is_warned_of(closes_at, told):
    origin = {"rate": "100/s", "windows": [{"at": f"2040-06-01 {closes_at}", "for": "20m", "closed": True}]}
    events = {"sale": {"at": "2040-06-01 12:00", "lead": "10m", "hold": "1h"}}
    found = warned(planner(keys=10, origin=origin, events=events, cutover=True))
    assert [each.partition("stage its ")[2].partition(",")[0] for each in found if "stage" in each] == told


def test_refreshes_that_a_rate_window_delays_are_not_blamed_on_events():
    origin = {"rate": "100/s", "windows": [{"at": "2040-06-01 12:00", "for": "1h", "rate": "1/s"}]}
    (warning,) = warned(planner(kept=100_000, origin=origin, events={}))
    assert "rate windows leave origin 'db' too little" in warning and "events" not in warning


def test_a_period_with_too_many_occurrences_is_refused(monkeypatch):
    monkeypatch.setattr("warmer.monitor.forecast.planner.MOST_OCCURRENCES", 200)
    with pytest.raises(TooLong):
        planner(events={"tick": {"cron": "* * * * *"}}).forecast(NOON, NOON + 365 * 24 * HOUR)


@given(
    kept=st.integers(0, 10**6),
    keys=st.integers(0, 10**6),
    load_time=st.sampled_from([0.0, 0.001, 0.3, 20.0]),
    batch=st.sampled_from([None, 7, 500]),
    rate=st.sampled_from(["1/min", "10/s", "5000/s"]),
    lead=st.sampled_from([1, 600, 9000]),
    hold=st.sampled_from([0, 60, 9000]),
    cutover=st.booleans(),
)
def test_the_forecast_covers_the_period_and_keeps_to_the_budget(rate, batch, lead, hold, **case):
    events = {"sale": {"cron": "0 * * * *", "lead": lead, "hold": hold}}
    plan = planner(origin={"rate": rate}, cache={"batch": batch} if batch else {}, events=events, **case)
    found = plan.forecast(NOON, NOON + 3 * HOUR)
    load = found.origins["db"]
    assert [run.occurrence.starts_at - NOON for run in found.runs] == [0, HOUR, 2 * HOUR]
    assert (load.steps[0].begins_at, load.steps[-1].ends_at) == (found.since, found.until)
    assert all(one.ends_at == other.begins_at for one, other in pairwise(load.steps))
    assert load.peak_rate <= load.origin.rate * 1.0001
    assert load.peak_concurrency <= load.origin.concurrency * 1.0001
