"""Budget for a call that its caller makes: a cached function's, or the query of a key set."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from warmer.config import OriginSettings
from warmer.errors import RetryAfter, Unavailable
from warmer.loading.bound import BoundCache
from warmer.loading.health import CacheHealth
from warmer.loading.jobs import CallResult, Job, Permit, Queue
from warmer.loading.signals import Signal
from warmer.origins import Scope, current_scope
from warmer.policy.budget import Priority


class PermitRequest(Job):
    """Once `answered` is set, it has a `permit` or a `refusal`. End it with `close` in any case."""

    needs_thread = False

    def __init__(
        self,
        queue: Queue,
        priority: Priority,
        deadline: float,
        health: CacheHealth | None,
        wanted_for: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self.priority = priority
        self.deadline = deadline
        self.health = health
        self.answered = Signal()
        self.permit: Permit | None = None
        self.refusal: Unavailable | None = None
        self._queue = queue
        self._wanted_for = wanted_for
        self._lock = threading.Lock()
        self._closed = False
        queue.submit(self)

    def wanted_for(self) -> Iterable[str]:
        return self._wanted_for()

    def run(self, permit: Permit) -> None:
        with self._lock:
            self.permit, unwanted = permit, self._closed
        if unwanted:
            self._queue.finish(permit, CallResult.UNUSED)
        self.answered.set()

    def refuse(self, error: Unavailable) -> None:
        self.refusal = error
        self.answered.set()

    def close(self, result: CallResult) -> None:
        """Hand back the permit, unless that is done, or stop waiting for it."""
        with self._lock:
            self._closed, permit = True, self.permit
        if not permit:
            self._queue.withdraw(self)
        elif not permit.reported:
            self._queue.finish(permit, result)


def start_by(origin: OriginSettings, patience: float = 10.0) -> float:
    """The deadline of a request that no read sets. A slow rate needs longer."""
    return time.monotonic() + max(patience, 3 / origin.rate)


@contextmanager
def permitted(cache: BoundCache, priority: Priority, patience: float = 10.0) -> Iterator[Permit]:
    """Wait for one call's budget, and hold its slot. Raises Unavailable."""
    origin = cache.settings.origin
    with (
        permitted_by(cache.queue, origin, priority, patience) as permit,
        Scope(cache.name, cache.clock.now(), current_scope(), origin=origin.name),
    ):
        yield permit


@contextmanager
def permitted_by(
    queue: Queue, origin: OriginSettings, priority: Priority, patience: float = 10.0
) -> Iterator[Permit]:
    """The same for a query that belongs to no cache."""
    request = PermitRequest(queue, priority, start_by(origin, patience), None)
    try:
        request.answered.wait()
        if request.refusal:
            raise request.refusal
        assert request.permit
        yield request.permit
    except RetryAfter as pause:
        queue.throttle(pause.seconds)
        raise
    finally:
        # A broken query says nothing about the origin's health.
        request.close(CallResult.NEUTRAL)
