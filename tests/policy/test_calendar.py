from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from warmer.config import EventSettings
from warmer.policy.calendar import Occurrence, last_start, next_start, occurrence, open_occurrences, starts


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def event(cron=None, zone="UTC", **settings):
    return EventSettings("e", {}, cron=cron, timezone=ZoneInfo(zone), **settings)


NINE = utc("2027-01-04 09:00")
ONCE = {"at": datetime.fromtimestamp(NINE, UTC)}


@pytest.mark.parametrize("sale", [event("0 9 * * *"), event(**ONCE)])
def test_a_start_is_last_from_its_own_instant_and_next_until_then(sale):
    assert next_start(sale, NINE - 0.001) == last_start(sale, NINE) == last_start(sale, NINE + 0.5) == NINE
    assert next_start(sale, NINE) == (NINE + 86400 if sale.cron else None)
    assert last_start(sale, NINE - 0.001) == (NINE - 86400 if sale.cron else None)
    assert list(starts(sale, NINE, NINE + 1)) == [NINE]
    assert list(starts(sale, NINE - 1, NINE)) == []


def test_a_triggered_event_never_starts_by_the_clock():
    assert (next_start(event(), NINE), last_start(event(), NINE), open_occurrences(event(), NINE)) == (
        None,
        None,
        [],
    )


@pytest.mark.parametrize(
    ("cron", "zone", "expected"),
    [
        ("30 1 * * *", "America/New_York", ["2026-10-31 05:30", "2026-11-01 05:30", "2026-11-02 06:30"]),
        ("30 2 * * *", "America/New_York", ["2026-03-07 07:30", "2026-03-08 07:00", "2026-03-09 06:30"]),
        ("0,30 2 * * *", "America/New_York", ["2026-03-07 07:30", "2026-03-08 07:00", "2026-03-09 06:00"]),
        ("0 0 * * *", "America/Santiago", ["2026-09-05 04:00", "2026-09-06 04:00", "2026-09-07 03:00"]),
        ("30 23 * * *", "America/Santiago", ["2026-04-04 02:30", "2026-04-05 02:30", "2026-04-06 03:30"]),
        ("45 1 * * *", "Australia/Lord_Howe", ["2026-04-03 14:45", "2026-04-04 14:45", "2026-04-05 15:15"]),
        ("0 * * * *", "America/Los_Angeles", ["2026-11-01 08:00", "2026-11-01 09:00", "2026-11-01 10:00"]),
        ("0 0-23 * * *", "America/Los_Angeles", ["2026-11-01 08:00", "2026-11-01 09:00", "2026-11-01 10:00"]),
        ("30 * * * *", "America/Los_Angeles", ["2026-03-08 09:30", "2026-03-08 10:30", "2026-03-08 11:30"]),
    ],
)
def test_across_a_clock_change_a_daily_time_fires_once_and_an_hourly_one_each_hour(cron, zone, expected):
    daily = event(cron, zone)
    first, second, third = times = [utc(text) for text in expected]
    assert list(starts(daily, first, third + 1)) == times
    for now in range(int(max(first, second - 7200)), int(min(third, second + 7200)), 450):
        around = (first, second) if now < second else (second, third)
        assert (last_start(daily, now), next_start(daily, now)) == around


@pytest.mark.parametrize("when", [{"cron": "0 9 * * *"}, ONCE])
@pytest.mark.parametrize(("hold", "closes"), [(7200, 7200), (5, 5), (0, 60)])
def test_an_occurrence_is_open_from_its_lead_until_it_closes(when, hold, closes):
    sale = event(**when, lead=900, hold=hold)
    expected = Occurrence("e", NINE - 900, NINE, NINE + hold)
    assert occurrence(sale, NINE) == expected
    for offset in (-900, 0, closes - 0.01):
        assert open_occurrences(sale, NINE + offset) == [expected]
    for offset in (-900.01, closes):
        assert open_occurrences(sale, NINE + offset) == []


def test_of_many_overlapping_occurrences_the_nearest_eight_are_open():
    found = open_occurrences(event("* * * * *", lead=86400, hold=86400 * 365), NINE + 10)
    assert [each.starts_at for each in found] == [NINE + 60 * minute for minute in range(-3, 5)]
