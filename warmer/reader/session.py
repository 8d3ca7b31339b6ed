"""A reader's life in one process: its runtime, its subscription, and the writes that pass through both."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from warmer.config import CacheSettings, EventSettings, Schedule
from warmer.errors import RedisUnavailable
from warmer.loading.pool import Pool
from warmer.loading.runtime import Runtime
from warmer.policy import timing
from warmer.reader.local import LocalCache
from warmer.reader.tiers import Tiers
from warmer.reader.upkeep import Upkeep
from warmer.store.changes import Change, Subscription
from warmer.store.index import trigger

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from warmer.store.connection.async_link import AsyncLink

log = logging.getLogger("warmer")

_TICK = 0.2


class Session:
    rehearsal = False

    def __init__(self, schedule: Schedule) -> None:
        self.runtime = runtime = self._make_runtime(schedule)
        self.errands = Pool("warmer-errand", most=16)  # blocking calls, on behalf of event loops
        self.upkeeps: list[Upkeep] = []
        self._by_name: dict[str, list[Tiers]] = {}
        self._lock = threading.Lock()
        self._subscription = Subscription(runtime.link, runtime.layout, runtime.clock, runtime.me, self)
        self._subscribed = False
        self._epoch: bytes | None = None
        self._async_links: dict[AbstractEventLoop, AsyncLink] = {}
        self._ready_by = 0.0

    def start(self) -> None:
        self._ready_by = time.monotonic() + 2 * self.runtime.link.timeout
        self._subscription.start()
        self.runtime.start()
        self.runtime.repeat("upkeep", _TICK, self._tick)

    def wait_ready(self) -> None:
        """Give the subscription and the clock a moment, so that the first values can be kept locally."""
        self._subscription.tried.wait(max(0.0, self._ready_by - time.monotonic()))
        if self._subscribed:
            self.runtime.greeted.wait(max(0.0, self._ready_by - time.monotonic()))

    def open(self, cache: CacheSettings, local: LocalCache, type: Any) -> Tiers:
        tiers = Tiers(self.runtime, self.runtime.bind(cache), local, type, rehearsal=self.rehearsal)
        with self._lock:
            for other in self._by_name.get(cache.name, ()):
                if other.local is local:
                    return other
            if self._subscribed:
                local.subscription_changed(True)
            self._by_name = {**self._by_name, cache.name: [*self._by_name.get(cache.name, ()), tiers]}
            self.upkeeps = [*self.upkeeps, Upkeep(self.runtime, tiers)]
        return tiers

    def async_link(self, loop: "AbstractEventLoop") -> "AsyncLink":
        if (link := self._async_links.get(loop)) is None:
            from warmer.store.connection.async_link import AsyncLink

            for old in [old for old in list(self._async_links) if old.is_closed()]:
                self.close_async_link(old)
            link = self._async_links[loop] = AsyncLink(self.runtime.link)
        return link

    def close_async_link(self, loop: "AbstractEventLoop") -> None:
        if link := self._async_links.pop(loop, None):
            link.close()

    def invalidate(self, cache: str, texts: list[str], soft: bool) -> bool:
        change = Change("softened" if soft else "dropped", cache, texts)
        return self._write(change, lambda: self.runtime.invalidations.keys(cache, texts, soft))

    def clear(self, cache: str) -> bool:
        return self._write(Change("cleared", cache, []), lambda: self.runtime.invalidations.clear(cache))

    def invalidate_tags(self, tags: list[str]) -> bool:
        return self._write(Change("tagged", "", tags), lambda: self.runtime.invalidations.tags(tags))

    def set(self, tiers: Tiers, text: str, value: Any) -> bool:
        cache = tiers.cache
        cache.prepare_values()
        entry = cache.entry(text, value, self.runtime.clock.now(), timing.margin(cache.settings))
        item = tiers.item(text, entry)
        change = Change("dropped", cache.name, [text])
        stored = self._write(
            change, lambda: self.runtime.invalidations.set(cache.name, text, entry, tiers.clock)
        )
        if not stored or self.rehearsal:
            tiers.keep(item, tiers.local.ticket)
        return stored

    def trigger(self, event: EventSettings) -> bool:
        return trigger(self.runtime.link, self.runtime.layout, event, self.runtime.clock.now())

    def apply(self, change: Change) -> None:
        by_name = self._by_name
        for group in [by_name.get(change.cache, [])] if change.cache else by_name.values():
            for tiers in group:
                tiers.apply(change)

    def subscribed(self, missed_nothing: bool) -> None:
        self._subscription_changed(True, missed_nothing)
        # A load that began without Redis has no lease, so only a message could have fenced it.
        for upkeep in () if missed_nothing else self.upkeeps:
            upkeep.tiers.flights.detach(upkeep.tiers.flights.texts())

    def unsubscribed(self) -> None:
        self._subscription_changed(False, False)

    def close(self) -> None:
        with contextlib.suppress(RedisUnavailable):
            self.runtime.invalidations.replay()
            for upkeep in self.upkeeps:
                upkeep.collect()
                upkeep.report()
        if lost := sum(map(len, list(self.runtime.invalidations.queued.values()))):
            log.warning(
                "Closing with %d invalidations that Redis never took",
                lost,
                extra={"event": "invalidations_lost"},
            )
        with self._lock:
            # The local caches pass to the next session, and must not hear from this one's threads.
            self.upkeeps, self._by_name = [], {}
        for loop in list(self._async_links):
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.close_async_link, loop)
        self._subscription.close()
        self.runtime.close()
        self.errands.close()

    def _make_runtime(self, schedule: Schedule) -> Runtime:
        return Runtime(schedule, "reader")

    def _write(self, change: Change, send: Callable[[], bool]) -> bool:
        # Locally last: until Redis has it, another thread could fetch the old value again.
        try:
            return send()
        finally:
            self.apply(change)

    def _subscription_changed(self, subscribed: bool, missed_nothing: bool) -> None:
        with self._lock:
            self._subscribed = subscribed
            for upkeep in self.upkeeps:
                upkeep.tiers.local.subscription_changed(subscribed, missed_nothing)

    def _tick(self) -> None:
        self.runtime.invalidations.replay()
        before, self._epoch = self._epoch, self.runtime.fleet.epoch
        for upkeep in self.upkeeps:
            with contextlib.suppress(RedisUnavailable):
                if before and before != self._epoch:
                    upkeep.redis_emptied()
                upkeep.tick()
