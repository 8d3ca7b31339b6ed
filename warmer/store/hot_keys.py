"""One cache's read counts, which all of its revisions share."""

import heapq
import math
from collections.abc import Mapping

from warmer.errors import RedisUnavailable
from warmer.store.layout import PAGE
from warmer.store.shards import Shards


class HotKeys:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._link = shards.link
        self.idle = shards.cache.keep.idle or 5 * shards.cache.ttl

    def count(self, reads: Mapping[str, int], most: int, rewarm: bool = False) -> None:
        """Add read counts, of which the `most` hottest will be asked for."""
        size = self._per_shard(2 * most)
        for shard, page in self._shards.split(reads):
            counts = [reads[text] for text in page]
            self._link.run(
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
