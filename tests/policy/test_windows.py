from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmer import ScheduleError
from warmer.config import build_schedule
from warmer.policy import windows

NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
NIGHTLY = [
    {"cron": "0 2 * * *", "for": "1h", "closed": True, "lead": "30m"},
    {"cron": "0 3 * * *", "for": "2h", "rate": "1000/s"},
]


def schedule(listed, timezone="UTC", **cache):
    item = {"origin": "db", "python": "a:b", "ttl": "1h"} | cache
    origins = {"db": {"rate": "200/s", "windows": listed}}
    return build_schedule({"timezone": timezone, "origins": origins, "caches": {"item": item}})


@given(st.lists(st.integers(0, 400 * 24 * 60), max_size=5))
def test_the_terms_at_any_minute_in_any_order_are_those_of_the_clock(minutes):
    origin = schedule(NIGHTLY).origins["db"]
    for minute in minutes:
        now, hour = NEW_YEAR + 60 * minute, minute // 60 % 24
        assert windows.in_force(origin, now).rate == (1000 if hour in (3, 4) else 200)
        assert windows.closed_until(origin, now) == (now - minute % 60 * 60 + 3600 if hour == 2 else 0)


def test_a_window_keeps_its_length_and_comes_once_when_clocks_go_back():
    origin = schedule([{"cron": "30 2 * * *", "for": "20m", "closed": True}], "Europe/Oslo").origins["db"]
    night = datetime(2027, 10, 30, 22, tzinfo=UTC).timestamp()
    assert sum(bool(windows.closed_until(origin, night + 60 * minute)) for minute in range(600)) == 20


@pytest.mark.parametrize(
    ("cache", "lead"), [({}, 1800), ({"ttl": "6m"}, 264), ({"ttl": "1h", "stale_if_error": "10m"}, 240)]
)
def test_the_lead_is_cut_to_what_lets_values_last(cache, lead):
    item = schedule(NIGHTLY, **cache).caches["item"]
    closes = NEW_YEAR + 7200
    assert windows.shift_at(item, closes - lead - 1) is None
    assert windows.shift_at(item, closes - lead + 1).stage == "before"
    assert windows.shift_at(item, closes).stage == "after"


@pytest.mark.parametrize(
    ("listed", "cache", "problem"),
    [
        (NIGHTLY, {}, None),
        ([NIGHTLY[0], {"cron": "30 2 1 6 *", "for": "1m", "rate": 1}], {}, "overlaps the one at"),
        ([{"cron": "0 * * * *", "for": "61m", "rate": 1}], {}, "overlaps its own next start"),
        (NIGHTLY, {"ttl": "10m", "stale_if_error": "10m"}, "outlasts the values of 'item'"),
    ],
)
def test_windows_that_cannot_work_are_faults(listed, cache, problem):
    faults = [str(fault) for fault in windows.window_faults(schedule(listed, **cache), NEW_YEAR)]
    assert [problem in fault for fault in faults] == [True] * bool(problem)


@pytest.mark.parametrize(
    ("window", "problem"),
    [
        ({"for": "1h", "closed": True}, "has no start"),
        ({"cron": "@daily", "closed": True}, "`for` is missing"),
        ({"cron": "@daily", "for": "1h"}, "changes nothing"),
        ({"cron": "@daily", "for": "1h", "closed": True, "rate": 5}, "has no rate"),
        ({"cron": "@daily", "for": "1h", "rate": 5, "lead": "1m"}, "only a closed window"),
        ({"cron": "nightly", "for": "1h", "closed": True}, "nightly"),
    ],
)
def test_a_malformed_window_is_refused_with_its_place(window, problem):
    with pytest.raises(ScheduleError, match=r"windows\[0\]") as refused:
        schedule([window])
    assert problem in str(refused.value)
