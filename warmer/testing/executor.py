"""The sandbox's executor. It has no budgets or breakers, which would make tests depend on each other."""

import asyncio
import contextvars
import sys
import threading
from collections.abc import Callable
from functools import partial

from warmer import transactions
from warmer.config import BreakerSettings, OriginSettings
from warmer.loading.health import CacheHealth
from warmer.loading.jobs import CallResult, Job, Permit
from warmer.policy.budget import Priority
from warmer.store.apps import App
from warmer.store.clock import Clock
from warmer.testing.connections import close_connections

_NEVER_OPENS = BreakerSettings(failures=sys.maxsize, failure_rate=2.0)


class ImmediateExecutor:
    """Is every origin's queue too. Work gets a new thread, so that it sees nothing of its caller's.

    A sync read waits for that thread, so a reload is over when the read returns. An event loop cannot wait.
    """

    def __init__(self) -> None:
        self._threads: set[threading.Thread] = set()

    def queue(self, origin: OriginSettings, app: App) -> "ImmediateExecutor":
        return self

    def run(self, work: Callable[[], object]) -> None:
        waits = asyncio._get_running_loop() is None
        borrow = transactions.lend_test_connections()

        def run() -> None:
            try:
                with borrow():
                    work()
            finally:
                close_connections()
                self._threads.discard(thread)

        thread = threading.Thread(target=contextvars.Context().run, args=[run], daemon=True)
        self._threads.add(thread)
        thread.start()
        if waits:
            thread.join()

    def at_work(self) -> bool:
        return bool(self._threads)

    def wait(self) -> None:
        for thread in list(self._threads):
            thread.join()

    def close(self) -> None:
        pass

    def finish_begun(self) -> None:
        """Nothing that a sandbox stores is worth waiting for."""

    join = finish_begun

    def submit(self, job: Job) -> None:
        start = partial(job.run, Permit(job, slot=False))
        if job.needs_thread:
            self.run(start)
        else:
            start()

    def hurry(self, job: Job, priority: Priority, deadline: float) -> None:
        pass

    def withdraw(self, job: Job) -> None:
        pass

    def has_room(self) -> bool:
        return True

    def finish(self, permit: Permit, result: CallResult, error: str | None = None) -> bool:
        return True

    def throttle(self, seconds: float) -> None:
        pass

    def failing(self) -> bool:
        return False

    def health(self, cache: str, definition: bytes, shared: bool) -> CacheHealth:
        return CacheHealth(cache, cache, _NEVER_OPENS, Clock(), lambda: None)
