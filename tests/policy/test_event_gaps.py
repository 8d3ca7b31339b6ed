from datetime import UTC, datetime

import pytest

from warmer.config import build_schedule
from warmer.policy.event_gaps import ttl_faults

NOW = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
DAILY = {"cron": "0 3 * * *"}


def faults(ttl, *events, refresh="events"):
    item = {"python": "os:getpid", "ttl": ttl, "refresh": refresh, "keep": "always"}
    named = {f"e{number}": event | {"warm": {"item": "kept"}} for number, event in enumerate(events)}
    servers = {"redis": "redis://127.0.0.1:1", "origins": {"db": {"url": "sqlite://"}}}
    schedule = build_schedule(servers | {"caches": {"item": item}, "events": named})
    return list(ttl_faults(schedule, NOW))


@pytest.mark.parametrize(
    ("ttl", "events"),
    [
        ("1d", [DAILY]),
        ("1d", [DAILY | {"timezone": "Europe/Oslo", "lead": "2h"}]),
        ("12h", [DAILY, {"cron": "0 15 * * *"}]),
        ("1h", [DAILY | {"hold": "1d"}]),
        ("1h", [DAILY, {}]),
        ("1h", [DAILY | {"on_change": {"origin": "db", "sql": "SELECT 1"}}]),
        ("1h", [{"at": "2027-06-01 00:00"}]),
        ("1m", [{"cron": "* * * * *"}]),
    ],
)
def test_a_ttl_that_lasts_or_may_last_is_no_fault(ttl, events):
    assert faults(ttl, *events) == []


@pytest.mark.parametrize(
    ("ttl", "event", "needed"),
    [
        ("23h", DAILY, "1d"),
        ("1d", {"cron": "0 3 * * 1-5"}, "3d"),
        ("30d", {"cron": "@monthly"}, "31d"),
        ("1h", {"cron": "*/5 9-17 * * *"}, "15h5m"),
    ],
)
def test_a_ttl_that_cannot_last_is_a_fault_whose_remedy_works(ttl, event, needed):
    (fault,) = faults(ttl, event)
    assert f"`ttl: {needed}`" in fault.remedy and "caches.item" in fault.problem
    assert faults(needed, event) == faults(ttl, event, refresh="routine") == []
