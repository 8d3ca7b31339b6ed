"""How a read gets its misses loaded in the background: by this process's threads, or by another process.

A flight is either in a `BackgroundLoad` of this process, or watching Redis for somebody else's. One that
is still waiting for budget watches too, since another process may get there first.

Each invalidation gives later reads a new flight. Two flights of a key load at most; the others watch, and
take the value of a load that began after their reads did.
"""

import math
import threading
import time
from functools import partial

from warmer import transactions
from warmer.config import PythonLoader
from warmer.errors import Unavailable
from warmer.keys import Key
from warmer.loading import tracing
from warmer.loading.background_load import BackgroundLoad, Requester
from warmer.loading.bound import BoundCache
from warmer.loading.load import Outcomes
from warmer.loading.signals import Signal
from warmer.origins import current_scope, flask
from warmer.origins.usercode import importing
from warmer.policy.budget import Priority
from warmer.policy.failures import Failure
from warmer.policy.freshness import Verdict
from warmer.reader.flights import Flight, Flights
from warmer.reader.read import Miss, Read
from warmer.reader.steps import Steps, Wait
from warmer.reader.watcher import Watcher
from warmer.store.outcomes import Insist, Kind, Outcome, SharedFailure

_RELOAD_PATIENCE = 2.0
_MOST_LOADS = 2  # of one key; Redis holds the fleet to the same
_WHILE_QUEUED = 0.05  # between the looks of a flight that waits for budget


class BackgroundFlight(Flight):
    def __init__(self, text: str, miss: Miss, read_at: float, requester: Requester) -> None:
        super().__init__(text, miss.loaded_after, time.monotonic())
        self.read_at = read_at  # when its first read began
        self.key = miss.key
        self.insist = miss.insist
        self.requester = requester
        self.priority = Priority.ROUTINE
        self.deadline = 0.0
        self.wanted_at = 0.0  # when the workers were last asked, with `on_miss: background`
        self.load: BackgroundLoad | None = None
        self.early: Outcome | None = None  # for its first read, before Redis has answered the commit
        self.for_leader = Signal()  # set with `early`, or on landing
        self.wakers.add(self.for_leader.set)


Aboard = dict[str, BackgroundFlight]


