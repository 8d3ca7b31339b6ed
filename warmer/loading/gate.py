"""The queue in front of an origin.

Work waits here, not on threads. One dispatcher asks the budget on behalf of all of it, starts what is
granted, and holds each call to the origin's timeout. A call that overruns is given up, but keeps its
slot until it returns, because the origin is still working on it.
"""

import contextlib
import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from functools import partial

from warmer.config import OriginSettings
from warmer.errors import Unavailable
from warmer.loading.pacer import Pacer
from warmer.loading.pool import Pool
from warmer.policy.budget import Priority

log = logging.getLogger("warmer")

MOST_WAITING = 10_000
_TIMEOUT_GRACE = 0.05  # lets an adapter report its own, more telling, timeout
_SUSPECTS = 2000


class Job:
    priority: Priority
    deadline: float  # to start by, on the monotonic clock

    def prepare(self) -> None:
        """Do slow set-up now, so that a granted call starts at once and the pace holds."""

    def run(self, permit: "Permit") -> None:
        raise NotImplementedError

    def refuse(self, error: Unavailable) -> None:
        raise NotImplementedError

    def overran(self) -> None:
        """The call is past its timeout. Whatever it returns is discarded."""


class Permit:
    """The right to one call. Hand it back with `Gate.finish`."""

    def __init__(self, job: Job, slot: bool) -> None:
        self.job = job
        self.slot = slot
        self.overruns_at = math.inf
        self.reported = False


