"""A load that a cached function's caller makes itself, on its own thread or task."""

import inspect
import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from warmer import threads, transactions
from warmer.errors import Unavailable
from warmer.loading import tracing
from warmer.loading.jobs import CallResult
from warmer.loading.load import Early, Load, Outcomes, refused
from warmer.loading.meter import attach
from warmer.loading.permits import PermitRequest
from warmer.loading.signals import Signal
from warmer.origins import Call, Scope, current_scope
from warmer.policy.budget import Priority
from warmer.policy.failures import Failure
from warmer.policy.freshness import Verdict
from warmer.reader.load_slots import LoadSlots
from warmer.reader.read import Read
from warmer.reader.steps import Blocking, Invoke, Steps, Wait
from warmer.store.outcomes import Insist, Kind, Lease, Outcome, SharedFailure

if TYPE_CHECKING:
    from warmer.reader.cache_reader import CacheReader

OLDEST_SNAPSHOT = 60.0
"""Redis remembers invalidations for this long, so a load in an older transaction stores nothing."""

_SPARE_MOMENT = 0.1  # for which a caller that has a value waits for budget


class CallerLoad(Load):
    """`run` leaves in `outcomes` what the caller gets, and lands the flights with what the others get.

    Without `insist` it takes no lease and is private, as for a call inside a load of the same key.
    """

    def __init__(
        self,
        reader: "CacheReader",
        read: Read,
        texts: list[str],
        insist: Insist | None,
        slots: LoadSlots,
        patience: float,
    ) -> None:
        self._misses = misses = {text: read.misses[text] for text in texts}
        keys = {text: miss.key for text, miss in misses.items()}
        loaded_after = {text: miss.loaded_after for text, miss in misses.items()}
        super().__init__(
            reader.bound, keys, loaded_after, Lease(insist=insist or Insist.NO, unread=read.unread)
        )
        self.outcomes: Outcomes = {}
        self._reader = reader
        self._read = read
        self._slots = slots
        self._patience = patience
        self._parent = current_scope()
        self._private = insist is None
        self._request: PermitRequest | None = None
        self._turn: Signal | None = None
        self._lock = threading.Lock()
        self._called = self._left_behind = False

    def run(self) -> Steps:
        try:
            if self.cache.settings.budgeted:
                yield from self._wait_for_budget()
            if self._private:
                self.lease.taken_at = self.cache.clock.now()
            elif self.keys and self.lease.taken_at == math.inf:
                yield self._step(self.take_lease)
            if (
                self.lease.unread and not self.lease.stamps
            ):  # a Redis that refuses writes may still have the value
                self._note(self._settle(dict.fromkeys(self.keys, Outcome(Kind.UNREAD))))
            if self.keys and not (self.cache.settings.budgeted or self._parent):
                yield from self._wait_for_slot()
            if self.keys:
                yield from self._call()
        finally:
            if self._turn:
                self._slots.leave(self._turn)
            if self._request:
                self._request.close(CallResult.NEUTRAL if self._called else CallResult.UNUSED)
            if self.keys and not self._left_behind:
                # Cancelled or interrupted, perhaps on an event loop and with the lease still on its way.
                self._reader.errands.run(self._step(self._abandon).work)

    def _waits_until(self, otherwise: float) -> float:
        """A caller with a value to fall back on does not stand in line for long."""
        now, misses = time.monotonic(), self._misses.values()
        if all(miss.can_do_without for miss in misses):
            return now + _SPARE_MOMENT * self.cache.settings.budgeted
        return now + (
            self.cache.settings.soft_timeout if all(map(self._read.may_stop_waiting, misses)) else otherwise
        )

    def _wait_for_budget(self) -> Steps:
        cache, settings = self.cache, self.cache.settings
        early = all(miss.verdict is Verdict.DUE for miss in self._misses.values())
        priority = Priority.ROUTINE if early else Priority.READER
        deadline = self._waits_until(settings.wait)
        lease_meanwhile = cache.distance.far and not (early or self._private) and cache.queue.has_room()
        self._request = request = PermitRequest(
            cache.queue, priority, deadline, cache.health, self._wanted_for
        )
        if lease_meanwhile and not request.refusal:
            yield self._step(self.take_lease)
            if self.keys and not (
                yield Wait(request.answered, min(cache.distance.soon, deadline - time.monotonic()))
            ):
                yield Blocking(self.return_lease)
        if self.keys:
            yield Wait(request.answered, deadline - time.monotonic())
        if self.keys and not request.permit:
            refusal = request.refusal or Unavailable("the origin had no budget for it in time", "budget", 1.0)
            refusals = dict.fromkeys(self.keys, refused(refusal))
            if self.lease.stamps:
                yield self._step(partial(self.give_up, refusals))
            else:
                self._note(self._settle(refusals))

    def _wanted_for(self) -> list[str]:
        """With the keys of the read's later batches, which come only after this one."""
        return [text for text, miss in list(self._read.misses.items()) if miss.led or text in self._misses]

    def _wait_for_slot(self) -> Steps:
        self._turn = turn = self._slots.ask(self.lease.cold)
        if turn.is_set:
            return
        # Whoever holds a connection or a lock goes first, if the running loads seem to be stuck.
        holds = transactions.holding() < transactions.Holding.NOTHING
        deadline, patience = self._waits_until(math.inf), self._patience * (1 if holds else 2)
        while not turn.is_set and (left := deadline - time.monotonic()) > 0:
            yield Wait(turn, min(left, patience / 10))
            self._slots.jump_if_stuck(turn, patience)
        if not turn.is_set:
            crowded = refused(Unavailable("too many loads are in progress", "budget"))
            yield self._step(lambda: self.give_up(dict.fromkeys(self.keys, crowded)))
        elif all(miss.flight and miss.flight.is_set for miss in self._misses.values()):
            yield self._step(self._abandon)
        self.lease.taken_at = max(self.lease.taken_at, self.cache.clock.now())

    def _call(self) -> Steps:
        cache, settings, caller = self.cache, self.cache.settings, self._read.caller
        texts, failure = list(self.keys), None
        is_async = caller.is_async if caller else bool(settings.function and settings.function.is_async)
        timeout = settings.origin.timeout if settings.budgeted or settings.timeout else None
        scope = self.scope(texts, self._parent)
        if self._request and self._request.permit:
            self._request.permit.begin(settings.origin.timeout)
            attach(scope, cache, self._request.permit, len(texts))
        self._called, began = True, time.monotonic()
        with (
            tracing.load(settings, len(texts), self.asked_for) as span,
            scope,
            transactions.watch(*(caller.arguments if caller else ())) as usage,
        ):
            try:
                cache.prepare()
                invocation = cache.origins.invocation(
                    settings, list(self.keys.values()), caller and caller.bind
                )
                result = yield Invoke(invocation.function, is_async, timeout, scope.meter)
                if inspect.isawaitable(result):
                    return self._hand_over(result)
                # Still watched: a result may read from the database as it is encoded.
                self.encode(texts, invocation.values(result), time.monotonic() - began)
            except Exception as error:
                tracing.failed(span, failure := error)
        self._allow_for(usage)
        if failure is None:
            store = partial(self._store, texts, scope, time.monotonic() - began)
            # A load that encloses this one must learn what Redis found.
            # A local copy would be served again until the commit is through.
            # One that has saved its read is as quick without a second thread.
            behind = cache.distance.far and self.lease.stamps and not (self._parent or self.lease.unread)
            if behind and not any(miss.old for miss in self._misses.values()) and threads.may_linger():
                yield from self._store_behind(store)
            else:
                yield self._step(store)
            return
        scope.report_to_parent()
        in_transaction = usage.broke_transaction(failure)
        self._private |= in_transaction
        yield self._step(partial(self._fail, failure, scope))
        if in_transaction:
            self._read.fail(failure, Failure.ERROR)  # the caller must learn that it has to roll back

    def _hand_over(self, awaitable: object) -> None:
        self.cache.failures.warn("it returns an awaitable, which is not cached; make it an `async def`")
        for text in self.keys:
            self._read.hand_over(text, awaitable)

    def _allow_for(self, usage: transactions.Usage) -> None:
        """The transaction rule. A load counts as begun when the oldest transaction that it used began."""
        self._private |= usage.uncommitted or usage.outdated
        if (began := usage.began) is None:
            return
        self.lease.snapshot_at = self.cache.clock.earliest(began)
        self._private |= time.monotonic() > began + OLDEST_SNAPSHOT
        # Without Redis only the local cache knows of invalidations, and of none from before it was opened.
        self._private |= began < self._reader.opened_at and not self.lease.stamps
        for text in self.keys:
            self._private |= self._reader.local.changed_since(began, text, self.cache.tags(text))
            if flight := self._misses[text].flight:
                flight.asked_at = min(flight.asked_at, began)

    def _store(self, texts: list[str], scope: Scope, took: float, early: Early | None = None) -> Outcomes:
        if self._request and self._request.permit:
            self.call_succeeded(self._request.permit, texts)
        return self.store(scope, took, self._private, early)

    def _store_behind(self, store: Callable[[Early], Outcomes]) -> Steps:
        """The caller waits until its commit is sent. Another thread takes Redis's answer."""
        sent = Signal()
        errors: list[BaseException] = []
        led = [
            miss.flight
            for miss in self._misses.values()
            if miss.led and miss.flight and miss.flight.text in self.keys
        ]

        def early(outcomes: Outcomes) -> None:
            if not self._reader.flights.answer_early(led):
                return
            self.outcomes |= outcomes
            for flight in led:
                flight.thread = None
            self._left_behind = True
            sent.set()

        def run() -> None:
            try:
                self._step(partial(store, early)).work()
            except BaseException as error:
                errors.append(error)
                raise
            finally:
                for flight in led if self._left_behind else ():
                    self._reader.flights.land(flight, Outcome(Kind.ABANDONED))
                sent.set()

        self.cache.run(run)
        while not sent.is_set:
            yield Wait(sent, self._patience)
        if errors and not self._left_behind:
            raise errors[0]

    def _fail(self, error: Exception, scope: Scope) -> Outcomes:
        if self._request and self._request.permit:
            self.call_failed(self._request.permit, error, scope)
            if not self._private:
                self.suspect_cache(error, scope, Call(scope.as_of))
        if not self._private:
            return self.fail(dict.fromkeys(self.keys, error))
        failed = Outcome(Kind.FAILED, error=error, failure=self.cache.blame(error).failure)
        return self.give_up(dict.fromkeys(self.keys, failed))

    def _abandon(self) -> Outcomes:
        return self.give_up(dict.fromkeys(self.keys, Outcome(Kind.ABANDONED)))

    def _step(self, work: Callable[[], Outcomes]) -> Blocking:
        def run() -> None:
            with self._lock:
                if self.keys:
                    self._note(work())

        return Blocking(run)

    def _note(self, outcomes: Outcomes) -> None:
        if not self._left_behind:
            self.outcomes |= outcomes
        for text, outcome in outcomes.items():
            miss = self._misses[text]
            if not miss.flight or outcome.kind is Kind.BUSY:
                continue
            if self._private:
                outcome = Outcome(Kind.PRIVATE)
            elif outcome.kind is Kind.UNREAD or (outcome.kind is Kind.REFUSED and miss.old):
                outcome = Outcome(Kind.ABANDONED)  # a waiter without a value would wait longer
            # A waiter that loads too ends the others' wait only with a value.
            if miss.led or outcome.entry or isinstance(outcome.error, SharedFailure):
                self._reader.flights.land(miss.flight, outcome)