class BackgroundLoads:
    """With `by_workers`, this process never calls the origin for a miss."""

    def __init__(self, cache: BoundCache, flights: Flights, watcher: Watcher, by_workers: bool) -> None:
        self._cache = cache
        self._settings = cache.settings
        self._flights = flights
        self._watcher = watcher
        self._by_workers = by_workers
        self._lock = threading.Lock()
        self._boarding: tuple[BackgroundLoad, Aboard] | None = None
        self._watching: set[BackgroundFlight] = set()
        self._under_way: dict[str, list[BackgroundFlight]] = {}

    def settle(self, read: Read) -> Steps:
        if not (self._cache.prepared or self._by_workers) and importing():
            self._prepare_here(read)
        reloads = {text: miss for text, miss in read.misses.items() if miss.can_do_without}
        for verdict, priority in (Verdict.DUE, Priority.ROUTINE), (Verdict.REVALIDATE, Priority.READER):
            if due := {text: miss for text, miss in reloads.items() if miss.verdict is verdict}:
                self._board(read, due, priority, waiting=False)
        for text in reloads:
            read.serve_old(text)
        while read.misses:
            if unboarded := {text: miss for text, miss in read.misses.items() if not miss.flight}:
                self._board(read, unboarded, Priority.READER, waiting=True)
            if wait := self._advance(read):
                yield wait

    def _prepare_here(self, read: Read) -> None:
        """The loader may be in the module that this thread is importing, which no other thread can reach."""
        try:
            self._cache.prepare()
        except Exception as error:
            for text in list(read.misses):
                if text in read.misses:
                    read.give_up(text, error, Failure.ERROR)
        self._flights.detach(read.misses)

    def _advance(self, read: Read) -> Wait | None:
        """Settle what can be. Returns what to wait for, unless a key needs a new flight."""
        settings, now = self._settings, time.monotonic()
        soonest = deadline = read.started + settings.wait
        last: Signal | None = None
        again = False
        for text, miss in list(read.misses.items()):
            flight = miss.flight
            assert isinstance(flight, BackgroundFlight)
            # From the start of the flight, so that a slow load delays only its first readers.
            patience = flight.created + settings.soft_timeout if read.may_stop_waiting(miss) else math.inf
            if outcome := flight.outcome if flight.is_set else flight.early if miss.led else None:
                if self._take(read, text, miss, outcome):
                    pass
                elif now >= deadline:
                    read.give_up(text, Unavailable("it kept changing while it loaded", "timeout"))
                else:
                    miss.flight, again = None, True
            elif now >= min(deadline, patience) or (patience < math.inf and self._cache.failing()):
                read.give_up(text, self._too_slow(flight))
            else:
                soonest, last = min(soonest, patience), flight.for_leader if miss.led else flight
            if not read.misses:
                return None
        return Wait(last, soonest - now) if last and not again else None

    def _take(self, read: Read, text: str, miss: Miss, outcome: Outcome) -> bool:
        if self._settings.function and not self._by_workers:
            # A function's caller gets its own answer, and only an exception that was raised here.
            theirs = isinstance(outcome.error, SharedFailure) and outcome.failure is not Failure.OUTAGE
            personal = outcome.kind is Kind.PRIVATE or outcome.failure is Failure.ANSWER
            if theirs or (personal and not miss.led):
                miss.insist, miss.alone = Insist.JOIN, personal
                return False
        return read.take(text, outcome, miss.led)

    def _too_slow(self, flight: BackgroundFlight) -> Unavailable:
        if (load := flight.load) and not load.granted and self._cache.prepared:
            return Unavailable("the origin had no budget for it in time", "budget", 1.0)
        return Unavailable(f"it was not loaded within {self._settings.wait:g}s", "timeout", 1.0)

    def _board(self, read: Read, misses: dict[str, Miss], priority: Priority, waiting: bool) -> None:
        """Give each miss a flight, and start those that are new."""
        settings, now = self._settings, time.monotonic()
        scope = current_scope() if waiting else None
        deadline = now + max(_RELOAD_PATIENCE, settings.wait if priority <= Priority.READER else 0.0)
        loop = None if transactions.leads_to_callers_connections(read.loop) else read.loop
        requester = Requester(
            scope, loop, read.caller and read.caller.bind, flask.current_app(), waiting, tracing.current()
        )
        new = []
        for text, miss in misses.items():
            own = BackgroundFlight(text, miss, read.started, requester)
            flight = miss.flight = (
                own if miss.alone else self._flights.join(own, replace=miss.insist is Insist.TAKE)
            )
            assert isinstance(flight, BackgroundFlight)
            miss.led = flight is own
            with self._lock:
                if miss.led and not miss.alone:
                    self._under_way.setdefault(text, []).append(own)
                flight.priority = min(flight.priority, priority)
                flight.deadline = max(flight.deadline, deadline)
                if flight.load:
                    self._cache.queue.hurry(flight.load, priority, deadline)
            if miss.led:
                new.append(own)
        if new and self._by_workers and new[0].insist is not Insist.TAKE:
            self._watch(new, 0.0)
        elif new:
            self._launch(new)

    def _launch(self, flights: list[BackgroundFlight]) -> None:
        """Put flights on loads. SQL misses that queue up behind the budget go to the origin as one batch."""
        settings, loads = self._settings, []
        shared = bool(settings.batch) and not isinstance(settings.loader, PythonLoader)
        groups: dict[object, Aboard] = {}
        for flight in flights:
            # Two flights of one key, as after an invalidation, never share a load.
            group = groups.setdefault((shared or id(flight.requester), flight.insist), {})
            (groups.setdefault(flight, {}) if flight.text in group else group)[flight.text] = flight
        with self._lock:
            for group in groups.values():
                keys: dict[str, Key] = {text: flight.key for text, flight in group.items()}
                for texts in self._cache.batches(list(group), keys):
                    boarding = self._boarding if shared else None
                    for flight in filter(self._may_load, map(group.__getitem__, texts)):
                        if not (boarding and boarding[0].add(flight.text, flight.key, flight.loaded_after)):
                            boarding = self._new_load(flight)
                            loads.append(boarding[0])
                        flight.load, boarding[1][flight.text] = boarding[0], flight
                        flight.load.spans.append(flight.requester.span)
                        self._cache.queue.hurry(flight.load, flight.priority, flight.deadline)
                    self._boarding = boarding if shared else None
        for load in loads:
            load.submit()
        self._watch([flight for flight in flights if flight.insist is Insist.NO], _WHILE_QUEUED)

    def _may_load(self, flight: BackgroundFlight) -> bool:
        others = self._under_way.get(flight.text, ())
        room = len(others) <= _MOST_LOADS or sum(each.load is not None for each in others) < _MOST_LOADS
        return not flight.outcome and (room or flight.insist is not Insist.NO)

    def _new_load(self, flight: BackgroundFlight) -> tuple[BackgroundLoad, Aboard]:
        aboard: Aboard = {}
        load = BackgroundLoad(
            self._cache,
            {flight.text: flight.key},
            {flight.text: flight.loaded_after},
            flight.priority,
            flight.deadline,
            partial(self._loaded, aboard),
            insist=flight.insist,
            requester=flight.requester,
            early=partial(self._loaded_early, aboard),
        )
        return load, aboard

    def _loaded_early(self, aboard: Aboard, outcomes: Outcomes) -> None:
        with self._lock:
            flights = {aboard[text]: outcome for text, outcome in outcomes.items()}
        for flight, outcome in flights.items():
            if not flight.requester.scope and self._flights.answer_early([flight]):
                flight.early = outcome
                flight.for_leader.set()

    def _loaded(self, aboard: Aboard, outcomes: Outcomes) -> None:
        with self._lock:  # the last key to board may not be in `aboard` yet
            flights = {aboard.pop(text): outcome for text, outcome in outcomes.items()}
        busy = []
        for flight, outcome in flights.items():
            if outcome.kind is Kind.BUSY:
                flight.load, flight.watched = None, True
                busy.append(flight)
            else:
                self._land(flight, outcome)
        self._watch(busy, 0.003)

    def _land(self, flight: BackgroundFlight, outcome: Outcome) -> None:
        self._flights.land(flight, outcome)
        with self._lock:
            self._watching.discard(flight)
            flight.load, flight.requester = None, Requester()
            others = [each for each in self._under_way.pop(flight.text, ()) if each is not flight]
            if others:
                self._under_way[flight.text] = others
        if outcome.entry and outcome.kind in (Kind.STORED, Kind.UNSTORED, Kind.FENCED):
            began = outcome.entry.loaded_at - self._cache.clock.offset
            for other in others:
                if other.read_at <= began and not (other.load or other.outcome) and other.insist is Insist.NO:
                    self._land(other, Outcome(Kind.FENCED, outcome.entry))

    def _watch(self, flights: list[BackgroundFlight], after: float) -> None:
        look_at = time.monotonic() + after
        with self._lock:
            flights = [flight for flight in flights if not flight.outcome]
            for flight in flights:
                flight.look_at = min(flight.look_at, look_at)
            self._watching.update(flights)
        if flights:
            self._watcher.call_at(self._look, look_at)

    def _look(self, now: float) -> float:
        with self._lock:
            self._watching = {f for f in self._watching if not (f.load and f.load.leased and f.load.granted)}
            # The oldest flight of each key. Its turn to load serves those that were begun by then.
            due: Aboard = {}
            for flight in sorted((f for f in self._watching if f.look_at <= now), key=lambda f: f.read_at):
                if due.setdefault(flight.text, flight) is not flight:
                    flight.look_later(now, _WHILE_QUEUED)
        try:
            self._look_at_redis(due, now)
        except Exception as error:
            for flight in due.values():
                flight.look_at = now + 0.2
                if not flight.load:
                    self._land(flight, Outcome(Kind.FAILED, error=error))
        with self._lock:
            return max(now + 0.002, min((flight.look_at for flight in self._watching), default=math.inf))

    def _look_at_redis(self, due: Aboard, now: float) -> None:
        seen = self._cache.entries.look(
            {text: flight.loaded_after for text, flight in due.items()},
            {text: flight.read_at for text, flight in due.items()},
        )
        free = []
        for text, flight in due.items():
            outcome = seen.get(text)
            with self._lock:
                load = flight.load
                flight.look_later(now, _WHILE_QUEUED if load else 0.003)
            if flight.outcome:
                continue
            flight.watched |= bool(outcome and outcome.kind is Kind.BUSY)
            if outcome and outcome.kind in (Kind.FOUND, Kind.FENCED, Kind.FAILED):
                if not load or load.remove(text):
                    flight.watched = True
                    self._land(flight, outcome)
            elif load:
                continue
            elif now > flight.deadline:
                self._refuse(flight, "timeout", "no load of it finished in time")
            elif not outcome or outcome.kind is Kind.FREE:
                free.append(flight)
        if free and self._by_workers:
            self._ask_workers(free, now)
        elif free:
            self._launch(sorted(free, key=lambda flight: flight.created))

    def _ask_workers(self, flights: list[BackgroundFlight], now: float) -> None:
        asking = {flight.text: flight for flight in flights if now > flight.wanted_at + 1.0}
        for flight in asking.values():
            flight.wanted_at = now
        for text, reason in self._cache.index.want(asking).items():
            self._refuse(asking[text], reason, "the workers cannot be asked to load it")

    def _refuse(self, flight: BackgroundFlight, reason: str, message: str) -> None:
        self._land(flight, Outcome(Kind.REFUSED, error=Unavailable(message, reason)))
