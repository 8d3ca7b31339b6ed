"""What the calling thread or task holds that a load elsewhere may be waiting for."""

import weakref
from contextvars import ContextVar
from enum import IntEnum
from typing import Protocol

from warmer.transactions.transaction import Transaction


class Holding(IntEnum):
    LOCKS = 0
    CONNECTION = 1
    NOTHING = 2


class Holder(Protocol):
    def holding(self) -> Holding: ...

    def effective(self) -> Transaction | None: ...


# Not a thread-local: a task's connections are used in SQLAlchemy's greenlets, or on asgiref's threads.
_holders: ContextVar[tuple[weakref.ref[Holder], ...]] = ContextVar("warmer_holders", default=())


def holding() -> Holding:
    """The most that any connection used by the calling thread or task holds now."""
    return min((holder.holding() for holder in holders()), default=Holding.NOTHING)


def open_transactions() -> list[Transaction]:
    """Those of the calling thread or task."""
    found = (each.part_of or each for holder in holders() if (each := holder.effective()) is not None)
    return [each for each in dict.fromkeys(found) if not each.ended]


def holders() -> list[Holder]:
    return [holder for reference in _holders.get() if (holder := reference()) is not None]


def hold(reference: weakref.ref[Holder]) -> None:
    known = _holders.get()
    if reference not in known:
        kept = [old for old in known if (holder := old()) and _is_in_use(holder)]
        _holders.set((*kept, reference))


def _is_in_use(holder: Holder) -> bool:
    return holder.holding() is not Holding.NOTHING or holder.effective() is not None
