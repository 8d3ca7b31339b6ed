"""Gentle invalidation: what is left of a value that is not simply dropped."""

from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from warmer.config import parse_duration

Duration = str | float | timedelta

_SLOW_LOAD = 0.25
_REST = 4
_SOONEST, _LATEST = 0.05, 30.0


class Mark(NamedTuple):
    """One gentle invalidation, or the strictest of several."""

    at: float
    deadline: float | None  # until then the value is served, marked stale
    soft: bool  # after that it still stands in during an outage


class Grace(NamedTuple):
    """The terms of a gentle invalidation. With `within` it fences no load."""

    soft: bool
    within: float | None = None

    def mark(self, now: float) -> Mark:
        return Mark(now, None if self.within is None else now + self.within, self.soft)


def grace_of(soft: bool, within: Duration | None) -> Grace | None:
    """From the arguments of an invalidation. None drops the value."""
    if isinstance(within, bool):
        raise TypeError("within takes a duration, such as 30 or '30s'")
    seconds = None if within is None else parse_duration(within)
    return Grace(bool(soft), seconds or None) if soft or seconds else None


def strictest(marks: Iterable[Mark | None]) -> Mark | None:
    """A later invalidation may bring a deadline nearer, and never extends it."""
    if not (given := [mark for mark in marks if mark]):
        return None
    at, soft = min(mark.at for mark in given), all(mark.soft for mark in given)
    if all(mark.deadline is None for mark in given):
        return Mark(at, None, soft)
    return Mark(at, min(mark.at if mark.deadline is None else mark.deadline for mark in given), soft)


def again(mark: Mark | None, now: float) -> float:
    """The pause before a worker reloads a value that it has just stored outdated.

    It grows with the mark's age, since an input may stay outdated for as long as its own reloads fail.
    """
    if not mark or mark.deadline is None:
        return _SOONEST
    return max(_SOONEST, min((now - mark.at) / 4, (mark.deadline - now) / 2, _LATEST))


def rest(load_time: float) -> float:
    """For how long after its load began an outdated value is left alone, if its deadline allows.

    Otherwise a slow query of rows that are always being written would run without a pause.
    """
    return _REST * load_time if load_time >= _SLOW_LOAD else 0.0
