"""The one thread on which background flights look for what other processes have loaded."""

import math
import threading
import time
from collections.abc import Callable

from warmer.loading.pool import Pool

Look = Callable[[float], float]
"""Looks at what is due at a monotonic time. Returns when to be called again; never, if nothing is left."""


class Watcher:
    """Its thread runs only while there is something to watch."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._lock = threading.Lock()
        self._woken = threading.Event()
        self._looks: dict[Look, float] = {}
        self._running = False

    def call_at(self, look: Look, instant: float) -> None:
        with self._lock:
            sooner = instant < min(self._looks.values(), default=math.inf)
            self._looks[look] = min(instant, self._looks.get(look, math.inf))
            start, self._running = not self._running, True
        if start:
            self._pool.run(self._run)
        elif sooner:
            self._woken.set()

    def _run(self) -> None:
        while True:
            self._woken.clear()
            now = time.monotonic()
            with self._lock:
                if not self._looks:
                    self._running = False
                    return
                look, soonest = min(self._looks.items(), key=lambda each: each[1])
                if soonest <= now:
                    del self._looks[look]
            if soonest > now:
                self._woken.wait(soonest - now)
            elif (again_at := look(now)) < math.inf:
                self.call_at(look, again_at)
