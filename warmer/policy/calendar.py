"""When events occur. Times are UTC epoch seconds, and always passed in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, takewhile

from warmer.config.settings import EventSettings

CATCH_UP = 60.0
"""How long after its start an event without a hold is still run by a late scheduler."""

MAX_OPEN = 8


@dataclass(frozen=True)
class Occurrence:
    """One run of an event: its lead begins at `opens_at`, and its hold ends at `ends_at`."""

    event: str
    opens_at: float
    starts_at: float
    ends_at: float

    @property
    def due_since(self) -> float:
        """Since when the workers could have listed its keys."""
        return self.opens_at

    @property
    def closes_at(self) -> float:
        """Until when a late scheduler catches up."""
        return self.ends_at if self.ends_at > self.starts_at else self.starts_at + CATCH_UP


def occurrence(event: EventSettings, starts_at: float) -> Occurrence:
    return Occurrence(event.name, starts_at - event.lead, starts_at, starts_at + event.hold)


def next_start(event: EventSettings, after: float) -> float | None:
    """The first start strictly after `after`."""
    return next(_walk(event, after, forwards=True), None)


def last_start(event: EventSettings, at: float) -> float | None:
    """The latest start at or before `at`."""
    return next(_walk(event, at, forwards=False), None)


def starts(event: EventSettings, since: float, until: float) -> Iterator[float]:
    """The starts with `since <= start < until`, in order."""
    coming = _walk(event, math.nextafter(since, -math.inf), forwards=True)
    return takewhile(lambda start: start < until, coming)


def open_occurrences(event: EventSettings, now: float) -> list[Occurrence]:
    """Those with `opens_at <= now < closes_at`, oldest first; at most the eight that start nearest to now."""
    found: list[Occurrence] = []
    for forwards in (False, True):
        nearest = (occurrence(event, start) for start in _walk(event, now, forwards=forwards))
        found += islice(takewhile(lambda each: each.opens_at <= now < each.closes_at, nearest), MAX_OPEN)
    found.sort(key=lambda each: abs(each.starts_at - now))
    return sorted(found[:MAX_OPEN], key=lambda each: each.starts_at)


def last_occurrences(event: EventSettings, at: float) -> list[Occurrence]:
    """The latest eight that start at or before `at`, oldest first."""
    return [occurrence(event, start) for start in islice(_walk(event, at, forwards=False), MAX_OPEN)][::-1]


def is_start(event: EventSettings, instant: float) -> bool:
    """To the millisecond, as occurrences are named."""
    return next(starts(event, instant - 0.001, instant + 0.001), None) is not None


def _walk(event: EventSettings, origin: float, *, forwards: bool) -> Iterator[float]:
    """Starts after `origin`, or else those at or before it, nearest first."""
    if event.at is not None and (event.at.timestamp() > origin) == forwards:
        yield event.at.timestamp()
    if event.cron is None:
        return
    from croniter import CroniterBadDateError, croniter

    # croniter leaves out the instant that it begins from, and cron starts fall on whole seconds.
    begin = math.floor(origin) + (0 if forwards else 1)
    cron = croniter(event.cron, datetime.fromtimestamp(begin, event.timezone))
    hours = cron.expanded[1]
    every_hour = hours == ["*"] or len(hours) == 24
    while True:
        try:
            start = float(cron.get_next(float) if forwards else cron.get_prev(float))
        except CroniterBadDateError:
            return
        # When clocks go back an hour passes twice. A line that names its hours means the first pass.
        if every_hour or not datetime.fromtimestamp(start, event.timezone).fold:
            yield start
