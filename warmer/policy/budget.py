"""Sharing an origin's budget: between kinds of work, between caches, and between lone processes."""

import enum
import random
from collections.abc import Mapping, Sequence

from warmer.config.settings import CacheSettings, OriginSettings
from warmer.policy import timing

HOT_SHARE = 0.8
"""Kept keys may plan on this much of a budget. The rest is for misses."""


class Priority(enum.IntEnum):
    NESTED = 0  # a loader waits for it while holding a slot, so it needs none of its own
    READER = 1
    EVENT = 2
    ROUTINE = 3


def burst(rate: float) -> float:
    """The most calls that may start together: a twentieth of a second's worth."""
    return max(1.0, rate / 20)


def capacity(origin: OriginSettings, load_time: float) -> float:
    """Calls a second that the budget allows, when each takes `load_time`."""
    return min(origin.rate, origin.concurrency / load_time) if load_time > 0 else origin.rate


def window(cache: CacheSettings, load_time: float) -> int:
    """Calls for a worker to have in hand: enough to keep the budget busy, few enough to start soon."""
    origin = cache.origin
    queued = min(origin.rate / 2, min(origin.concurrency, 4) if cache.batch else origin.concurrency * 4, 256)
    # Quick batches are bound by this process, and more at once would only slow each other.
    running = min(origin.concurrency, origin.rate * load_time) if load_time > 0.1 else 0
    return max(1, int(queued + running))


def demand(cache: CacheSettings, keys: float) -> float:
    """Calls a second that keeping this many keys needs, at least."""
    return 0.0 if cache.refresh == "events" else keys / (cache.batch or 1) / timing.cycle(cache)


def hot_allowance(
    cache: CacheSettings, peers: Sequence[CacheSettings], declared: Mapping[str, int], load_time: float
) -> int:
    """How many hot keys fit, once the declared keys of all caches of the origin (`peers`) are served."""
    spare = HOT_SHARE * capacity(cache.origin, load_time)
    spare -= sum(demand(peer, declared.get(peer.name, 0)) for peer in peers)
    wanted = sum(demand(peer, peer.keep.hot) for peer in peers)
    return cache.keep.hot if wanted <= max(spare, 0.0) else int(cache.keep.hot * max(spare, 0.0) / wanted)


class Share:
    """One process's part of a budget, for when Redis cannot pace the fleet.

    The bucket starts at a random phase: every process loses Redis at the same moment, and full buckets
    would all be spent at once.
    """

    def __init__(self, origin: OriginSettings, processes: int, now: float) -> None:
        self.rate = origin.rate / processes
        self.concurrency = max(1, origin.concurrency // processes)
        self._tokens = random.random()
        self._at = now
        self._passed = 0

    def take(self, wanted: Sequence[int], free: int, now: float) -> tuple[list[int], float]:
        """Calls granted for each priority, given `free` slots, and the wait for the next token."""
        self._tokens = min(burst(self.rate), self._tokens + max(0.0, now - self._at) * self.rate)
        self._at = now
        granted = [0] * len(wanted)
        while self._tokens >= 1:
            ready = [p for p in Priority if wanted[p] > granted[p] and (free > 0 or p is Priority.NESTED)]
            if not ready:
                break
            # Every fifth call goes to the work that is last in line.
            self._passed = (self._passed + 1) % 5 if len(ready) > 1 else 0
            chosen = ready[-1] if self._passed == 4 else ready[0]
            granted[chosen] += 1
            self._tokens -= 1
            free -= chosen is not Priority.NESTED
        return granted, max(0.0, (1 - self._tokens) / self.rate)
