"""What a new Redis takes over from the old: the hot keys, and regard for the old fleet's calls."""

import contextlib
import math
import time
from collections import deque

from warmer.errors import RedisUnavailable
from warmer.loading.bound import BoundCache
from warmer.policy import budget, windows
from warmer.store.hot_keys import tracked
from warmer.store.predecessor import Predecessor

_PERIOD = 10.0  # by which Redis counts an origin's calls
_LOOK_EVERY = 0.5
_HEADROOM = 1.25  # for the old fleet's calls to vary
_LEAST_SHARE = 0.1


def copy_hot_keys(old: Predecessor, cache: BoundCache) -> int:
    """So that workers keep them before any read has come. Raises RedisUnavailable."""
    most = tracked(cache.schedule, cache.settings)
    counts = old.reads(cache.settings, most)
    # A key that counts as read only once would not be hot.
    cache.index.hot.count({text: 2 + count for text, count in counts.items()}, most, insist=True)
    return len(counts)


class Leftover:
    """The part of an origin's budget that the old fleet does not use. Each Redis would grant all of it."""

    def __init__(self, old: Predecessor, cache: BoundCache) -> None:
        self._old = old
        self._app = cache.app
        self._origin = origin = cache.settings.origin
        self._rate = origin.rate * _LEAST_SHARE
        self._samples: deque[tuple[float, dict[float, int], int]] = deque(maxlen=int(_PERIOD / _LOOK_EVERY))
        self._look_at = self._next_at = 0.0
        self.slots = 1

    def wait(self) -> None:
        """Until one more call fits."""
        if time.monotonic() >= self._look_at:
            with contextlib.suppress(RedisUnavailable):  # then its readers call the origin all the more
                self._look()
            self._look_at = time.monotonic() + _LOOK_EVERY
        now = time.monotonic()
        start = max(self._next_at, now - (budget.burst(self._rate) - 1) / self._rate)
        self._next_at = start + 1 / self._rate
        time.sleep(max(0.0, start - now))

    def _look(self) -> None:
        usage, now = self._old.usage(self._origin, self._app), self._old.now(0)
        origin = windows.in_force(self._origin, now)
        period = math.floor(now / _PERIOD) * _PERIOD
        rates = [
            usage.calls.get(period - _PERIOD, 0) / _PERIOD,
            usage.calls.get(period, 0) / max(1.0, now - period),
        ]
        if not self._samples:
            rates.append(origin.rate)  # the counts alone may be seconds behind a rise
        for at, calls, _ in list(self._samples)[-3:]:
            since = sum(count - calls.get(start, 0) for start, count in usage.calls.items())
            rates.append(since / max(now - at, _LOOK_EVERY))
        self._samples.append((now, usage.calls, usage.in_flight))
        self._rate = max(origin.rate - _HEADROOM * max(rates), origin.rate * _LEAST_SHARE)
        busy = max(in_flight for _, _, in_flight in self._samples)
        self.slots = max(1, (origin.concurrency - busy) // 2)
