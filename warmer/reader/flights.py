"""Single flight within a process: the reads that miss one key at one time share one outcome."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable

from warmer.loading.signals import Signal
from warmer.store.outcomes import Outcome


class Flight(Signal):
    """One key on its way from the origin. `asked_at` is when its first read began."""

    def __init__(self, text: str, loaded_after: float, asked_at: float) -> None:
        super().__init__()
        self.text = text
        self.loaded_after = loaded_after
        self.asked_at = asked_at
        self.created = time.monotonic()
        self.look_at = math.inf  # at Redis, for another process's result
        self.over_at = math.inf  # until then, reads that join get its outcome
        self.watched = False  # it waited for a load elsewhere
        self.thread: int | None = None  # of the caller who is to land it, if one is
        self.outcome: Outcome | None = None

    def look_later(self, now: float, soonest: float = 0.003) -> None:
        """The longer it has waited, the less often."""
        self.look_at = now + min(max((now - self.created) / 4, soonest), 0.2)


class Flights:
    """`landed` is called before any waiter wakes. `linger` says for how long later reads share an outcome."""

    def __init__(self, landed: Callable[[Flight, Outcome], None], linger: Callable[[Outcome], float]) -> None:
        self._landed = landed
        self._linger = linger
        self._lock = threading.Lock()
        self._table: dict[str, Flight] = {}
        self._lingering: deque[Flight] = deque()
        self.storing: dict[str, Flight] = {}  # those whose first read has its value, while Redis takes it

    def join(self, new: Flight, replace: bool = False) -> Flight:
        """The flight that is under way for the same key, or else `new`."""
        now = time.monotonic()
        with self._lock:
            while self._lingering and self._lingering[0].over_at < now:
                self._forget(self._lingering.popleft())
            if (flight := self._table.get(new.text)) and now < flight.over_at and not replace:
                return flight
            self._table[new.text] = new
            return new

    def answer_early(self, flights: Collection[Flight]) -> bool:
        """Whether their first reads may go on before they land. Not if a key has been invalidated."""
        with self._lock:
            if untouched := all(self._table.get(each.text) is each and not each.outcome for each in flights):
                self.storing.update({each.text: each for each in flights})
        return untouched

    def being_stored(self, texts: Iterable[str]) -> list[Flight]:
        """A later read waits for these to land, so that it finds what it would have found after them."""
        return [flight for text in texts if (flight := self.storing.get(text))]

    def land(self, flight: Flight, outcome: Outcome) -> None:
        """Only a flight's first outcome counts."""
        with self._lock:
            if flight.outcome:
                return
            flight.outcome = outcome
        try:
            self._landed(flight, outcome)
        finally:
            linger = self._linger(outcome)
            with self._lock:
                flight.over_at = time.monotonic() + linger
                if self.storing.get(flight.text) is flight:
                    del self.storing[flight.text]
                if linger:
                    self._lingering.append(flight)
                else:
                    self._forget(flight)
            flight.set()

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
