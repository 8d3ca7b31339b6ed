"""A worker's part: do what a nudge points at, and find its own work while beat cannot point at it."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from warmer.config import Schedule
from warmer.errors import RedisUnavailable
from warmer.follow.follower import Follower
from warmer.loading.runtime import HEARTBEAT, Runtime
from warmer.policy.following import followed_origins
from warmer.store.fleet import TASK_SLOT_LIFE
from warmer.warming.agenda import Agenda
from warmer.warming.drain import TURN, Drain
from warmer.warming.index_jobs import Round
from warmer.warming.lookout import HANDOVER, Lookout, Nudge
from warmer.warming.polling import Poller, polls_of
from warmer.warming.prompter import Prompter

log = logging.getLogger("warmer")

_MOST_OWN_TASKS = 32


class Warmer:
    """One for each worker process. `run` may be called from many threads."""

    def __init__(self, schedule: Schedule) -> None:
        self._runtime = Runtime.connect(schedule, "worker")
        self._poller = Poller(self._runtime, polls_of(self._runtime.store, schedule))
        self._lookout: Lookout | None = None
        self._agendas: dict[str, Agenda] = {}
        self._lock = threading.Condition()
        self._task_slots: dict[Nudge, str] = {}
        self._own_tasks = 0
        self._looking_out = False
        self._look_out_until = 0.0
        self._attended = threading.Event()
        self._started = self._closing = False
        prompter = Prompter(self._runtime, self._start_own)
        self._followers = [
            Follower(self._runtime, each, prompter.marked) for each in followed_origins(schedule)
        ]

    def heartbeat_at(self) -> float | None:
        """When it last tried one, by the monotonic clock. None once it is closing."""
        return None if self._closing else self._runtime.heartbeat_at

    def start(self) -> None:
        with self._lock:
            if not self._started:
                self._started = True
                if self._followers:
                    Follower.prepare()
                self._runtime.start()
                self._runtime.repeat("slots", HEARTBEAT, self._renew_task_slots)
                self._runtime.repeat("schedule", HEARTBEAT, self._attend)
                self._poller.start()
                for follower in self._followers:
                    follower.start()

    def run(self, nudge: Nudge) -> dict[str, Any]:
        self.start()
        runtime = self._runtime
        runtime.greeted.wait(runtime.store.link.timeout)
        self._attended.wait(runtime.store.link.timeout)
        if nudge.cache not in runtime.schedule.caches:
            runtime.fleet.free_task_slot(nudge.name)  # the next one may reach a worker that has it
            return {"cache": nudge.cache, "skipped": "this worker's schedule has no such cache"}
        return self._run(nudge, nudge.name)

    def close(self) -> None:
        for follower in self._followers:
            follower.close()
        with self._lock:
            self._closing = True
            # As Celery waits for its tasks. Keys that stay claimed would be late by seconds.
            self._lock.wait_for(lambda: not self._own_tasks, TURN + 1)
        self._runtime.close()

    def _run(self, nudge: Nudge, task_slot: str) -> dict[str, Any]:
        runtime = self._runtime
        with self._lock:
            running = self._task_slots.get(nudge)
            self._task_slots.setdefault(nudge, task_slot)
        if running:
            if running != task_slot:  # beat and this worker both asked; nobody else would free it
                runtime.fleet.free_task_slot(task_slot)
            return {"cache": nudge.cache, "skipped": "already running"}
        freed = False

        def free(rest: float = 0.0) -> None:
            nonlocal freed
            if not freed:
                freed = True
                with self._lock:
                    del self._task_slots[nudge]
                runtime.fleet.free_task_slot(task_slot, rest)

        try:
            runtime.fleet.take_task_slot(task_slot, renew=True)
            cache = runtime.bind(runtime.schedule.caches[nudge.cache])
            if nudge.job == "refresh":
                return Drain(runtime, cache).run(free)
            if nudge.cache not in self._agendas:
                self._agendas[nudge.cache] = Agenda(runtime.schedule, cache)
            self._poller.await_first_results(nudge.cache)
            report = Round(runtime, cache, self._agendas[nudge.cache]).run(nudge.slot)
            if len(report) == 1:
                free(rest=1.0)  # beat may have another schedule, and would ask again at once
            return report
        finally:
            free()

    def _renew_task_slots(self) -> None:
        with self._lock:
            slots = list(self._task_slots.values())
        for slot in slots:
            self._runtime.fleet.free_task_slot(slot, after=TASK_SLOT_LIFE)

    def _attend(self) -> None:
        """Look out while a nudge may go to a worker of another version, or no beat knows this one."""
        try:
            lookout = self._lookout = self._lookout or Lookout(self._runtime, is_beat=False)
            beats = self._runtime.fleet.alive["beat"]
            standing = lookout.attend()
        finally:
            self._attended.set()
        with self._lock:
            if standing.mixed or (beats and not standing.has_beat):
                self._look_out_until = time.monotonic() + HEARTBEAT + HANDOVER
                if not self._looking_out:
                    self._looking_out = True
                    self._runtime.pool.run(partial(self._look_out, lookout))

    def _look_out(self, lookout: Lookout) -> None:
        runtime = self._runtime
        log.info(
            "Beat does not report this schedule alone, so this worker finds its own work",
            extra={"event": "deploy"},
        )
        try:
            runtime.greeted.wait(runtime.store.link.timeout)
            while not self._closing and time.monotonic() < self._look_out_until:
                self._start_own(lookout.look())
                time.sleep(lookout.rest())
        finally:
            with self._lock:
                self._looking_out = False

    def _start_own(self, nudges: list[Nudge]) -> None:
        for nudge, slot in self._takeable(nudges):
            self._runtime.pool.run(partial(self._run_own, nudge, slot))

    def _takeable(self, nudges: list[Nudge]) -> Iterator[tuple[Nudge, str]]:
        runtime = self._runtime
        for nudge in nudges:
            if self._closing or self._own_tasks >= _MOST_OWN_TASKS or nudge in self._task_slots:
                continue
            slot = f"{nudge.name}:{runtime.bind(runtime.schedule.caches[nudge.cache]).index.revision}"
            if runtime.fleet.take_task_slot(slot) is not False:
                with self._lock:
                    self._own_tasks += 1
                yield nudge, slot

    def _run_own(self, nudge: Nudge, task_slot: str) -> None:
        try:
            with contextlib.suppress(RedisUnavailable):
                self._run(nudge, task_slot)
        finally:
            with self._lock:
                self._own_tasks -= 1
                self._lock.notify_all()
