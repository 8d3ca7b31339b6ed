"""The errors that warmer raises, and the two signals that a loader may give."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final


class WarmerError(Exception):
    """Base of every error that warmer raises."""


@dataclass(frozen=True)
class Fault:
    """One mistake in a schedule. `place` is `file:line`, or the name of a setting given in code."""

    place: str
    problem: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}" + (f" ({self.remedy})" if self.remedy else "")


class ScheduleError(WarmerError):
    """The schedule cannot be used. Lists every fault found."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class UnknownCache(WarmerError, LookupError):
    """The schedule has no cache of this name."""


class UnknownEvent(WarmerError, LookupError):
    """The schedule has no event of this name."""


class InvalidKey(WarmerError, ValueError):
    """The key does not fit the cache's key fields."""


class InvalidValue(WarmerError, TypeError):
    """The value cannot be stored and read back as it is, or `validate` rejected it."""


class Unavailable(WarmerError):
    """A read found no value, no stale value and no default. The loader's exception is its cause.

    `reason` is one of "error", "timeout", "budget", "breaker", "throttled", "closed" and "redis".
    """

    def __init__(self, message: str, reason: str = "error", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after = retry_after


class RetryAfter(WarmerError):
    """Raised by a loader to make the whole fleet leave its origin alone for `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = float(seconds)

    def __str__(self) -> str:
        return f"the origin asked for a pause of {self.seconds:g}s"


class OriginBusy(RetryAfter):
    """The origin refused a call and named no time, so the pause is warmer's own choice."""

    def __init__(self, seconds: float, answer: str) -> None:
        super().__init__(seconds)
        self.args = seconds, answer

    def __str__(self) -> str:
        return str(self.args[1])


class RedisUnavailable(WarmerError):
    """Redis did not take a command. Reads never raise this; tools that need Redis do."""


class Absent(enum.Enum):
    """The type of `ABSENT`."""

    ABSENT = "absent"

    def __repr__(self) -> str:
        return "warmer.ABSENT"


ABSENT: Final = Absent.ABSENT
"""Returned by a loader when the origin has no value for a key. `None` is an ordinary value."""
