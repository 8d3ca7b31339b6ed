"""The Redis that a fleet is leaving. It gets only commands that read, and no script."""

import heapq
from dataclasses import replace

from warmer.config import CacheSettings, OriginSettings, Schedule
from warmer.config.other_redis import OtherRedis
from warmer.config.servers import CLUSTER_SHARDS
from warmer.errors import WarmerError
from warmer.store.apps import App
from warmer.store.budget import Budget, OriginState
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.topology import connect
from warmer.store.hot_keys import idle_of
from warmer.store.layout import PAGE, Layout

_TIMEOUT = 2.0
_MOST_DOUBLINGS = 40.0


class Predecessor:
    """Every method raises RedisUnavailable. `schedule` gives the namespace, unless the URL does."""

    def __init__(self, other: OtherRedis, schedule: Schedule) -> None:
        self._other = other
        self._schedule = replace(schedule, redis=other.redis, namespace=other.namespace or schedule.namespace)
        self._connect()

    def find(self) -> None:
        """Learn whether it is a cluster. Raises WarmerError if no fleet has used it."""
        redis, namespace = self._other.redis, self._schedule.namespace
        if redis.kind == "single" and b"cluster_enabled:1" in self._link.one(
            scripts.command(0, "INFO", "cluster")
        ):
            redis = replace(redis, kind="cluster", shards=self._other.shards or CLUSTER_SHARDS)
            self._schedule = replace(self._schedule, redis=redis)
            self.close()
            self._connect()
        shard, key = self._layout.shared("fleet")
        if not self._link.one(scripts.command(shard, "EXISTS", key)):
            remedy = "add ?shards=N" if redis.kind == "cluster" else "check the database's number"
            raise WarmerError(
                f"it holds nothing of the namespace {namespace!r} ({remedy}, or add ?namespace=NAME)"
            )

    def reads(self, cache: CacheSettings, most: int) -> dict[str, float]:
        """The hottest keys, with their read counts as these have faded by now. See `count.lua`."""
        counts: dict[str, float] = {}
        for shard, prefix in enumerate(self._layout.prefixes):
            counts |= self._shards_reads(shard, f"{prefix}{cache.name}:", idle_of(cache), most)
        return dict(heapq.nlargest(most, counts.items(), key=lambda each: each[1]))

    def usage(self, origin: OriginSettings, app: App) -> OriginState:
        """What its fleet takes of an origin."""
        return Budget(self._link, self._layout, origin, app, "").state(self.now(0), history=True)

    def now(self, shard: int) -> float:
        seconds, microseconds = self._link.one(scripts.command(shard, "TIME"))
        return int(seconds) + int(microseconds) / 1e6

    def close(self) -> None:
        self._link.close()

    def _connect(self) -> None:
        self._layout = Layout(self._schedule)
        self._link = Link(connect(self._schedule.redis, _TIMEOUT, self._layout.slots), _TIMEOUT)

    def _shards_reads(self, shard: int, prefix: str, idle: float, most: int) -> dict[str, float]:
        now, clock = self.now(shard), self._link.one(scripts.command(shard, "GET", f"{prefix}hot:clock"))
        at, half_lives = scripts.decode(clock) if clock else (0.0, 0.0)
        half_lives += (now - at) / idle
        counts: dict[str, float] = {}
        start = 0
        while len(counts) < most:
            words = "ZREVRANGE", f"{prefix}hot", start, start + PAGE - 1, "WITHSCORES"
            if not (flat := self._link.one(scripts.command(shard, *words))):
                break
            last_reads = self._link.one(scripts.command(shard, "ZMSCORE", f"{prefix}seen", *flat[::2]))
            for text, score, read_at in zip(flat[::2], flat[1::2], last_reads, strict=True):
                if float(read_at or 0) > now - idle:
                    counts[text.decode()] = 2 ** min(float(score) - half_lives, _MOST_DOUBLINGS)
            start += PAGE
        return counts
