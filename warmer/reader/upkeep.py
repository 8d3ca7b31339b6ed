"""A reader's background work: reporting reads, and fetching an event's keys ahead of its start."""

import itertools
import random
import threading
import time
from collections import Counter

from warmer.loading.runtime import Runtime
from warmer.reader.tiers import Tiers
from warmer.store.fleet import Upcoming

_LEAST_TRACKED = 1000


def tracked(tiers: Tiers) -> int:
    """How many keys' reads are worth counting: those that `hot` may keep, or rewarm first."""
    settings, schedule = tiers.settings, tiers.runtime.schedule
    sets = [
        settings.keep,
        *(e.warm[settings.name] for e in schedule.events.values() if settings.name in e.warm),
    ]
    if not any(keyset.hot or keyset.declared for keyset in sets):
        return 0
    return max(_LEAST_TRACKED, *(keyset.hot for keyset in sets))


class Upkeep:
    """For one cache."""

    def __init__(self, runtime: Runtime, tiers: Tiers) -> None:
        self.tiers = tiers
        self.totals: Counter[str] = Counter()
        self._runtime = runtime
        self._lock = threading.Lock()
        self._tracked = tracked(tiers)
        self._reads: Counter[str] = Counter()
        self._every = min(tiers.settings.ttl / 10, 10.0)
        self._report_at = time.monotonic() + self._every * random.random()
        # Readers start at different times, so that Redis sees no spike from the prefetch either.
        self._head_start = random.uniform(10.0, 30.0)
        self._prefetches: dict[Upcoming, tuple[list[str], float]] = {}

    def tick(self) -> None:
        self.collect()
        if self._reads and time.monotonic() >= self._report_at:
            self.report()
        if self._runtime.fleet.upcoming or self._prefetches:
            self._prefetch()

    def collect(self) -> None:
        tiers = self.tiers
        if not (tiers.local.touched or any(tiers.tally.values())):
            return
        with self._lock:
            tally, reads = tiers.collect()
            self.totals.update(tally)
            if self._tracked:
                self._reads.update(reads)
                if len(self._reads) > 8 * self._tracked:
                    self._reads = Counter(dict(self._reads.most_common(4 * self._tracked)))
        self._runtime.fleet.add(tiers.cache.name, tally)

    def report(self, rewarm: bool = False) -> None:
        with self._lock:
            reads, self._reads = self._reads, Counter()
        self._report_at = time.monotonic() + self._every
        self.tiers.cache.index.count(dict(reads.most_common(2 * self._tracked)), self._tracked, rewarm)

    def redis_emptied(self) -> None:
        self.tiers.local.recheck_all()
        self.collect()
        if self._tracked:
            with self._lock:
                self._reads |= Counter(self.tiers.local.popular())
            self.report(rewarm=True)

    def _prefetch(self) -> None:
        tiers, now = self.tiers, self._runtime.clock.now()
        self._prefetches = {
            upcoming: plan for upcoming, plan in self._prefetches.items() if upcoming.at > now
        }
        if not tiers.local.settings:
            return
        for upcoming in self._runtime.fleet.upcoming:
            left = upcoming.at - now
            if upcoming.cache != tiers.cache.name or not 0 < left < min(
                self._head_start, tiers.local.settings.ttl / 2
            ):
                continue
            texts, again_at = self._prefetches.get(upcoming) or (
                self._keys(upcoming, tiers.local.settings.size),
                0.0,
            )
            if now >= again_at:
                self._prefetches[upcoming] = texts, now + left / 3
                tiers.prefetch([text for text in texts if not self._ready(text, upcoming)])

    def _keys(self, upcoming: Upcoming, room: int) -> list[str]:
        """At most half the local cache, so that the event does not push out everything else."""
        index, shards = self.tiers.cache.index, self._runtime.layout.shards
        keys = (text for shard in shards for page in index.members(shard, upcoming.source) for text in page)
        return list(itertools.islice(keys, max(1, room // 2)))

    def _ready(self, text: str, upcoming: Upcoming) -> bool:
        item = self.tiers.local.items.get(text)
        entry = item and item.entry.at(upcoming.at)
        return bool(
            item
            and entry
            and entry.expires_at > upcoming.at
            and item.checked_until + self.tiers.clock.offset > upcoming.at
        )
