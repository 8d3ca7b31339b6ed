"""How the callers of a function that runs in its caller decide which of them calls it.

The first to miss a key leads its flight, and the others wait. Waiting is never without end, because a
waiter may hold the very connection or row lock that the leader needs:

    waiter locks row 1 ... leader takes the lease, and blocks on row 1 ... waiter misses, and waits

So after `patience` one waiter calls the function too, and after each further `patience` twice as many.
They share the leader's lease, and the first value to arrive is stored and given to all.
"""

import math
import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from warmer import transactions
from warmer.errors import Unavailable
from warmer.origins import current_scope
from warmer.policy.failures import Failure
from warmer.policy.freshness import Verdict
from warmer.reader.caller_load import CallerLoad
from warmer.reader.flights import Flight
from warmer.reader.load_slots import LoadSlots
from warmer.reader.read import Miss, Read
from warmer.reader.steps import Blocking, Steps, Wait
from warmer.store.outcomes import Insist, Kind, Outcome, SharedFailure

if TYPE_CHECKING:
    from warmer.reader.cache_reader import CacheReader

_MOST_PASSED_OVER = 2
_HEAD_START = 0.1  # of a waiter that holds more than another


class CallerFlight(Flight):
    def __init__(self, text: str, loaded_after: float, asked_at: float) -> None:
        super().__init__(text, loaded_after, asked_at)
        self.thread = threading.get_ident()
        self.loads = 1  # the leader's, in this process or another
        self.leader_may_load = True  # false while another process has the lease


