"""Ends calls to a server that has stopped answering, for drivers that would wait for ever."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from warmer import threads

_TICK = 0.05
_IDLE_TICKS = 20


class Watchdog:
    """Shuts down sockets that are still watched at their deadline. Its thread ends when it is idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[int, float] = {}
        self._patrolling = False

    @contextmanager
    def watch(self, fileno: int, deadline: float) -> Iterator[None]:
        # A copy, because the driver may close its descriptor and another socket take the number.
        copy = os.dup(fileno)
        try:
            with self._lock:
                self._deadlines[copy] = deadline
                if not self._patrolling:
                    threads.start("watchdog", self._patrol)
                    self._patrolling = True
            yield
        finally:
            with self._lock:
                self._deadlines.pop(copy, None)
            os.close(copy)

    def _patrol(self) -> None:
        idle = 0
        while True:
            time.sleep(_TICK)
            with self._lock:
                idle = 0 if self._deadlines else idle + 1
                if idle > _IDLE_TICKS:
                    self._patrolling = False
                    return
                now = time.monotonic()
                for fileno in [fileno for fileno, deadline in self._deadlines.items() if deadline <= now]:
                    del self._deadlines[fileno]
                    with suppress(OSError), socket.socket(fileno=os.dup(fileno)) as stuck:
                        stuck.shutdown(socket.SHUT_RDWR)
