"""The queue in front of an origin.

Work waits here, not on threads. The dispatcher asks the budget on behalf of all of it, and starts what is
granted. A background call that overruns its timeout is given up, but keeps its slot until it returns,
because the origin is still working on it.

When Redis is far, a slot would stand idle for a round trip between two calls. So a busy lane also asks for
spare tokens, with which a call that ends passes its slot to the next. Tokens that are left at the next answer
go back.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from warmer.config import OriginSettings
from warmer.errors import Unavailable
from warmer.loading.budget_client import BudgetClient
from warmer.loading.health import CacheHealth, breaker_name
from warmer.loading.jobs import CallResult, Job, Permit, Place
from warmer.loading.lanes import Lanes
from warmer.loading.loans import Loans, prolong_lenders
from warmer.policy.budget import Holding, Lane, Priority
from warmer.store.budget import Request
from warmer.store.clock import Clock
from warmer.store.connection.distance import Distance
from warmer.store.connection.scripts import Command

MOST_WAITING = 10_000
_SWEEP_EVERY = 0.04
_RENEW_EVERY = 1.0
_LONGEST_RELAY = 0.5  # for which a slot is passed on while others wait, as if one call took that long
_ROOM_AFTER = 1.0


class OriginQueue:
    """`wake` calls for the dispatcher, which alone uses `ask`, `answer` and `next_step`."""

    def __init__(
        self,
        origin: OriginSettings,
        budget: BudgetClient,
        clock: Clock,
        distance: Distance,
        wake: Callable[["OriginQueue"], None],
        start: Callable[[Callable[[], object], Permit], None],
    ) -> None:
        self._origin = origin
        self._budget = budget
        self._clock = clock
        self._distance = distance
        self._wake = wake
        self._start_thread = start
        self._lock = threading.Lock()
        self._waiting = Lanes()
        self._loans = Loans(origin.name, self._waiting)
        self._asked: list[Lane] = []
        self._limited: set[str] = set()  # the caches that share the origin
        self._running: set[Permit] = set()
        self._healths: dict[str, CacheHealth] = {}
        self._results: list[str] = []
        self._active: set[str] = set()
        self._error: str | None = None
        self._has_news = False  # something happened that the budget should hear of now
        self._ask_at = self._asked_at = self._swept_at = 0.0
        self._short_at = -math.inf  # when the budget last granted less than was asked
        self._spare_tokens = 0
        self._ended = self._pace = 0  # calls that ended since the last answer, and between the two before
        self._closed = False

    def health(self, cache: str, definition: bytes, shared: bool) -> CacheHealth:
        known = {cache, *(each.cache for each in list(self._healths.values()))}
        self._limited |= known if shared or len(known) > 1 else set()
        name = breaker_name(cache, definition)
        health = CacheHealth(cache, name, self._origin.breaker, self._clock, self._tell)
        return self._healths.setdefault(name, health)

    def failing(self) -> bool:
        """Whether the origin as a whole is known to be in trouble."""
        return self._budget.failing()

    def has_room(self) -> bool:
        """Whether a call would probably be granted at once."""
        return not self._waiting and time.monotonic() > self._short_at + _ROOM_AFTER

    def throttle(self, seconds: float) -> None:
        """Keep the fleet away from the origin."""
        self._budget.throttle(seconds)

    def heed_closing(self) -> None:
        """Of the breakers, by hand. A queue whose breakers are open would otherwise not ask the budget."""
        if self._budget.closing_unheeded():
            self._tell()

    def submit(self, job: Job) -> None:
        refusal = self._budget.refusal() or (job.health and job.health.refusal())
        with self._lock:
            # What cannot start before its deadline is better refused now.
            room = max(self._origin.concurrency, self._budget.rate * (job.deadline - time.monotonic()))
            if job.has_borrowed:  # for its last call
                job.borrow(None)
            lenders = self._loans.lenders(job)
            ahead = self._loans.ahead_of(job, lenders)
            if not refusal and (self._closed or ahead >= min(room, MOST_WAITING)):
                refusal = self._no_budget()
            if not refusal:
                self._enqueue(job)
                self._loans.line_up(job, lenders)
                if lenders:
                    self._tell()
        if refusal:
            job.refuse(refusal)

    def hurry(self, job: Job, priority: Priority, deadline: float) -> None:
        """Somebody now waits for this job."""
        with self._lock:
            job.deadline = max(job.deadline, deadline)
            if priority < job.priority:
                waiting = self._waiting.remove(job)
                job.priority = priority
                if waiting:
                    self._enqueue(job)

    def withdraw(self, job: Job) -> None:
        with self._lock:
            self._waiting.remove(job)

    def finish(self, permit: Permit, result: CallResult, error: str | None = None) -> bool:
        """Hand back the slot. False if the call had been given up, or was already handed back."""
        with self._lock:
            self._running.discard(permit)
            first = self._report(permit, result, error)
            self._ended += 1
            successor = (
                self._pass_on(permit) if self._spare_tokens and first and result is CallResult.OK else None
            )
        if successor:
            successor()
        self._tell()
        return first

    def close(self) -> None:
        self._closed = True
        self._refuse_where(lambda job: self._no_budget())

    def give_up_slots(self) -> None:
        """Of calls that will end with this process."""
        with self._lock:
            held, self._running = self._running, set()
        if held:
            self._tell()

    def ask(self, now: float) -> Command | None:
        """What to send to the budget, if anything. `answer` must follow it."""
        if now >= self._swept_at + _SWEEP_EVERY:
            self._swept_at = now
            self._give_up_overruns(now)
            self._refuse_where(lambda job: self._no_budget() if job.deadline <= now else None)
            with self._lock:
                passed_over = [job for job in self._waiting if job.ready_until <= now]
                for job in self._waiting:  # a load may have begun to wait for one since it was submitted
                    self._loans.line_up(job, self._loans.lenders(job))
            for job in passed_over:
                job.stand_down()
        with self._lock:
            self._has_news |= self._loans.lend(self._running)
            renew = self._running and now >= self._asked_at + _RENEW_EVERY
            if not (
                self._has_news or renew or ((self._waiting or self._spare_tokens) and now >= self._ask_at)
            ):
                return None
            self._asked = self._waiting.wanted(self._origin.concurrency + 1, self._limited, now)
            held = [permit.place for permit in self._running if permit.slot]
            request = Request(
                self._asked,
                Holding(Counter(cache for _, cache in held), sum(p > Priority.READER for p, _ in held)),
                results=self._results,
                error=self._error,
                active=list(self._active),
                spare_tokens=self._spare_wanted(),
            )
            self._results, self._active, self._error, self._has_news = [], set(), None, False
        return self._budget.ask(request, list(self._healths.values()))

    def answer(self, reply: Any) -> None:
        granted, wait, spare = self._budget.answer(reply, list(self._healths.values()))
        self._asked_at = now = time.monotonic()
        self._ask_at = now + wait
        with self._lock:
            self._results += [CallResult.UNUSED.value] * self._spare_tokens
            self._spare_tokens, self._pace, self._ended = spare, self._ended, 0
        if sum(granted) < sum(lane.calls for lane in self._asked):
            self._short_at = now
        if any(health.tripped for health in list(self._healths.values())):
            self._refuse_where(lambda job: job.health.refusal() if job.health else None)
        if refusal := self._budget.refusal():  # first, since the budget knows nothing of a closure
            self._refuse_where(lambda job: refusal)
        for lane, calls in sorted(zip(self._asked, granted, strict=True), key=lambda each: each[0].priority):
            for _ in range(calls):
                with self._lock:
                    start = self._take((lane.priority, lane.cache), now)
                start()
            if self._distance.far and self._pace > 1:
                with self._lock:
                    soon = self._waiting.first((lane.priority, lane.cache), 3 * self._pace)
                for job in soon:
                    job.get_ready()

    def next_step(self) -> float:
        """When `ask` should next be called; never, if the queue is idle."""
        if self._has_news:
            return 0.0
        sweep_at = self._swept_at + _SWEEP_EVERY
        if self._waiting or self._spare_tokens:
            return min(self._ask_at, sweep_at)
        return sweep_at if self._running else math.inf

    def _tell(self) -> None:
        self._has_news = True
        self._wake(self)

    def _enqueue(self, job: Job) -> None:
        self._waiting.add(job)
        if self._waiting.ahead_of(job) == 1:
            self._tell()

    def _report(self, permit: Permit, result: CallResult, error: str | None) -> bool:
        first, permit.reported = not permit.reported, True
        if first:
            self._results.append(result.value)
            self._error = error or self._error
            if permit.job.health and result is not CallResult.UNUSED:
                self._active.add(permit.job.health.name)
        return first

    def _no_budget(self) -> Unavailable:
        wait = len(self._waiting) / self._budget.rate
        return Unavailable(f"origin {self._origin.name!r} has no budget to spare", "budget", wait)

    def _spare_wanted(self) -> int:
        """Three times the last round trip's calls, since the next may be slower or busier."""
        if not (
            self._distance.far and len(self._asked) == 1 and self._asked[0].priority is not Priority.NESTED
        ):
            return 0
        slots = self._origin.concurrency
        return max(0, min(3 * max(self._pace, slots), len(self._waiting) + len(self._running) - slots))

    def _pass_on(self, permit: Permit) -> Callable[[], object] | None:
        in_time = (
            permit.slot
            and time.monotonic() < max(permit.held_since, self._budget.uncontested_at) + _LONGEST_RELAY
        )
        lent = permit.scope and permit.scope.has_lent  # a borrower may still be using the slot
        if lent or not (in_time and self._waiting.only(permit.place)) or self._budget.refusal():
            return None
        self._spare_tokens -= 1
        return self._take(permit.place, permit.held_since)

    def _take(self, place: Place, held_since: float) -> Callable[[], object]:
        """Give a granted call to a lane's first job. Returns what starts that, once the lock is released."""
        job, refusal = self._waiting.serve(place), None
        if job and (health := job.health) and health.tripped:
            refusal = health.refusal(sum(permit.job.health is health for permit in self._running))
        if not job or refusal:
            self._results.append(CallResult.UNUSED.value)
            self._has_news = True
            return partial(job.refuse, refusal) if job and refusal else lambda: None
        permit = Permit(job, place[0] is not Priority.NESTED, held_since)
        self._running.add(permit)
        if job.lender:
            prolong_lenders(job.lender, self._running)
        run = partial(job.run, permit)
        return partial(self._start_thread, run, permit) if job.needs_thread else run

    def _give_up_overruns(self, now: float) -> None:
        with self._lock:
            late = [permit for permit in self._running if now > permit.overruns_at and not permit.overrun]
            for permit in late:
                permit.overrun = self._has_news = True
                if permit.job.needs_thread:
                    self._report(permit, CallResult.OUTAGE, f"no answer within {permit.timeout:g}s")
                else:
                    permit.slot = False
                    if permit.scope:
                        permit.scope.origin = None
        for permit in late:
            if permit.job.needs_thread:
                self._start_thread(permit.job.overran, permit)

    def _refuse_where(self, refusal: Callable[[Job], Unavailable | None]) -> None:
        with self._lock:
            refused = [(job, error) for job in self._waiting if (error := refusal(job))]
            for job, _ in refused:
                self._waiting.remove(job)
        for job, error in refused:
            job.refuse(error)
