"""A worker's part: do what a nudge points at."""

import threading
from typing import Any

from warmer.config import Schedule
from warmer.loading.runtime import HEARTBEAT, Runtime
from warmer.store.fleet import TASK_SLOT_LIFE
from warmer.warming.agenda import Agenda
from warmer.warming.dispatcher import Nudge
from warmer.warming.drain import Drain
from warmer.warming.index_jobs import Round


class Warmer:
    """One for each worker process. `run` may be called from many threads."""

    def __init__(self, schedule: Schedule) -> None:
        self._runtime = Runtime.connect(schedule, "worker")
        self._agendas: dict[str, Agenda] = {}
        self._lock = threading.Lock()
        self._task_slots: set[Nudge] = set()
        self._started = False

    def start(self) -> None:
        with self._lock:
            if not self._started:
                self._started = True
                self._runtime.start()
                self._runtime.repeat("slots", HEARTBEAT, self._renew_task_slots)

    def run(self, nudge: Nudge) -> dict[str, Any]:
        self.start()
        runtime = self._runtime
        runtime.greeted.wait(runtime.store.link.timeout)
        if nudge.cache not in runtime.schedule.caches:
            return {"cache": nudge.cache, "error": "this worker's schedule has no such cache"}
        with self._lock:
            if nudge in self._task_slots:
                return {"cache": nudge.cache, "skipped": "already running"}
            self._task_slots.add(nudge)
        freed = False

        def free(rest: float = 0.0) -> None:
            nonlocal freed
            if not freed:
                freed = True
                with self._lock:
                    self._task_slots.discard(nudge)
                runtime.fleet.free_task_slot(nudge.name, rest)

        try:
            runtime.fleet.take_task_slot(nudge.name, renew=True)
            cache = runtime.bind(runtime.schedule.caches[nudge.cache])
            if nudge.job == "refresh":
                return Drain(runtime, cache).run(free)
            if nudge.cache not in self._agendas:
                self._agendas[nudge.cache] = Agenda(runtime.schedule, cache)
            report = Round(runtime, cache, self._agendas[nudge.cache]).run(nudge.slot)
            if len(report) == 1:
                free(
                    rest=1.0
                )  # beat has another schedule, as in a rolling deploy, and would ask again at once
            return report
        finally:
            free()

    def close(self) -> None:
        self._runtime.close()

    def _renew_task_slots(self) -> None:
        with self._lock:
            slots = list(self._task_slots)
        for nudge in slots:
            self._runtime.fleet.free_task_slot(nudge.name, after=TASK_SLOT_LIFE)
