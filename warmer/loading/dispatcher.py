"""The one thread that asks for budget on behalf of all of a process's queues. It runs no user code."""

import logging
import math
import threading
import time
from collections.abc import Callable

from warmer.config import OriginSettings
from warmer.loading.budget_client import BudgetClient
from warmer.loading.jobs import Permit
from warmer.loading.origin_queue import OriginQueue
from warmer.loading.pool import Pool
from warmer.store.apps import App
from warmer.store.store import Store

log = logging.getLogger("warmer")

_TO_STORE = 1.0  # for which `join` waits beyond a call's timeout


class LoadDispatcher:
    """The executor of production. Its thread runs only while some queue has work."""

    def __init__(self, store: Store, pool: Pool) -> None:
        self._store = store
        self._pool = pool
        self._queues: dict[tuple[object, ...], OriginQueue] = {}
        self._busy: set[OriginQueue] = set()
        self._at_work: dict[object, Permit] = {}
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._dispatching = self._closed = False
        store.fleet.on_decision = self._heed

    def queue(self, origin: OriginSettings, app: App) -> OriginQueue:
        terms = app, origin.name, origin.rate, origin.concurrency, origin.breaker, origin.windows
        with self._lock:
            if (queue := self._queues.get(terms)) is None:
                # Two schedules may give one origin different terms, and each then holds its own slots.
                budget = self._store.budget(origin, app, holder=f":{len(self._queues)}")
                client = BudgetClient(origin, budget, self._store.clock, self._store.fleet)
                queue = OriginQueue(
                    origin, client, self._store.clock, self._store.link.distance, self._wake, self._start
                )
                self._queues[terms] = queue
        if self._closed:
            queue.close()
        return queue

    def run(self, work: Callable[[], object]) -> None:
        self._pool.run(work)

    def close(self) -> None:
        self._closed = True
        for queue in list(self._queues.values()):
            queue.close()

    def at_work(self) -> bool:
        return bool(self._at_work)

    def finish_begun(self) -> None:
        for run, permit in list(self._at_work.items()):
            while run in self._at_work and time.monotonic() < permit.overruns_at + _TO_STORE:
                time.sleep(0.005)

    def join(self) -> None:
        self.finish_begun()
        for queue in list(self._busy):
            queue.give_up_slots()
        told_by = time.monotonic() + 3 * self._store.link.timeout
        while self._dispatching and time.monotonic() < told_by:
            time.sleep(0.002)

    def _heed(self) -> None:
        for queue in list(self._queues.values()):
            queue.heed_closing()

    def _start(self, work: Callable[[], object], permit: Permit) -> None:
        def run() -> None:
            try:
                work()
            finally:
                self._at_work.pop(run, None)

        if permit.job.finishes_at_exit:
            self._at_work[run] = permit
        self._pool.run(run)

    def _wake(self, queue: OriginQueue) -> None:
        with self._lock:
            self._busy.add(queue)
            start, self._dispatching = not self._dispatching, True
        self._woken.set()
        if start:
            self._pool.run(self._dispatch)

    def _dispatch(self) -> None:
        while True:
            self._woken.clear()
            with self._lock:
                steps = {queue: at for queue in self._busy if (at := queue.next_step()) < math.inf}
                self._busy = set(steps)
                if not steps:
                    self._dispatching = False
                    return
            now = time.monotonic()
            if due := [queue for queue, at in steps.items() if at <= now]:
                try:
                    self._step(due, now)
                except Exception:
                    log.exception("The dispatcher failed", extra={"event": "internal_error"})
                    time.sleep(0.1)
            else:
                self._woken.wait(min(steps.values()) - now)

    def _step(self, queues: list[OriginQueue], now: float) -> None:
        asking = {queue: command for queue in queues if (command := queue.ask(now))}
        for queue, reply in zip(asking, self._store.link.run(list(asking.values())), strict=True):
            queue.answer(reply)
