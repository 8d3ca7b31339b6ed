"""A reader's background work: reporting reads, and fetching an event's keys ahead of its start."""

import itertools
import logging
import math
import random
import threading
import time
from collections import Counter

from warmer.policy import following
from warmer.reader.cache_reader import CacheReader
from warmer.store.fleet import Fleet, Upcoming
from warmer.store.hot_keys import tracked
from warmer.store.sample import ABSENT

log = logging.getLogger("warmer")


class Upkeep:
    """For one cache."""

    def __init__(self, cache: CacheReader, fleet: Fleet) -> None:
        self.cache = cache
        self.totals: Counter[str] = Counter()
        self._fleet = fleet
        self.users: set[object] = set()  # the readers that have it open
        self._lock = threading.Lock()
        self._tracked = tracked(cache.bound.schedule, cache.settings)
        self._reads: Counter[str] = Counter()
        self._collected_at = time.monotonic()
        self._every = min(cache.settings.ttl / 10, 10.0)
        self._report_at = time.monotonic() + self._every * random.random()
        # Readers start at different times, so that Redis sees no spike from the prefetch either.
        self._head_start = random.uniform(10.0, 30.0)
        self._expect_feed_by = time.monotonic() + following.BEHIND if cache.settings.follow else math.inf
        self._prefetches: dict[Upcoming, tuple[list[str], float]] = {}

    def tick(self) -> None:
        self.collect()
        if self._reads and time.monotonic() >= self._report_at:
            self.report()
        if self._fleet.upcoming or self._prefetches:
            self._prefetch()
        if time.monotonic() >= self._expect_feed_by:
            self._expect_feed_by = math.inf
            self._warn_if_unfollowed()

    def collect(self) -> None:
        cache, before, self._collected_at = self.cache, self._collected_at, time.monotonic()
        with self._lock:  # first, so that `stats` waits for counts that another thread has just taken
            if not (cache.local.touched or any(cache.tally.values())):
                return
            tally, uses = cache.collect()
            self.totals.update(tally)
            if self._tracked:
                for (text, _, kind), count in uses.items():
                    if not kind & ABSENT:
                        self._reads[text] += count
                if len(self._reads) > 8 * self._tracked:
                    self._reads = Counter(dict(self._reads.most_common(4 * self._tracked)))
        self._fleet.add(cache.name, tally)
        cache.bound.ledger.read(tally, uses, time.monotonic() - before)

    def report(self, rewarm: bool = False) -> None:
        with self._lock:
            reads, self._reads = self._reads, Counter()
        self._report_at = time.monotonic() + self._every
        self.cache.bound.index.hot.count(dict(reads.most_common(2 * self._tracked)), self._tracked, rewarm)

    def redis_emptied(self) -> None:
        self.cache.local.recheck_all()
        self.collect()
        if self._tracked:
            with self._lock:
                self._reads |= Counter(self.cache.local.popular())
            self.report(rewarm=True)

    def _warn_if_unfollowed(self) -> None:
        """`status` cannot tell of a function that the schedule does not import."""
        if self.cache.settings.function and not self.cache.followed_at():
            log.warning(
                "No worker follows %s, so its values count as stale "
                "(list its module in `imports`, and run workers)",
                self.cache.name,
                extra={"event": "not_followed", "cache": self.cache.name},
            )

    def _prefetch(self) -> None:
        cache, now = self.cache, self.cache.clock.now()
        coming = {upcoming for upcoming in self._fleet.upcoming if upcoming.at > now}
        self._prefetches = {each: plan for each, plan in self._prefetches.items() if each in coming}
        if not cache.local.settings:
            return
        for upcoming in self._fleet.upcoming:
            left = upcoming.at - now
            if upcoming.cache != cache.name or not 0 < left < min(
                self._head_start, cache.local.settings.ttl / 2
            ):
                continue
            texts, again_at = self._prefetches.get(upcoming) or (
                self._keys(upcoming, cache.local.settings.size),
                0.0,
            )
            if now >= again_at:
                self._prefetches[upcoming] = texts, now + left / 3
                cache.prefetch([text for text in texts if not self._ready(text, upcoming)])

    def _keys(self, upcoming: Upcoming, room: int) -> list[str]:
        """At most half the local cache, so that the event does not push out everything else."""
        index, shards = self.cache.bound.index, self.cache.bound.shards.layout.shards
        keys = (text for shard in shards for page in index.members(shard, upcoming.source) for text in page)
        return list(itertools.islice(keys, max(1, room // 2)))

    def _ready(self, text: str, upcoming: Upcoming) -> bool:
        item = self.cache.local.items.get(text)
        entry = item and item.entry.at(upcoming.at)
        return bool(
            item
            and entry
            and entry.expires_at > upcoming.at
            and item.checked_until + self.cache.clock.offset > upcoming.at
        )
