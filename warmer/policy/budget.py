"""Sharing an origin's budget: between kinds of work, between caches, and between lone processes."""

import enum
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from warmer.config.settings import CacheSettings, OriginSettings, Schedule
from warmer.policy import timing

HOT_SHARE = 0.8
"""Kept keys may plan on this much of a budget. The rest is for misses."""


class Priority(enum.IntEnum):
    NESTED = 0  # a loader waits for it while holding a slot, so it needs none of its own
    READER = 1
    EVENT = 2
    ROUTINE = 3


class Lane(NamedTuple):
    """Calls that one cache wants at one priority."""

    priority: Priority
    cache: str
    calls: int
    waited: float  # seconds since it was last served
    limited: bool  # the cache shares its origin


class Holding(NamedTuple):
    """The slots that a process uses."""

    by_cache: Mapping[str, int] = {}
    background: int = 0

    @property
    def total(self) -> int:
        return sum(self.by_cache.values())


def background_slots(concurrency: int) -> int:
    """The most that events and routine reloads hold. A slot cannot be taken back when a reader needs it."""
    return max(1, concurrency - max(1, concurrency // 8))


def cache_slots(concurrency: int) -> int:
    """The most that one cache holds, if its origin has others."""
    return max(1, concurrency - max(1, concurrency // 4))


def shares_origin(cache: CacheSettings, schedule: Schedule) -> bool:
    others = (other for other in schedule.caches.values() if other.name != cache.name)
    return any(other.origin.name == cache.origin.name for other in others)


def burst(rate: float) -> float:
    """The most calls that may start together: a twentieth of a second's worth."""
    return max(1.0, rate / 20)


def capacity(origin: OriginSettings, load_time: float) -> float:
    """Background calls a second that the budget allows, when each takes `load_time`."""
    return (
        min(origin.rate, background_slots(origin.concurrency) / load_time) if load_time > 0 else origin.rate
    )


def window(cache: CacheSettings, load_time: float, round_trip: float = 0.0) -> int:
    """Calls for a worker to have in hand: enough to keep the budget busy, few enough to start soon."""
    origin = cache.origin
    queued = min(origin.rate / 2, min(origin.concurrency, 4) if cache.batch else origin.concurrency * 4, 256)
    # Quick batches are bound by this process, and more at once would only slow each other.
    running = min(origin.concurrency, origin.rate * load_time) if load_time > 0.1 else 0
    # Between its claim and its next due time, a key spends about four round trips away from the origin.
    travelling = (
        min(capacity(origin, load_time) * 4 * round_trip, 4 if cache.batch else 256) if load_time else 0
    )
    return max(1, int(queued + running + travelling))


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
        self.origin = origin
        self.rate = origin.rate / processes
        self.concurrency = max(1, origin.concurrency // processes)
        self._tokens = random.random()
        self._at = now
        self._passed = 0

    def take(
        self, lanes: Sequence[Lane], holding: Holding, slots: int, now: float
    ) -> tuple[list[int], float]:
        """Calls granted to each lane, out of `slots`, and the wait for the next token."""
        self._tokens = min(burst(self.rate), self._tokens + max(0.0, now - self._at) * self.rate)
        self._at = now
        granted, held, background = [0] * len(lanes), Counter(holding.by_cache), holding.background

        def has_room(lane: Lane) -> bool:
            if lane.priority is Priority.NESTED or held.total() >= slots:
                return lane.priority is Priority.NESTED
            within = not lane.limited or held[lane.cache] < cache_slots(slots)
            if lane.priority is Priority.READER:
                return within
            owed = background < max(1, cache_slots(slots) // 4)
            spare = bool(lane.limited and held[lane.cache])  # the last is for a cache that has none
            return owed or (within and background + spare < background_slots(slots))

        while self._tokens >= 1:
            ready = [at for at, lane in enumerate(lanes) if lane.calls > granted[at] and has_room(lane)]
            if not (priorities := sorted({lanes[at].priority for at in ready})):
                break
            # Every fifth call goes to the work that is last in line.
            self._passed = (self._passed + 1) % 5 if len(priorities) > 1 else 0
            priority = priorities[-1] if self._passed == 4 else priorities[0]
            at = min((at for at in ready if lanes[at].priority is priority), key=granted.__getitem__)
            granted[at] += 1
            self._tokens -= 1
            held[lanes[at].cache] += priority is not Priority.NESTED
            background += priority > Priority.READER
        return granted, max(0.0, (1 - self._tokens) / self.rate)
