"""Keeps a function that has no budget from flooding its database when every call misses."""

import threading
import time
import weakref
from collections import OrderedDict

from warmer.loading.signals import Signal

COLD_CONCURRENCY = 16


class LoadSlots:
    """Counts a function's loads in this process. While Redis is cold, those past the limit queue."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: weakref.WeakSet[Signal] = (
            weakref.WeakSet()
        )  # an interrupt must not cost a slot for good
        self._waiting: OrderedDict[Signal, None] = OrderedDict()
        self._moved_at = 0.0

    def ask(self, cold: bool) -> Signal:
        """A turn, which is set when the load may start. Hand it back with `leave` in any case."""
        turn = Signal()
        with self._lock:
            self._waiting[turn] = None
            self._admit(cold)
        return turn

    def leave(self, turn: Signal) -> None:
        with self._lock:
            self._waiting.pop(turn, None)
            self._running.discard(turn)
            self._admit(cold=True)

    def jump_if_stuck(self, turn: Signal, patience: float) -> None:
        """The running loads may be waiting for this caller, or for a connection or lock that it holds."""
        with self._lock:
            if turn in self._waiting and time.monotonic() > self._moved_at + patience:
                self._start(turn)

    def _admit(self, cold: bool) -> None:
        while self._waiting and (not cold or len(self._running) < COLD_CONCURRENCY):
            self._start(next(iter(self._waiting)))

    def _start(self, turn: Signal) -> None:
        del self._waiting[turn]
        self._running.add(turn)
        self._moved_at = time.monotonic()
        turn.set()
