"""Asks for permission to call an origin: from the fleet's budget, or without Redis, from a share of it."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from warmer.config import OriginSettings
from warmer.errors import Unavailable
from warmer.loading.health import CacheHealth
from warmer.policy import windows
from warmer.policy.breaker import Breaker
from warmer.policy.budget import Share
from warmer.store.budget import Budget, Request, grant
from warmer.store.clock import Clock
from warmer.store.connection.scripts import Command
from warmer.store.fleet import Fleet

log = logging.getLogger("warmer")

_LONGEST_HINT = 86400.0  # a pause without an end would give ten years


class BudgetClient:
    """Only the dispatcher calls `ask` and `answer`."""

    def __init__(self, origin: OriginSettings, budget: Budget, clock: Clock, fleet: Fleet) -> None:
        self._origin = origin
        self._budget = budget
        self._clock = clock
        self._fleet = fleet
        self._breaker = Breaker(origin.breaker)
        self._share: Share | None = None
        self._throttled_until = 0.0
        self._closed_at = fleet.breakers_closed_at(origin.name)
        self._request = Request(())
        self.uncontested_at = 0.0  # when no other process was waiting, on the monotonic clock

    @property
    def rate(self) -> float:
        return windows.in_force(self._origin, self._clock.now()).rate

    def throttle(self, seconds: float) -> None:
        now = self._clock.now()
        if self._throttled_until < now:
            self._log("origin_throttled", f"is busy, and is left alone for {seconds:g}s")
        self._throttled_until = max(self._throttled_until, now + seconds)

    def refusal(self) -> Unavailable | None:
        """Why the origin is to be left alone now, if it is."""
        if until := self._fleet.closed_until(name := self._origin.name):
            return Unavailable(
                f"origin {name!r} is closed", "closed", min(until - self._clock.now(), _LONGEST_HINT)
            )
        wait = max(self._breaker.open_until, self._throttled_until) - self._clock.now()
        if wait <= 0:
            return None
        if self._throttled_until > self._breaker.open_until:
            return Unavailable(
                f"origin {self._origin.name!r} is busy, and is being left alone", "throttled", wait
            )
        return Unavailable(f"the breaker of origin {self._origin.name!r} is open", "breaker", wait)

    def failing(self) -> bool:
        return bool(self._breaker.open_until or self._breaker.streak > 1 or self.refusal())

    def closing_unheeded(self) -> bool:
        return self._fleet.breakers_closed_at(self._origin.name) > self._closed_at

    def ask(self, request: Request, healths: Sequence[CacheHealth]) -> Command:
        # Here, so that no reply from before the closing can arrive after it.
        if self.closing_unheeded():
            self._closed_at = self._fleet.breakers_closed_at(self._origin.name)
            self._breaker = Breaker(self._origin.breaker)
            for health in healths:
                health.reset()
        self._request = request._replace(
            closed_at=self._closed_at,
            open_until=self._breaker.open_until,
            throttled_until=self._throttled_until,
            breakers={health.name: news for health in healths if (news := health.news())},
        )
        return self._budget.command(self._request, self.rate)

    def answer(self, reply: Any, healths: Sequence[CacheHealth]) -> tuple[list[int], float, int]:
        """The calls granted for each lane, the seconds until it is worth asking again, and spare tokens."""
        breaker, request = self._breaker, self._request
        was_open_until = breaker.open_until
        if granted := grant(reply):
            self._share = None
            if not granted.contested:
                self.uncontested_at = time.monotonic()
            breaker.open_until, breaker.streak = granted.open_until, granted.streak
            self._throttled_until = max(self._throttled_until, granted.throttled_until)
            for health in healths:
                if health.tripped or health.name in granted.breakers:
                    health.learn(granted.breakers.get(health.name))
            answer = granted.calls, granted.wait, granted.spare_tokens
        else:
            answer = *self._alone(request), 0
        if breaker.open_until and not was_open_until:
            self._log("breaker_opened", "keeps failing; its breaker is open")
        elif was_open_until and not breaker.open_until:
            self._log("breaker_closed", "is well again")
        return answer

    def _alone(self, request: Request) -> tuple[list[int], float]:
        now = self._clock.now()
        for result in request.results:
            if result in ("ok", "failed"):
                self._breaker.record(result == "ok", now)
        if self.refusal():
            return [0] * len(request.lanes), 0.25
        origin = windows.in_force(self._origin, now)
        if self._share is None or self._share.origin.rate != origin.rate:
            self._share = Share(origin, self._fleet.size, now)
        share = self._share
        slots = 1 if self._breaker.open_until else share.concurrency
        calls, wait = share.take(request.lanes, request.holding, slots, now)
        # Not too long, so as to notice that Redis is back.
        return calls, min(wait or 0.25, 0.25)

    def _log(self, event: str, what: str) -> None:
        name = self._origin.name
        log.warning("Origin %s %s", name, what, extra={"event": event, "origin": name})
