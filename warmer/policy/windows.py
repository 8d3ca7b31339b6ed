"""When an origin is closed or has another rate, and what its caches do about a closure."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from typing import NamedTuple

from warmer.config import format_duration
from warmer.config.settings import CacheSettings, EventSettings, OriginSettings, Schedule, Window
from warmer.errors import Fault
from warmer.policy import calendar, timing

CLOSES_EARLY = 0.25
"""So that a call which was granted just before a closed window does not arrive in it."""

_YEARS = 2 * 366 * 86400.0
_MOST_STARTS = 2000
_LEAD_USED = 0.8


class Span(NamedTuple):
    """One occurrence of a window."""

    starts_at: float
    ends_at: float
    window: Window


class Standing(NamedTuple):
    """What holds from `since` until the next start or end of any window."""

    since: float
    until: float
    rate: float | None
    closure: Span | None  # the one that is running, or else the next
    last_closure: Span | None  # that has ended


class Timetable:
    """Cron arithmetic is slow, so it is done once for each stretch of time."""

    def __init__(self, windows: tuple[Window, ...]) -> None:
        self._windows = windows
        self._standing = Standing(math.inf, math.inf, None, None, None)

    def at(self, now: float) -> Standing:
        if not (standing := self._standing).since <= now < standing.until:
            standing = self._standing = self._work_out(now)
        return standing

    def closed_until(self, now: float) -> float:
        """0 while it is open."""
        closure = self.at(now).closure
        return closure.ends_at if closure and now >= closure.starts_at - CLOSES_EARLY else 0.0

    def spans(self, since: float, until: float) -> list[Span]:
        """Those that touch a period, in order; of each window, the first few thousand."""
        return sorted(
            (
                Span(start, start + window.length, window)
                for window in self._windows
                for start in islice(
                    calendar.starts(_times(window), since - window.length, until), _MOST_STARTS
                )
                if start + window.length > since
            ),
            key=lambda span: span[:2],
        )

    def _work_out(self, now: float) -> Standing:
        starts = [
            (start, window)
            for window in self._windows
            for start in (
                calendar.last_start(_times(window), now - window.length),
                calendar.last_start(_times(window), now),
                calendar.next_start(_times(window), now),
            )
            if start is not None
        ]
        spans = sorted((Span(at, at + each.length, each) for at, each in starts), key=lambda span: span[:2])
        instants = [instant for span in spans for instant in span[:2]]
        rates = [s.window.rate for s in spans if s.window.rate and s.starts_at <= now < s.ends_at]
        closures = [span for span in spans if span.window.closed]
        return Standing(
            max((at for at in instants if at <= now), default=-math.inf),
            min((at for at in instants if at > now), default=math.inf),
            min(rates, default=None),
            next((span for span in closures if span.ends_at > now), None),
            max((s for s in closures if s.ends_at <= now), key=lambda span: span.ends_at, default=None),
        )


timetable = functools.lru_cache(maxsize=1024)(Timetable)


def in_force(origin: OriginSettings, now: float) -> OriginSettings:
    """With the rate of the window that is running, if any."""
    rate = timetable(origin.windows).at(now).rate if origin.windows else None
    return replace(origin, rate=rate) if rate else origin


def closed_until(origin: OriginSettings, now: float) -> float:
    return timetable(origin.windows).closed_until(now) if origin.windows else 0.0


class Shift(NamedTuple):
    """Moves the kept keys that are due in a closed window out of it: first to before it, then to after it."""

    stage: str  # "before" or "after"
    closure: Span
    begins_at: float  # of the stretch over which the keys are spread
    ends_at: float


def lead_of(cache: CacheSettings, window: Window) -> float:
    """No longer than a cycle, nor so long that a value loaded at its start would not last the window."""
    return max(0.0, min(window.lead, timing.cycle(cache), _lasts(cache) - window.length))


def shift_at(cache: CacheSettings, now: float) -> Shift | None:
    closure = timetable(cache.origin.windows).at(now).closure if cache.origin.windows else None
    if closure is None:
        return None
    if now >= closure.starts_at:
        return Shift("after", closure, closure.ends_at, closure.ends_at + timing.cycle(cache))
    closes_at = closure.starts_at - CLOSES_EARLY
    if closure.starts_at - lead_of(cache, closure.window) <= now < closes_at:
        return Shift("before", closure, now, now + _LEAD_USED * (closes_at - now))
    return None


def catching_up_until(cache: CacheSettings, now: float) -> float:
    """Until when reloads are spread out after the last closed window."""
    last = timetable(cache.origin.windows).at(now).last_closure if cache.origin.windows else None
    return last.ends_at + timing.cycle(cache) if last else 0.0


def window_faults(schedule: Schedule, now: float) -> Iterator[Fault]:
    for name, origin in schedule.origins.items():
        for first, second in pairwise(timetable(origin.windows).spans(now, now + _YEARS)):
            if second.starts_at < first.ends_at:
                other = (
                    "its own next start"
                    if first.window is second.window
                    else f"the one at {second.window.place}"
                )
                problem = f"origins.{name}.windows: this window overlaps {other}"
                yield Fault(first.window.place, problem, "shorten its `for`, or move one of them")
                break
    for cache in schedule.caches.values():
        for window in cache.origin.windows:
            if window.closed and window.length >= _lasts(cache):
                length, lasts = format_duration(window.length), format_duration(_lasts(cache))
                problem = (
                    f"origins.{cache.origin.name}.windows: a closed window of {length} outlasts the values "
                    f"of {cache.name!r}, which can be served for {lasts}"
                )
                needed = format_duration(math.ceil(window.length + window.lead))
                yield Fault(window.place, problem, f"give that cache `stale_if_error: {needed}`")


def _lasts(cache: CacheSettings) -> float:
    return timing.shortest_lifetime(cache) + max(cache.stale_if_error, cache.stale_while_revalidate)


def _times(window: Window) -> EventSettings:
    return EventSettings("", {}, window.cron, window.at, window.timezone)
