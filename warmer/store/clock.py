"""Redis's clock, read without asking Redis."""

import math
import time


def _wall_offset() -> float:
    # The largest of a few samples is the one that no thread switch came between.
    return max(time.time() - time.monotonic() for _ in range(3))


class Clock:
    """The monotonic clock plus an offset that heartbeats keep true."""

    def __init__(self) -> None:
        self.offset = _wall_offset()
        self._least_offset = math.inf

    def now(self) -> float:
        return time.monotonic() + self.offset

    def earliest(self, instant: float) -> float:
        """The earliest that Redis's clock can have shown at a monotonic instant."""
        return instant + min(self.offset, self._least_offset)

    def observe(self, sent: float, redis_time: float, received: float) -> None:
        """Take in a reading that Redis made between two monotonic instants."""
        low, high = redis_time - received, redis_time - sent
        self._least_offset = self._least_offset if low <= self._least_offset <= high else low
        if not low <= self.offset <= high:
            # A synchronised wall clock is more exact than half a round trip.
            wall = _wall_offset()
            self.offset = wall if low <= wall <= high else (low + high) / 2
