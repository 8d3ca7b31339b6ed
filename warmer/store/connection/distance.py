"""How long a round trip to Redis takes, which decides whether waiting for one is worth avoiding."""

import math
import time

FAR = 0.001
"""Seconds. Over a shorter way, handing work to another thread costs more than it saves."""

_PERIOD = 30.0
_FEWEST_CALLS = 4  # the first ones also connect, and load scripts


class Distance:
    """Goes by the quickest call of the last minute, since a busy process makes most calls look slow."""

    def __init__(self) -> None:
        self.round_trip = 0.0
        self.far = False
        self._calls = 0
        self._quickest = self._quickest_before = math.inf
        self._period_ends = 0.0

    @property
    def soon(self) -> float:
        """For how long a lease may be held while its load waits for budget. Others wait for that lease."""
        return 0.05 + 5 * self.round_trip

    def observe(self, sent_at: float) -> None:
        now = time.monotonic()
        if now > self._period_ends:
            self._period_ends, self._quickest_before, self._quickest = now + _PERIOD, self._quickest, math.inf
        if now - sent_at < self._quickest or self._calls < _FEWEST_CALLS:
            self._calls += 1
            self._quickest = min(self._quickest, now - sent_at)
            self.round_trip = min(self._quickest, self._quickest_before)
            self.far = self.round_trip >= FAR and self._calls >= _FEWEST_CALLS
