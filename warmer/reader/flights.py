"""Single flight: one load of a key in this process, and through its lease, one in the fleet.

A flight is either in a `Load` of this process, or watching Redis for somebody else's. One that is still
waiting for budget watches too, since another process may get there first.
"""

import contextvars
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from warmer.config import PythonLoader
from warmer.errors import Unavailable
from warmer.keys import Key
from warmer.loading.bound import BoundCache
from warmer.loading.load import Load, priority_here
from warmer.loading.runtime import Runtime
from warmer.policy.budget import Priority
from warmer.store.entries import SHARE_FAILURE, Kind, Outcome

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_REFRESH_PATIENCE = 2.0


class Flight:
    def __init__(
        self, text: str, key: Key, newer: float, ticket: int, priority: Priority, deadline: float
    ) -> None:
        self.text = text
        self.key = key
        self.newer = newer
        self.ticket = ticket
        self.priority = priority
        self.deadline = deadline
        self.created = time.monotonic()
        self.look_at = self.created
        self.over_at = math.inf  # until then, reads that join get its outcome
        self.asked_at = 0.0  # the workers, with `on_miss: background`
        self.context: contextvars.Context
        self.loop: AbstractEventLoop | None = None
        self.load: Load | None = None
        self.watched = False  # it waited for a load elsewhere
        self.outcome: Outcome | None = None
        self.wakers: set[Callable[[], object]] = set()


