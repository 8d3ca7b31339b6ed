"""Whether the values of a cache with `refresh: events` can last from one event to the next."""

import math
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from warmer.config import format_duration
from warmer.config.settings import CacheSettings, EventSettings, Schedule
from warmer.errors import Fault
from warmer.policy import calendar, timing

_YEARS = 2 * 366 * 86400.0
_MOST_STARTS = 10_000  # a week of one a minute, nearly


def ttl_faults(schedule: Schedule, now: float) -> Iterator[Fault]:
    for cache in schedule.caches.values():
        events = [event for event in schedule.events.values() if cache.name in event.warm]
        recurring = [event for event in events if event.cron]
        # Nobody knows how often a trigger or a change comes.
        untimed = any(event.on_change or not (event.cron or event.at) for event in events)
        if cache.refresh != "events" or not recurring or untimed:
            continue
        if (gap := _longest_gap(cache, recurring, now)) > cache.ttl:
            names, needed = " and ".join(event.name for event in recurring), format_duration(math.ceil(gap))
            problem = (
                f"caches.{cache.name}: a ttl of {format_duration(cache.ttl)} cannot last "
                f"the {needed} between reloads by {names}"
            )
            yield Fault(cache.place, problem, f"set `ttl: {needed}` or more, or remove `refresh: events`")


def _longest_gap(cache: CacheSettings, events: list[EventSettings], now: float) -> float:
    """From the last load for one occurrence until the next one's lead opens."""
    found, until = [], now + _YEARS
    for event in events:
        starts = list(islice(calendar.starts(event, now, until), _MOST_STARTS))
        found += [(start - event.lead, start + event.hold, event) for start in starts]
        until = starts[-1] if len(starts) == _MOST_STARTS else until
    longest, loaded_at = 0.0, None
    for opens_at, ends_at, event in sorted(found, key=lambda each: each[0]):
        if loaded_at is not None and opens_at <= until:
            # A day of 25 hours does not count: the workers reload what would run out in its last.
            longest = max(longest, min(opens_at - loaded_at, _by_the_clock(event, loaded_at, opens_at)))
        loaded_at = max(loaded_at or 0.0, opens_at, ends_at - timing.cycle(cache))
    return longest


def _by_the_clock(event: EventSettings, since: float, until: float) -> float:
    # Python subtracts times of one zone as a wall clock shows them.
    first, last = (datetime.fromtimestamp(at + event.lead, event.timezone) for at in (since, until))
    return (last - first).total_seconds()
