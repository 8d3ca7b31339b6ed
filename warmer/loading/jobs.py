"""Work that needs an origin, and what it asks of whoever lets it run."""

import enum
import math
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from warmer.config import OriginSettings
from warmer.errors import Unavailable
from warmer.loading.health import CacheHealth
from warmer.origins import Scope
from warmer.policy.budget import Priority
from warmer.store.apps import App

_TIMEOUT_GRACE = 0.05  # lets an adapter report its own, more telling, timeout


Place = tuple[Priority, str]


class CallResult(enum.StrEnum):
    """A call, as the origin's budget and breaker count it."""

    OK = "ok"
    FAILED = "failed"
    OUTAGE = "outage"  # of one cache, for all that is known: `status` counts it, and the breaker does not
    NEUTRAL = "neutral"  # it says nothing of the origin as a whole
    UNUSED = "unused"  # it was not made


class Job:
    priority: Priority
    deadline: float  # to start by, on the monotonic clock
    health: CacheHealth | None = None  # of its cache, whose breaker may refuse it
    needs_thread = True  # false if `run` only hands the permit to a caller, who makes the call
    ready_until = math.inf  # if it has got ready
    finishes_at_exit = False  # a process that is ending waits for it
    lender: Scope | None = None  # the load whose slot it has borrowed
    has_borrowed = False  # and still has a borrower's priority, even if the lender has ended

    @property
    def place(self) -> Place:
        """Its priority and its cache."""
        return self.priority, self.health.cache if self.health else ""

    def wanted_for(self) -> Iterable[str]:
        """The keys of its cache for which reads in this process have to wait until it has run."""
        return ()

    def borrow(self, lender: Scope | None) -> None:
        """Take a slot on loan, or with None, give it back. Only while the job is in no lane."""
        self.lender, self.priority = lender, Priority.NESTED if lender else Priority.READER
        self.has_borrowed = lender is not None

    def get_ready(self) -> None:
        """Its turn is near, and Redis is far. It may be told more than once, and must not block."""

    def stand_down(self) -> None:
        """Its turn has not come by `ready_until`. It must not block."""

    def run(self, permit: "Permit") -> None:
        raise NotImplementedError

    def refuse(self, error: Unavailable) -> None:
        raise NotImplementedError

    def overran(self) -> None:
        """The call is past its timeout, and its permit is used up. Whatever it returns is discarded."""


class Permit:
    """The right to one call. Hand it back with `Queue.finish`."""

    def __init__(self, job: Job, slot: bool, held_since: float = 0.0) -> None:
        self.job = job
        self.place = job.place  # as granted, even if the job is hurried later
        self.slot = slot
        self.scope: Scope | None = None  # of its call, once that has begun
        self.held_since = held_since  # when the budget granted the slot, perhaps to an earlier call
        self.timeout = self.overruns_at = math.inf
        self.overrun = False
        self.reported = False

    def begin(self, timeout: float) -> None:
        self.timeout = timeout
        self.overruns_at = time.monotonic() + timeout + _TIMEOUT_GRACE

    @property
    def lapsed(self) -> bool:
        """A caller's own call is past its timeout. It cannot be interrupted, so it only stops counting."""
        return self.overrun and not self.job.needs_thread


class Queue(Protocol):
    """`OriginQueue` documents the methods."""

    def submit(self, job: Job) -> None: ...

    def hurry(self, job: Job, priority: Priority, deadline: float) -> None: ...

    def withdraw(self, job: Job) -> None: ...

    def has_room(self) -> bool: ...

    def finish(self, permit: Permit, result: CallResult, error: str | None = None) -> bool: ...

    def throttle(self, seconds: float) -> None: ...

    def failing(self) -> bool: ...

    def health(self, cache: str, definition: bytes, shared: bool) -> CacheHealth: ...


class Executor(Protocol):
    """Decides when, and on which thread, background work runs. The sandbox has one without budgets."""

    def queue(self, origin: OriginSettings, app: App) -> Queue: ...

    def run(self, work: Callable[[], object]) -> None: ...

    def close(self) -> None:
        """Refuse what is waiting, and all that follows."""

    def at_work(self) -> bool: ...

    def finish_begun(self) -> None:
        """Wait until the running jobs that are to finish at exit have ended, or timed out."""

    def join(self) -> None:
        """After `close`: finish those, and hand back the budget."""
