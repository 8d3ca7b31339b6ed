"""The one runtime that a process's readers of one Redis and namespace share.

It holds their caches, and passes every change to all of them: this process's own at once, and other
processes' as the subscription hears of them.
"""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from warmer import threads
from warmer.config import CacheSettings, Schedule
from warmer.errors import RedisUnavailable
from warmer.loading.bound import BoundCache
from warmer.loading.jobs import Executor
from warmer.loading.pool import Pool
from warmer.loading.runtime import Runtime
from warmer.loading.signals import Signal
from warmer.origins import Origins
from warmer.policy import timing
from warmer.reader.cache_reader import CacheReader
from warmer.reader.dependents import Dependents
from warmer.reader.upkeep import Upkeep
from warmer.reader.watcher import Watcher
from warmer.store.changes import Change
from warmer.store.store import Store

log = logging.getLogger("warmer")

_TICK = 0.2


class ReaderRuntime(Runtime):
    """A `user` stands for one reader. A cache stays open while any of its users has it."""

    def __init__(
        self,
        schedule: Schedule,
        store: Store,
        executor: Executor | None = None,
        make_origins: Callable[[Schedule], Origins] = Origins,
    ) -> None:
        super().__init__(schedule, store, executor, make_origins)
        self.errands = Pool("errand", most=16)  # blocking calls, on behalf of event loops
        self.users: set[object] = set()
        self._watcher = Watcher(self.pool)
        self._dependents = Dependents()
        self._open: dict[str, tuple[Upkeep, ...]] = {}
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._subscribed = self._threadless = self._follows = False
        self._alive_until = 0.0
        self._epoch: bytes | None = None
        self._tried = threading.Event()
        self._ready_by = 0.0

    @property
    def usable(self) -> bool:
        """One that has no threads serves only until its process may have them."""
        return (
            not self.closed and self._pid == os.getpid() and not (self._threadless and threads.may_linger())
        )

    def start(self) -> None:
        self._threadless = not threads.may_linger()
        if self._threadless:
            with contextlib.suppress(RedisUnavailable):
                self.fleet.beat(leaving=True)  # for the clock
            return
        self._ready_by = time.monotonic() + 2 * self.store.link.timeout
        self._tried = self.store.subscribe(self)
        super().start()
        self.repeat("upkeep", _TICK, self._tick)

    def open(self, user: object, schedule: Schedule, settings: CacheSettings, type: Any) -> CacheReader:
        """Readers whose schedules agree on a cache share it, with its local copies and its flights."""
        # The first calls travel at once: for the feeds, the app's record, the clock and the subscription.
        feeds_known = self._ask_for_feeds(schedule)
        # Outside the lock: binding may import a module that itself reads a cache.
        bound = BoundCache(settings, schedule, self.store, self.executor, self.origins(schedule))
        self._wait_ready()
        feeds_known.wait(3 * self.store.link.timeout)
        new = CacheReader(bound, type, self.store, self._watcher, self.errands, self.apply, self._dependents)
        with self._lock:
            others = self._open.get(settings.name, ())
            upkeep = next((each for each in others if _alike(each.cache, new)), None)
            if upkeep is None:
                upkeep = Upkeep(new, self.fleet)
                self._open[settings.name] = (*others, upkeep)
                if self._subscribed:
                    new.local.subscription_changed(True)
                    new.local.alive_until = self._alive_until
            upkeep.users.add(user)
        if self.closed or self._threadless:  # then each read asks again which runtime to use
            upkeep.cache.close()
        return upkeep.cache

    def release(self, user: object) -> None:
        """Close the caches that only this user has."""
        with self._lock:
            for upkeep in self.upkeeps():
                upkeep.users.discard(user)
            unused = [upkeep for upkeep in self.upkeeps() if not upkeep.users]
            self._open = {
                name: used for name, each in self._open.items() if (used := tuple(u for u in each if u.users))
            }
        self._close_caches(unused)

    def upkeeps(self) -> list[Upkeep]:
        return [upkeep for each in list(self._open.values()) for upkeep in each]

    def invalidate(self, change: Change) -> bool:
        # Locally last: until Redis has it, another thread could fetch the old value again.
        try:
            return self.store.invalidate(change)
        finally:
            self.apply(change)

    def invalidate_soon(self, change: Change) -> None:
        """For an event loop that cannot await it. This process sees it at once all the same."""
        self.store.queue_invalidation(change)
        self.apply(change)
        self.errands.run(self.store.invalidations.replay)

    def set(self, cache: CacheReader, text: str, value: Any) -> bool:
        bound = cache.bound
        bound.prepare_values()
        entry = bound.entry(text, value, self.clock.now(), timing.margin(bound.settings))
        item = cache.item(text, entry)
        try:
            stored = bound.entries.set(text, entry)
        finally:
            self.apply(Change("dropped", cache.name, [text]))
        bound.ledger.sized([text], [len(entry.payload)])
        if not stored:
            cache.keep(item, time.monotonic())
        return stored

    def apply(self, change: Change) -> None:
        for upkeep in self._open.get(change.cache, ()) if change.cache else self.upkeeps():
            upkeep.cache.apply(change)
        self._dependents.apply(change)

    def changed_here(self, change: Change) -> None:
        self._dependents.apply(change)

    def subscribed(self, missed_nothing: bool) -> None:
        self._subscription_changed(True, missed_nothing)
        # A load that began without Redis has no lease, so only a message could have fenced it.
        for upkeep in () if missed_nothing else self.upkeeps():
            upkeep.cache.flights.detach(upkeep.cache.flights.texts())

    def alive_until(self, instant: float) -> None:
        with self._lock:
            self._alive_until = instant
            for upkeep in self.upkeeps():
                upkeep.cache.local.alive_until = instant

    def unsubscribed(self) -> None:
        self._subscription_changed(False, False)

    def stop_reads(self) -> None:
        """Send every handle to another runtime. It takes no lock and touches no socket, as after a fork."""
        self.closed = True
        for upkeep in self.upkeeps():
            upkeep.cache.close()

    def close(self, finish_loads: bool = False) -> None:
        self.stop_reads()
        self._close_caches(self.upkeeps())
        super().close(finish_loads)
        self.errands.close()
        if lost := sum(map(len, list(self.store.invalidations.queued.values()))):
            log.warning(
                "Closing with %d invalidations that Redis never took",
                lost,
                extra={"event": "invalidations_lost"},
            )

    def _wait_ready(self) -> None:
        """Give the subscription and the clock a moment, so that the first values can be kept locally."""
        threads.wait(self._tried, max(0.0, self._ready_by - time.monotonic()))
        if self._subscribed:
            threads.wait(self.greeted, max(0.0, self._ready_by - time.monotonic()))

    def _ask_for_feeds(self, schedule: Schedule) -> Signal:
        known = Signal()

        def ask() -> None:
            try:
                with contextlib.suppress(RedisUnavailable):
                    self.store.feeds.refresh()
            finally:
                known.set()

        if self._follows or not any(origin.follow for origin in schedule.origins.values()):
            known.set()
        else:
            self._follows = True
            ask() if self._threadless else self.pool.run(ask)
        return known

    def _close_caches(self, upkeeps: list[Upkeep]) -> None:
        for upkeep in upkeeps:
            upkeep.cache.close()
            upkeep.cache.bound.origins.forget(upkeep.cache.settings)
            upkeep.collect()
            upkeep.report()

    def _subscription_changed(self, subscribed: bool, missed_nothing: bool) -> None:
        with self._lock:
            self._subscribed = subscribed
            for upkeep in self.upkeeps():
                upkeep.cache.local.subscription_changed(subscribed, missed_nothing)

    def _after_heartbeat(self) -> None:
        if self._follows:
            self.store.feeds.refresh()

    def _tick(self) -> None:
        self.store.invalidations.replay()
        before, self._epoch = self._epoch, self.fleet.epoch
        for upkeep in self.upkeeps():
            with contextlib.suppress(RedisUnavailable):
                if before and before != self._epoch:
                    upkeep.redis_emptied()
                upkeep.tick()
        self.store.send_ledgers(only_if_due=True)  # here, as a reader's may be long, and leases cannot wait


def _alike(one: CacheReader, other: CacheReader) -> bool:
    ours, theirs = (
        (each.settings, each.type, each.bound.origins, each.bound.app, each.bound.shards.link.timeout)
        for each in (one, other)
    )
    return ours == theirs
