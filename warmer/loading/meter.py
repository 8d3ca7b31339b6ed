"""Budget for the further requests of one call: its pages, its retries, and what a loader spends."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from warmer.errors import Unavailable
from warmer.loading.bound import BoundCache
from warmer.loading.jobs import CallResult, Permit
from warmer.loading.permits import PermitRequest, start_by
from warmer.origins import OriginError, OriginTimeout, Scope
from warmer.policy.budget import Priority

MOST_REQUESTS = 10_000
"""For each key. Every request starts the timeout again, so nothing else would end a loop."""


class CallMeter:
    """Each request takes a token and no second slot. Several threads or tasks of the call may wait at once.

    Waiting for budget is not the origin's delay, so the call's timeout stops, and starts again afterwards.
    """

    def __init__(self, cache: BoundCache, permit: Permit, keys: float = 1) -> None:
        self.deadline = -math.inf
        self._cache, self._permit = cache, permit
        self._most = MOST_REQUESTS * keys
        self._lock = threading.Lock()
        self._asked = self._waiting = 0

    def spend(self) -> None:
        with self._request() as request:
            request.answered.wait()

    async def spend_async(self) -> None:
        with self._request() as request:
            await request.answered.wait_async(request.deadline - time.monotonic())

    @contextmanager
    def _request(self) -> Iterator[PermitRequest]:
        cache, permit, origin = self._cache, self._permit, self._cache.settings.origin
        # A caller's own function is never given up, however late it is.
        if permit.overrun and permit.job.needs_thread:
            raise OriginTimeout.after(origin.name, origin.timeout)
        with self._timeout_stopped():
            request = PermitRequest(cache.queue, Priority.NESTED, start_by(origin), None)
            result = CallResult.UNUSED
            try:
                yield request
                if not request.permit:
                    raise request.refusal or Unavailable(
                        f"origin {origin.name!r} had no budget in time", "budget", 1.0
                    )
                result = CallResult.NEUTRAL
                cache.count(calls=1)
            finally:
                request.close(result)

    @contextmanager
    def _timeout_stopped(self) -> Iterator[None]:
        permit = self._permit
        with self._lock:
            if self._asked >= self._most:
                raise OriginError(f"a load may pay for {MOST_REQUESTS:,} further requests for each key")
            self._asked += 1
            self._waiting += 1
            self.deadline = permit.overruns_at = math.inf
        try:
            yield
        finally:
            with self._lock:
                self._waiting -= 1
                if not self._waiting:
                    self.deadline = time.monotonic() + self._cache.settings.origin.timeout
                    permit.begin(permit.timeout)


def attach(scope: Scope, cache: BoundCache, permit: Permit, keys: float = 1) -> CallMeter:
    """Let the scope's loader spend on the permit, and lend its slot."""
    permit.scope, scope.lender = scope, permit.job.lender
    scope.meter = meter = CallMeter(cache, permit, keys)
    return meter