class Flights:
    def __init__(
        self,
        runtime: Runtime,
        cache: BoundCache,
        landed: Callable[[Flight, Outcome], None],
        *,
        rehearsal: bool,
    ) -> None:
        self._runtime = runtime
        self._cache = cache
        self._landed = landed
        self._lingers = {} if rehearsal else {Kind.FAILED: SHARE_FAILURE}
        if cache.settings.local and not rehearsal:
            # A read may have missed the local cache just before the fill, and no lease would stop its load.
            self._lingers[Kind.UNSTORED] = 0.1
        self._remote = cache.settings.on_miss == "background" and not rehearsal
        self._lock = threading.Lock()
        self._table: dict[str, Flight] = {}
        self._lingering: deque[Flight] = deque()
        self._boarding: tuple[Load, dict[str, Flight]] | None = None
        self._watching: set[Flight] = set()
        self._watcher = False
        self._wake = threading.Event()

    def join(
        self,
        wanted: dict[str, tuple[Key, float]],
        ticket: int,
        priority: Priority,
        loop: "AbstractEventLoop | None",
    ) -> dict[str, Flight]:
        """The flight of each key, given with the load time of the value that is to be replaced."""
        settings, now = self._cache.settings, time.monotonic()
        priority = priority_here(settings.origin.name, priority)
        deadline = now + max(_REFRESH_PATIENCE, settings.wait if priority <= Priority.READER else 0.0)
        flights, new, context = {}, [], contextvars.copy_context()
        with self._lock:
            while self._lingering and self._lingering[0].over_at < now:
                self._forget(self._lingering.popleft())
            for text, (key, newer) in wanted.items():
                if (flight := self._table.get(text)) and now < flight.over_at:
                    flight.priority = min(flight.priority, priority)
                    flight.deadline = max(flight.deadline, deadline)
                    if flight.load:
                        flight.load.gate.hurry(flight.load, priority, deadline)
                else:
                    flight = self._table[text] = Flight(text, key, newer, ticket, priority, deadline)
                    flight.context, flight.loop = context, loop
                    new.append(flight)
                flights[text] = flight
        if new and self._remote:
            self._watch(new, 0.0)
        elif new:
            self._launch(new)
        return flights

    def detach(self, texts: Iterable[str]) -> None:
        """Later reads must not get what a load from before an invalidation finds."""
        with self._lock:
            for text in texts:
                self._table.pop(text, None)

    def texts(self) -> list[str]:
        return list(self._table)

    def _forget(self, flight: Flight) -> None:
        if self._table.get(flight.text) is flight:
            del self._table[flight.text]

    def _launch(self, flights: list[Flight]) -> None:
        """Put flights on loads. Misses that queue up behind the budget go to the origin as one batch."""
        settings, loads = self._cache.settings, []
        # A Python loader may read context variables, so it carries one caller's keys only.
        shared = bool(settings.batch) and not isinstance(settings.loader, PythonLoader)
        with self._lock:
            boarding, context = self._boarding, None
            for flight in flights:
                if not shared and flight.context is not context:
                    boarding, context = None, flight.context
                if not (boarding and boarding[0].add(flight.text, flight.key, flight.newer)):
                    boarding = self._new_load(flight)
                    loads.append(boarding[0])
                flight.load, boarding[1][flight.text] = boarding[0], flight
                flight.load.gate.hurry(flight.load, flight.priority, flight.deadline)
            self._boarding = boarding if shared else None
        self._watch(flights, 0.05)
        for load in loads:
            load.submit()

    def _new_load(self, flight: Flight) -> tuple[Load, dict[str, Flight]]:
        aboard: dict[str, Flight] = {}
        load = Load(
            self._runtime,
            self._cache,
            {flight.text: flight.key},
            {flight.text: flight.newer},
            flight.priority,
            flight.deadline,
            partial(self._loaded, aboard),
            context=flight.context.copy(),
            loop=flight.loop,
        )
        return load, aboard

    def _loaded(self, aboard: dict[str, Flight], outcomes: dict[str, Outcome]) -> None:
        busy = []
        for text, outcome in outcomes.items():
            flight = aboard.pop(text)
            if outcome.kind is Kind.BUSY:
                flight.load, flight.watched = None, True
                busy.append(flight)
            else:
                self._land(flight, outcome)
        if busy:
            self._watch(busy, 0.003)

    def _land(self, flight: Flight, outcome: Outcome) -> None:
        try:
            self._landed(flight, outcome)
        finally:
            with self._lock:
                self._watching.discard(flight)
                flight.load = None
                linger = self._lingers.get(outcome.kind, 0.0)
                flight.over_at = time.monotonic() + linger
                if linger:
                    self._lingering.append(flight)
                else:
                    self._forget(flight)
            flight.outcome = outcome
            for wake in list(flight.wakers):
                wake()

    def _watch(self, flights: list[Flight], after: float) -> None:
        look_at = time.monotonic() + after
        with self._lock:
            for flight in flights:
                flight.look_at = look_at
            self._watching.update(flight for flight in flights if flight.over_at == math.inf)
            start, self._watcher = not self._watcher, True
        if start:
            self._runtime.pool.run(self._run_watcher)
        elif after < 0.05:
            self._wake.set()

    def _run_watcher(self) -> None:
        while True:
            self._wake.clear()
            now = time.monotonic()
            with self._lock:
                self._watching = {f for f in self._watching if not (f.load and f.load.leased)}
                if not self._watching:
                    self._watcher = False
                    return
                # One flight of each key at a time; a detached one takes its turn later.
                due = {flight.text: flight for flight in self._watching if flight.look_at <= now}
                soonest = min(flight.look_at for flight in self._watching)
            if not due:
                self._wake.wait(min(max(soonest - now, 0.002), 0.05))
                continue
            try:
                self._look(due, now)
            except Exception as error:
                for flight in due.values():
                    flight.look_at = now + 0.2
                    if not flight.load and not flight.outcome:
                        self._land(flight, Outcome(Kind.FAILED, error=error))

    def _look(self, due: dict[str, Flight], now: float) -> None:
        seen = self._cache.entries.lease({text: flight.newer for text, flight in due.items()}, None)
        free = []
        for text, flight in due.items():
            flight.look_at = now + min(max((now - flight.created) / 4, 0.05 if flight.load else 0.003), 0.2)
            outcome = seen.get(text)
            with self._lock:
                load, landed = flight.load, flight not in self._watching
            if landed:
                continue
            if outcome and outcome.kind in (Kind.FOUND, Kind.FAILED):
                if not load or load.remove(text):
                    flight.watched = True
                    self._land(flight, outcome)
            elif load:
                continue
            elif now > flight.deadline or self._runtime.closed.is_set():
                self._refuse(flight, "timeout", "no load of it finished in time")
            elif not outcome or outcome.kind is Kind.FREE:
                free.append(flight)
        if free and self._remote:
            self._ask_workers(free, now)
        elif free:
            self._launch(sorted(free, key=lambda flight: flight.created))

    def _ask_workers(self, flights: list[Flight], now: float) -> None:
        asking = {flight.text: flight for flight in flights if now > flight.asked_at + 1.0}
        for flight in asking.values():
            flight.asked_at = now
        for text, reason in self._cache.index.want(asking).items():
            self._refuse(asking[text], reason, "the workers cannot be asked to load it")

    def _refuse(self, flight: Flight, reason: str, message: str) -> None:
        self._land(flight, Outcome(Kind.REFUSED, error=Unavailable(message, reason)))
