"""One process's store, threads and queues. After a fork, the child makes a new one."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

from warmer import threads
from warmer.config import CacheSettings, Schedule
from warmer.errors import RedisUnavailable
from warmer.loading.bound import BoundCache
from warmer.loading.catalog import declared_names
from warmer.loading.dispatcher import LoadDispatcher
from warmer.loading.jobs import Executor
from warmer.loading.pool import Pool
from warmer.origins import Origins
from warmer.store.store import Store

log = logging.getLogger("warmer")

HEARTBEAT = 1.0


class Runtime:
    """`connect` gives the parts that production uses. The sandbox passes in its own."""

    def __init__(
        self,
        schedule: Schedule,
        store: Store,
        executor: Executor | None = None,
        make_origins: Callable[[Schedule], Origins] = Origins,
    ) -> None:
        self.schedule = schedule
        self.store = store
        self.clock = store.clock
        self.fleet = store.fleet
        self.pool = Pool("load")
        self.executor = executor or LoadDispatcher(store, self.pool)
        self.greeted = threading.Event()  # the first heartbeat has been tried, and with it the clock set
        self.heartbeat_at = time.monotonic()  # when the latest was tried
        self.closed = False
        self._make_origins = make_origins
        self._origins: dict[tuple[object, ...], Origins] = {}
        self._bound: dict[int, BoundCache] = {}
        self._threads: list[threading.Thread] = []
        self._stopped = threading.Event()

    @classmethod
    def connect(cls, schedule: Schedule, role: str) -> Self:
        return cls(schedule, Store(schedule, role))

    def start(self) -> None:
        """Begin the heartbeat. Loads need it, to renew their leases."""
        self.repeat("heartbeat", HEARTBEAT, self._heartbeat)

    def repeat(self, name: str, interval: float, work: Callable[[], object]) -> None:
        """Do `work` now and then at intervals, on a thread of its own, until the runtime closes."""

        def loop() -> None:
            while not self._stopped.is_set():
                try:
                    work()
                except RedisUnavailable:
                    pass  # already logged, once, where it was noticed
                except Exception:
                    log.exception("The %s failed", name, extra={"event": "internal_error"})
                self._stopped.wait(interval)

        self._threads.append(threads.start(name, loop))

    def origins(self, schedule: Schedule) -> Origins:
        hooks = schedule.setup, schedule.around_load, schedule.imports
        return self._origins.get(hooks) or self._origins.setdefault(hooks, self._make_origins(schedule))

    def bind(self, cache: CacheSettings) -> BoundCache:
        """A cache of this runtime's own schedule."""
        # No lock: binding may import a module that itself reads a cache.
        return self._bound.get(id(cache)) or self._bound.setdefault(
            id(cache),
            BoundCache(cache, self.schedule, self.store, self.executor, self.origins(self.schedule)),
        )

    def close(self, finish_loads: bool = False) -> None:
        """With `finish_loads`, loads in progress first get until their timeouts to be stored."""
        if self._stopped.is_set():
            return
        self.closed = True
        self.executor.close()
        if finish_loads:
            self.executor.join()
        self._stopped.set()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(self.store.link.timeout * 3)
        self.store.close(leave_fleet=bool(self._threads))
        self.pool.close()
        for origins in list(self._origins.values()):
            origins.close()

    def _heartbeat(self) -> None:
        try:
            self.store.census.add(
                declared_names(self.schedule.namespace)
            )  # also those that are seldom called
            self.store.heartbeat(self.greeted.set)
        finally:
            self.heartbeat_at = time.monotonic()
            self.greeted.set()
        self._after_heartbeat()

    def _after_heartbeat(self) -> None:
        self.store.send_ledgers(only_if_due=True)