class CallerLoads:
    def __init__(self, cache: "CacheReader") -> None:
        self._cache = cache
        self._settings = cache.settings
        self._slots = LoadSlots()
        self._lock = threading.Lock()

    def settle(self, read: Read) -> Steps:
        led: list[Flight] = []
        try:
            if read.unread:
                ((text, miss),) = read.misses.items()
                self._board(text, miss, time.monotonic(), led)
                if not miss.led:
                    yield Blocking(read.fetch_after_all)
            while read.misses:
                now = time.monotonic()
                turns: dict[Insist | None, list[str]] = {}
                for text, miss in list(read.misses.items()):
                    if self._is_own_turn(read, text, miss, now, led):
                        turns.setdefault(miss.insist if miss.flight else None, []).append(text)
                    if not read.misses:
                        return
                for insist, texts in turns.items():
                    yield from self._load(read, texts, insist)
                if not turns and read.misses:
                    yield self._wait(read, now)
        finally:
            for flight in led:
                if flight.thread and not flight.outcome:
                    self._cache.flights.land(flight, Outcome(Kind.ABANDONED))

    def _is_own_turn(self, read: Read, text: str, miss: Miss, now: float, led: list[Flight]) -> bool:
        """Settle a miss, or decide whether this caller is to load it now."""
        if miss.flight and miss.flight.is_set and self._take(read, text, miss):
            return False
        if not miss.flight:
            if read.caller and read.caller.uncached:
                return True
            if (scope := current_scope()) and scope.is_loading(self._settings.name, text):
                return self._serve_old_or_load(read, text, miss)  # it would wait for itself
            self._board(text, miss, now, led)
        flight = miss.flight
        assert isinstance(flight, CallerFlight)
        if flight.is_set:
            return False
        if miss.led and flight.leader_may_load:
            return True
        if miss.can_do_without:
            read.serve_old(text)
        elif now >= self._stale_at(read, miss, flight):
            read.give_up(text, Unavailable("it was not loaded in time", "timeout"))
        elif self._must_not_wait(read, miss, flight, now):
            miss.insist = Insist.JOIN
            return True
        return False

    def _serve_old_or_load(self, read: Read, text: str, miss: Miss) -> bool:
        if miss.can_do_without:
            read.serve_old(text)
        return not miss.can_do_without

    def _board(self, text: str, miss: Miss, now: float, led: list[Flight]) -> None:
        own = CallerFlight(text, miss.loaded_after, now)
        miss.flight = own if miss.alone else self._cache.flights.join(own, replace=miss.insist is Insist.TAKE)
        miss.led = miss.flight is own
        if miss.led:
            led.append(own)
        if miss.insist is Insist.NO and not miss.can_do_without:
            miss.insist = Insist.RETRY  # as the function itself would

    def _take(self, read: Read, text: str, miss: Miss) -> bool:
        """Use the outcome of somebody else's load. False if the key needs another flight."""
        assert miss.flight and miss.flight.outcome
        outcome = miss.flight.outcome
        if isinstance(outcome.error, SharedFailure):
            settled = self._take_shared_failure(read, text, miss, outcome)
        elif outcome.kind in (Kind.ABANDONED, Kind.PRIVATE) or outcome.failure is Failure.ANSWER:
            settled = False
        else:
            settled = read.take(text, outcome, own=False)
        miss.flight = None
        miss.passed_over += outcome.kind is not Kind.ABANDONED
        # Taking turns would make the last waiter wait for all the others.
        if outcome.failure is Failure.ANSWER or miss.passed_over >= _MOST_PASSED_OVER:
            miss.insist, miss.alone = Insist.JOIN, True
        return settled

    def _take_shared_failure(self, read: Read, text: str, miss: Miss, outcome: Outcome) -> bool:
        """Its exception is in another process, so it will do only if this read would not raise that."""
        settings = self._settings
        hidden = read.has_stale(miss) or settings.budgeted or settings.fallback or settings.default
        early = miss.verdict is Verdict.DUE and outcome.failure is not Failure.ANSWER
        if early or (outcome.failure is Failure.OUTAGE and hidden):
            return read.take(text, outcome, own=False)
        miss.insist = Insist.JOIN
        return False

    def _stale_at(self, read: Read, miss: Miss, flight: Flight) -> float:
        """When a waiter with a stale value stops waiting."""
        if not read.may_stop_waiting(miss):
            return math.inf
        return flight.created + (0.0 if self._cache.bound.failing() else self._settings.soft_timeout)

    def _must_not_wait(self, read: Read, miss: Miss, flight: CallerFlight, now: float) -> bool:
        if not read.loop and not miss.led and flight.thread == threading.get_ident():
            return True  # the leader cannot go on while this thread blocks
        patience = self._patience()
        if now < flight.created + patience:
            return False
        waited = now - flight.created - _HEAD_START * transactions.holding()
        with self._lock:
            allowed = flight.loads < 1 << min(int(max(waited, 0.0) / patience), 30)
            flight.loads += allowed
        return allowed

    def _patience(self) -> float:
        return max(self._settings.wait, 2 * self._cache.bound.load_time, 0.001)

    def _load(self, read: Read, texts: list[str], insist: Insist | None) -> Steps:
        keys = {text: read.misses[text].key for text in texts if text in read.misses}
        for batch in self._cache.bound.batches(list(keys), keys):
            if not read.misses:
                return
            load = CallerLoad(self._cache, read, batch, insist, self._slots, self._patience())
            yield from load.run()
            for text, outcome in load.outcomes.items():
                if outcome.kind is Kind.UNREAD:
                    yield Blocking(read.fetch_after_all)
                elif miss := read.misses.get(text):
                    self._take_own(read, text, miss, outcome)

    def _take_own(self, read: Read, text: str, miss: Miss, outcome: Outcome) -> None:
        flight = miss.flight
        if isinstance(flight, CallerFlight) and outcome.kind is Kind.BUSY:
            flight.leader_may_load, flight.watched = False, True
            flight.look_later(time.monotonic())
        elif isinstance(outcome.error, SharedFailure) or outcome.kind is Kind.ABANDONED:
            pass  # it has landed the flight, or the flight had landed
        elif not read.take(text, outcome, own=True):
            miss.flight = None

    def _wait(self, read: Read, now: float) -> Blocking | Wait:
        flights = {miss.flight: miss for miss in read.misses.values() if miss.flight}
        if due := [flight for flight, miss in flights.items() if miss.led and flight.look_at <= now]:
            return Blocking(partial(self._look, due, read.started))
        patience, soonest = self._patience(), math.inf
        for flight, miss in flights.items():
            into = (now - flight.created) % patience
            # Just after each `patience`, it looks again for each head start that others may have.
            starting = now >= flight.created + patience and into <= _HEAD_START * max(transactions.Holding)
            turn_at = now + min(patience - into, _HEAD_START if starting else math.inf)
            look_at = flight.look_at if miss.led else math.inf
            soonest = min(soonest, turn_at, look_at, self._stale_at(read, miss, flight))
        # Any that has landed, or else the last, by when the others probably have.
        awaited = next((flight for flight in flights if flight.is_set), flight)
        return Wait(awaited, min(soonest - now, math.inf if len(flights) == 1 else _HEAD_START))

    def _look(self, flights: list[Flight], asked_at: float) -> None:
        """At keys that another process is loading."""
        loaded_after = {each.text: each.loaded_after for each in flights}
        seen = self._cache.bound.entries.look(loaded_after, dict.fromkeys(loaded_after, asked_at))
        for flight in flights:
            assert isinstance(flight, CallerFlight)
            outcome = seen.get(flight.text, Outcome(Kind.FREE))
            flight.look_later(time.monotonic())
            if outcome.kind is Kind.FREE:
                flight.leader_may_load = True
            elif outcome.kind is not Kind.BUSY:
                self._cache.flights.land(flight, outcome)
