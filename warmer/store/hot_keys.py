"""One cache's read counts, which all of its revisions share."""

import heapq
import math
from collections.abc import Mapping

from warmer.config import CacheSettings, Schedule
from warmer.errors import RedisUnavailable
from warmer.store.layout import PAGE
from warmer.store.shards import Shards

_LEAST_TRACKED = 1000


def tracked(schedule: Schedule, cache: CacheSettings) -> int:
    """How many keys' reads are worth counting: those that `hot` may keep, or rewarm first."""
    sets = [cache.keep, *(e.warm[cache.name] for e in schedule.events.values() if cache.name in e.warm)]
    if not any(keyset.hot or keyset.declared for keyset in sets):
        return 0
    return max(_LEAST_TRACKED, *(keyset.hot for keyset in sets))


def idle_of(cache: CacheSettings) -> float:
    """After this a key that is not read is no longer hot. It is also the half-life of a read."""
    return cache.keep.idle or 5 * cache.ttl


class HotKeys:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._link = shards.link
        self.idle = idle_of(shards.cache)

    def count(
        self, reads: Mapping[str, float], most: int, rewarm: bool = False, insist: bool = False
    ) -> None:
        """Add read counts, of which the `most` hottest will be asked for. `insist` raises if that fails."""
        size, send = self._per_shard(2 * most), self._link.require if insist else self._link.run
        for shard, page in self._shards.split(reads):
            counts = [reads[text] for text in page]
            send(
                [
                    self._shards.call(
                        "count",
                        shard,
                        texts=page,
                        counts=counts,
                        half_life=self.idle,
                        size=size,
                        rewarm=rewarm,
                    )
                ]
            )

    def hottest(self, most: int, idle: float | None = None) -> list[str]:
        scored: list[tuple[float, bytes]] = []
        for shard in self._shards.layout.shards:
            start, enough, more = 0, len(scored) + self._per_shard(most), most > 0
            while more and len(scored) < enough:
                call = self._shards.call("hottest", shard, start=start, size=PAGE, idle=idle or self.idle)
                reply = self._link.run([call])[0]
                if isinstance(reply, RedisUnavailable):
                    break
                more, start = reply[0], start + PAGE
                scored += zip(reply[2], reply[1], strict=True)
        return [text.decode() for _, text in heapq.nlargest(most, scored)]

    def _per_shard(self, total: int) -> int:
        shards = len(self._shards.layout.shards)
        return total if shards == 1 else math.ceil(1.5 * total / shards) + 20
