"""A cache's breaker in this process, in step with the fleet's."""

import logging
import threading
from collections.abc import Callable, Sequence

from warmer.config import BreakerSettings
from warmer.errors import Unavailable
from warmer.policy.cache_breaker import CacheBreaker, Reach
from warmer.policy.failures import Failure
from warmer.store.budget import Tripped
from warmer.store.clock import Clock

log = logging.getLogger("warmer")


def breaker_name(cache: str, definition: bytes) -> str:
    """With the definition, so that a deploy that mends a query does not inherit the open breaker."""
    return f"{cache} {definition.hex()}"


class BreakerOpen(Unavailable):
    """`failure` is the kind that opened it, so that a read gives what it gave for that."""

    failure = Failure.OUTAGE


class CacheHealth:
    """`changed` is called when there is news for the fleet."""

    def __init__(
        self, cache: str, name: str, settings: BreakerSettings, clock: Clock, changed: Callable[[], None]
    ) -> None:
        self.name = name
        self.cache = cache
        self._probes = settings.probes
        self._clock = clock
        self._changed = changed
        self._breaker = CacheBreaker(settings)
        self._lock = threading.Lock()
        self._error, self._outage = "", True
        self.tried_by_callers = False
        self._closing_untold = False

    @property
    def awaits_caller(self) -> bool:
        """Whether a trial is open that only a function's caller can make."""
        return self._breaker.on_trial and self.tried_by_callers

    @property
    def failing(self) -> bool:
        return self._breaker.failing and self._outage

    @property
    def tripped(self) -> bool:
        """Open or half open."""
        return bool(self._breaker.open_until)

    def refusal(self, running: int = 0) -> Unavailable | None:
        """Why the cache is not to load now, beside `running` calls of its own."""
        wait = self._breaker.open_until - self._clock.now()
        if wait <= 0 and not (self.tripped and running >= self._probes):
            return None
        refusal = BreakerOpen(
            f"the breaker of cache {self.cache!r} is open", "breaker", max(wait, 0.0) or 1.0
        )
        refusal.failure = Failure.OUTAGE if self._outage else Failure.ERROR
        return refusal

    def succeeded(self, texts: Sequence[str]) -> None:
        self._change(lambda now: self._breaker.succeeded(texts, now))

    def failed(self, texts: Sequence[str], reach: Reach, had_value: bool, error: str) -> bool:
        """Returns whether this failure starts a trial."""
        self._error, self._outage = error, reach is Reach.OUTAGE
        return bool(self._change(lambda now: self._breaker.failed(texts, reach, had_value, now)))

    def witnesses(self, others: Sequence[str]) -> list[str]:
        with self._lock:
            return self._breaker.witnesses(others)

    def end_trial(self, guilty: bool) -> None:
        """Unless a load has ended it meanwhile."""
        self._change(lambda now: self._breaker.end_trial(guilty, now))

    def reset(self) -> None:
        with self._lock:
            self._breaker.reset()

    def news(self) -> Tripped | None:
        """What to tell the fleet. An open breaker is told each time, so that a flush cannot close it."""
        with self._lock:
            untold, self._closing_untold = self._closing_untold, False
            if self._breaker.open_until > self._clock.now():
                return Tripped(self._breaker.open_until, self._error, self._outage)
        return Tripped(0.0, "", False) if untold else None

    def learn(self, tripped: Tripped | None) -> None:
        """Take the fleet's word, unless this process has newer news."""
        breaker = self._breaker
        with self._lock:
            if tripped and tripped.open_until > breaker.open_until and not self._closing_untold:
                breaker.open_until, self._error, self._outage = tripped
                breaker.dismiss()
            elif not tripped and breaker.open_until <= self._clock.now():
                breaker.open_until = 0.0

    def _change(self, change: Callable[[float], object]) -> object:
        with self._lock:
            before = self._breaker.open_until
            result = change(self._clock.now())
            after = self._breaker.open_until
            self._closing_untold |= bool(before and not after)
        if after != before:
            self._changed()
        if bool(after) != bool(before):
            event = "breaker_opened" if after else "breaker_closed"
            what = "keeps failing; its breaker is open" if after else "is well again"
            log.warning("Cache %s %s", self.cache, what, extra={"event": event, "cache": self.cache})
        return result