class Gate:
    def __init__(self, origin: OriginSettings, pacer: Pacer, pool: Pool) -> None:
        self.origin = origin
        self.pacer = pacer
        self._pool = pool
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._queues: list[OrderedDict[Job, None]] = [OrderedDict() for _ in Priority]
        self._unprepared: list[Job] = []
        self._running: set[Permit] = set()
        self._results: list[str] = []
        self._error: str | None = None
        self._suspects: OrderedDict[tuple[str, str], float] = OrderedDict()  # with their first failures
        self._worked_at = 0.0
        self._urgent = False  # something happened that the budget should hear of now
        self._ask_at = self._asked_at = self._swept_at = 0.0
        self._served_at = [0.0] * len(Priority)
        self._started = self._closed = False

    def submit(self, job: Job) -> None:
        refusal = self.pacer.refusal()
        with self._lock:
            queue = self._queues[job.priority]
            # What cannot start before its deadline is better refused now.
            room = max(self.origin.concurrency, self.origin.rate * (job.deadline - time.monotonic()))
            if not refusal and (self._closed or len(queue) >= min(room, MOST_WAITING)):
                refusal = self._no_budget()
            if not refusal:
                self._unprepared.append(job)
                self._enqueue(job)
        if refusal:
            job.refuse(refusal)

    def hurry(self, job: Job, priority: Priority, deadline: float) -> None:
        """Somebody now waits for this job."""
        with self._lock:
            job.deadline = max(job.deadline, deadline)
            if priority < job.priority:
                waiting = self._queues[job.priority].pop(job, False) is None
                job.priority = priority
                if waiting:
                    self._enqueue(job)

    def withdraw(self, job: Job) -> None:
        with self._lock:
            self._queues[job.priority].pop(job, None)

    def begin(self, permit: Permit) -> None:
        """Start the origin's timeout."""
        permit.overruns_at = time.monotonic() + self.origin.timeout + _TIMEOUT_GRACE

    def finish(self, permit: Permit, result: str, error: str | None = None) -> bool:
        """Hand back the slot, with a result for the breaker. False if the call was already given up."""
        with self._lock:
            self._running.discard(permit)
            return self._report(permit, result, error)

    def is_news(self, cache: str, texts: Iterable[str]) -> bool:
        """Whether the failure of these keys may be the origin's. One bad key must not open the breaker.

        A key's first failure counts. So does a failed probe, unless the key failed while others loaded.
        """
        now, probing = time.monotonic(), self.pacer.tripped()
        with self._lock:
            firsts = [self._suspects.setdefault((cache, text), now) for text in texts]
            while len(self._suspects) > _SUSPECTS:
                self._suspects.popitem(last=False)
        return any(first == now or (probing and first > self._worked_at) for first in firsts)

    def acquit(self, cache: str, texts: Iterable[str]) -> None:
        if not self.pacer.tripped():
            self._worked_at = time.monotonic()
        if self._suspects:
            with self._lock:
                for text in texts:
                    self._suspects.pop((cache, text), None)

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _enqueue(self, job: Job) -> None:
        queue = self._queues[job.priority]
        if not queue:
            self._urgent, self._served_at[job.priority] = True, time.monotonic()
            self._wake.set()
        queue[job] = None
        if not self._started:
            self._started = True
            threading.Thread(target=self._dispatch, name="warmer-gate", daemon=True).start()

    def _report(self, permit: Permit, result: str, error: str | None) -> bool:
        first, permit.reported = not permit.reported, True
        if first:
            self._results.append(result)
            self._error = error or self._error
        self._urgent = True
        self._wake.set()
        return first

    def _no_budget(self) -> Unavailable:
        wait = sum(map(len, self._queues)) / self.origin.rate
        return Unavailable(f"origin {self.origin.name!r} has no budget to spare", "budget", wait)

    def _dispatch(self) -> None:
        while not self._closed:
            self._wake.clear()
            try:
                self._step()
            except Exception:
                log.exception("The dispatcher failed", extra={"event": "internal_error"})
                time.sleep(0.1)
            if not self._urgent:
                waiting = any(self._queues)
                pause = min(self._ask_at - time.monotonic(), 0.05) if waiting else 0.05
                self._wake.wait(pause if waiting or self._running else None)
        self._refuse_where(math.inf, self._no_budget())
        with self._lock:
            holding = sum(permit.slot for permit in self._running)
        if self._urgent:
            self.pacer.exchange(
                [0] * len(Priority), holding, self._results, self._error, [0.0] * len(Priority)
            )

    def _step(self) -> None:
        now = time.monotonic()
        if now >= self._swept_at + 0.04:
            self._swept_at = now
            self._give_up_overruns(now)
            self._refuse_where(now, self._no_budget())
        while self._unprepared:
            with contextlib.suppress(Exception):  # the job meets the error again when it runs
                self._unprepared.pop().prepare()
        with self._lock:
            wanted = [min(len(queue), self.origin.concurrency + 1) for queue in self._queues]
            renew = self._running and now >= self._asked_at + 1.0
            if not (self._urgent or renew or (any(wanted) and now >= self._ask_at)):
                return
            holding = sum(permit.slot for permit in self._running)
            results, error = self._results, self._error
            self._results, self._error, self._urgent = [], None, False
        waited = [max(0.0, now - at) for at in self._served_at]
        granted, wait = self.pacer.exchange(wanted, holding, results, error, waited)
        self._asked_at = now = time.monotonic()
        self._ask_at = now + wait
        for priority, calls in enumerate(granted):
            for _ in range(calls):
                self._served_at[priority] = now
                self._start(Priority(priority))
        if refusal := self.pacer.refusal():
            self._refuse_where(math.inf, refusal)

    def _start(self, priority: Priority) -> None:
        with self._lock:
            if not self._queues[priority]:
                self._results.append("unused")
                self._urgent = True
                return
            job, _ = self._queues[priority].popitem(last=False)
            permit = Permit(job, slot=priority is not Priority.NESTED)
            self._running.add(permit)
        self._pool.run(partial(job.run, permit))

    def _give_up_overruns(self, now: float) -> None:
        with self._lock:
            late = [permit for permit in self._running if now > permit.overruns_at and not permit.reported]
            for permit in late:
                self._report(permit, "failed", f"no answer within {self.origin.timeout:g}s")
        for permit in late:
            self._pool.run(permit.job.overran)

    def _refuse_where(self, deadline: float, error: Unavailable) -> None:
        with self._lock:
            jobs = [job for queue in self._queues for job in queue if job.deadline <= deadline]
            for job in jobs:
                del self._queues[job.priority][job]
        for job in jobs:
            job.refuse(error)
