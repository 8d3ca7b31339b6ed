"""Threads for loads. They are daemons, so that a loader that hangs cannot keep a process from ending."""

import logging
import math
import os
import queue
import threading
from collections.abc import Callable

from warmer import greenlets, threads

log = logging.getLogger("warmer")

_IDLE = 1.0


class Pool:
    """Starts a thread whenever none is idle, and ends one that has been idle for a second.

    Without `most`, budgets are what bounds their number.
    """

    def __init__(self, name: str, most: float = math.inf) -> None:
        self._name = name
        self._most = most
        self._pid = os.getpid()
        self._work: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._spare = 0  # idle threads less waiting work

    def run(self, work: Callable[[], object]) -> None:
        with self._lock:
            self._work.put(work)
            self._spare -= 1
            if self._spare >= 0 or self._threads >= self._most:
                return
            self._spare += 1
            self._threads += 1
        threads.start(self._name, self._serve)

    def close(self) -> None:
        """Let the idle threads end now."""
        for _ in range(self._threads):
            self._work.put(None)

    def _serve(self) -> None:
        # Under gevent, a forked child must not do its parent's work on its parent's connections.
        while os.getpid() == self._pid:
            try:
                work = self._work.get(timeout=_IDLE)
            except queue.Empty:
                work = None
            if work is not None:
                try:
                    work()
                except Exception:
                    log.exception("A background job failed", extra={"event": "internal_error"})
                greenlets.disown()
            with self._lock:
                if work is not None:
                    self._spare += 1
                elif self._spare > 0:
                    self._spare -= 1
                    self._threads -= 1
                    return
            del work
