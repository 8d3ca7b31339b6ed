"""What the calling thread or task holds that a load elsewhere may be waiting for."""

import weakref
from contextvars import ContextVar
from enum import IntEnum
from typing import Protocol


class Holding(IntEnum):
    LOCKS = 0
    CONNECTION = 1
    NOTHING = 2


class Holder(Protocol):
    def holding(self) -> Holding: ...


# Not a thread-local: a task's connections are used in SQLAlchemy's greenlets, or on asgiref's threads.
_holders: ContextVar[tuple[weakref.ref[Holder], ...]] = ContextVar("warmer_holders", default=())


def holding() -> Holding:
    """The most that any connection used by the calling thread or task holds now."""
    return min((holder.holding() for holder in holders()), default=Holding.NOTHING)


def holders() -> list[Holder]:
    return [holder for reference in _holders.get() if (holder := reference()) is not None]


def hold(reference: weakref.ref[Holder]) -> None:
    known = _holders.get()
    if reference not in known:
        kept = [old for old in known if (holder := old()) and holder.holding() is not Holding.NOTHING]
        _holders.set((*kept, reference))
