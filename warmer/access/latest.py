"""Slow work that a new connection depends on, kept out of a read's deadline."""

import math
import os
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from warmer import threads

T = TypeVar("T")

_RETRY_AFTER = 1.0
_HUNG_AFTER = 30.0


class Latest(Generic[T]):
    """The last result of `fetch`, which has no timeout and so runs on a thread. It fails with an OSError.

    A result is fetched again when it is asked for and is older than `lasts`. Meanwhile the last one will do.
    """

    def __init__(self, name: str, fetch: Callable[[], T], lasts: float, silence: str) -> None:
        self._name, self._fetch, self._lasts = name, fetch, lasts
        self._value: T | None = None
        self._problem = silence
        self._lock = threads.ProcessLock()
        self._pid = 0
        self._asked_at = self._due_at = -math.inf
        self._patience = _HUNG_AFTER
        self._answered = threading.Event()

    def get(self, timeout: float) -> T:
        """Waits `timeout` for a first result, and half of that for a newer one. Raises ConnectionError."""
        if time.monotonic() >= self._due_at or self._pid != os.getpid():
            self._ask()
        if self._value is None:
            threads.wait(self._answered, timeout)
        elif (left := self._asked_at + timeout / 2 - time.monotonic()) > 0:
            threads.wait(self._answered, left)
        if self._value is None:
            raise ConnectionError(self._problem)
        return self._value

    def doubt(self) -> None:
        """The result did not work, so fetch another soon."""
        if self._answered.is_set():
            self._due_at = min(self._due_at, self._asked_at + _RETRY_AFTER)

    def _ask(self) -> None:
        with self._lock():
            if (now := time.monotonic()) < self._due_at and self._pid == os.getpid():
                return
            self._answered = answered = threading.Event()
            self._pid, self._asked_at, self._due_at = os.getpid(), now, now + self._patience
            self._patience *= 2  # so that calls which never return leave few threads behind
        threads.start(self._name, lambda: self._run(answered))

    def _run(self, answered: threading.Event) -> None:
        lasts = min(self._lasts, _RETRY_AFTER)
        try:
            value = self._fetch()
            if answered is self._answered or self._value is None:
                self._value, lasts = value, self._lasts
        except OSError as error:
            self._problem = str(error)
        finally:
            if answered is self._answered:
                self._due_at, self._patience = time.monotonic() + lasts, _HUNG_AFTER
            answered.set()
