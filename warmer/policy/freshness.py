"""Which copy of a value a read believes, and what that copy is still good for."""

import enum
from typing import Protocol

from warmer.config.settings import CacheSettings


class Dated(Protocol):
    """A value's times and marks, without the value."""

    @property
    def expires_at(self) -> float: ...

    @property
    def margin(self) -> float: ...

    @property
    def absent(self) -> bool: ...

    @property
    def hard(self) -> bool:
        """It is known to be outdated once it expires."""

    @property
    def softened(self) -> bool: ...

    @property
    def outdated(self) -> bool:
        """It was invalidated with `within`, and `margin` is for how long past its expiry it is served."""

    @property
    def staged(self) -> object:
        """The value that will take over from it, if any."""


class Verdict(enum.Enum):
    FRESH = "fresh"  # serve it
    DUE = "due"  # serve it, and reload
    REVALIDATE = "revalidate"  # serve it marked stale, and reload
    IF_ERROR = "if error"  # load, and serve it marked stale only if that fails
    UNUSABLE = "unusable"  # load


def judge(cache: CacheSettings, value: Dated, now: float, closed: bool = False) -> Verdict:
    """An expired absence stands in only while the origin is `closed`."""
    if value.outdated:
        if value.margin and now < value.expires_at + value.margin:
            return Verdict.REVALIDATE
        if not value.softened:
            return Verdict.UNUSABLE
    elif now < value.expires_at and not value.softened:
        return Verdict.FRESH if value.staged or now < reload_at(cache, value) else Verdict.DUE
    if value.absent and not closed:
        return Verdict.UNUSABLE
    if not (value.hard or value.absent) and now < value.expires_at + cache.stale_while_revalidate:
        return Verdict.REVALIDATE
    return Verdict.IF_ERROR if now < value.expires_at + cache.stale_if_error else Verdict.UNUSABLE


def reload_at(cache: CacheSettings, value: Dated) -> float:
    """From when a read starts a reload."""
    return value.expires_at if cache.refresh == "events" else value.expires_at - value.margin


class Answer(enum.Enum):
    """Who answered a read's question to Redis."""

    PRIMARY = "primary"
    REPLICA = "replica"
    NOBODY = "nobody"


class Copy(enum.Enum):
    PRIMARY = "primary"
    REPLICA = "replica"  # it may be behind
    UNCONFIRMED = "unconfirmed"  # the local one, since Redis is away
    LOST = "lost"  # the local one: Redis has lost it, and nobody invalidated it
    NONE = "none"


def choose(answer: Answer, in_redis: float | None, local: float | None, vouched: bool) -> Copy:
    """Takes each copy's `as_of`, or None. `vouched`: the process would have heard of an invalidation."""
    if local is not None and (in_redis is None or local > in_redis):
        if answer is Answer.NOBODY:
            return Copy.UNCONFIRMED
        if vouched or (answer is Answer.REPLICA and in_redis is not None):
            return Copy.LOST
    if in_redis is None:
        return Copy.NONE
    return Copy.REPLICA if answer is Answer.REPLICA else Copy.PRIMARY
