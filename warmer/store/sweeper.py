"""Deletes what removed caches have left in Redis.

Should one come back in mid-sweep, it finds what an eviction would have left: misses, and an index to rebuild.
"""

import logging
import math
import time

from warmer.store.connection import scripts
from warmer.store.connection.server import Server
from warmer.store.layout import pages
from warmer.store.store import Store

log = logging.getLogger("warmer")

SILENCE = 7 * 86400.0
FIRST_LOOK = 60.0  # after a long stop of the whole fleet, the apps get time to name their caches
LOOK_EVERY = 3600.0
STEP = 2000  # keys of Redis, of any kind, that one step looks through
_MOST_CACHES = 20  # in one pass


class Sweeper:
    """Any number may run. One pass scans each primary once."""

    def __init__(self, store: Store) -> None:
        self._link, self._layout, self._census = store.link, store.layout, store.census
        self._clock = store.clock
        self._shards = {prefix.encode(): shard for shard, prefix in enumerate(store.layout.prefixes)}
        # No namespace holds a brace or a character that a pattern would take for its own.
        self._pattern = store.layout.prefixes[0].partition("{")[0] + "{*"
        self._look_at = time.monotonic() + FIRST_LOOK
        self._caches: set[str] = set()
        self._primaries: list[Server | None] = []
        self._cursors: dict[int, bytes] = {}  # by a shard of each server that is still to be scanned

    def step(self) -> None:
        """Raises RedisUnavailable, and then goes on where it was."""
        if not self._caches and time.monotonic() < self._look_at:
            return
        self._look_at = time.monotonic() + LOOK_EVERY
        unused = self._unused()
        if not self._caches or self._primaries != self._link.topology.primaries:
            self._begin(unused)
        self._caches &= unused
        if self._caches and self._cursors:
            self._scan()
        if self._caches and not self._cursors:
            self._finish()

    def _unused(self) -> set[str]:
        unused = self._census.unnamed(SILENCE, _MOST_CACHES)
        for name in list(unused):
            if (written_at := self._written_at(name)) > self._clock.now() - SILENCE:
                self._census.name([name], written_at)
                unused.remove(name)
        return unused

    def _written_at(self, cache: str) -> float:
        """A `set` by 0.1.0 shows nowhere else."""
        calls = [
            scripts.command(shard, "HGET", f"{prefix}{cache}:meta", "out_of_turn")
            for shard, prefix in enumerate(self._layout.prefixes)
        ]
        return max(float(at or -math.inf) for at in self._link.require(calls))

    def _begin(self, caches: set[str]) -> None:
        self._caches, self._primaries = caches, list(self._link.topology.primaries)
        servers = {server: shard for shard, server in enumerate(self._primaries)}
        self._cursors = dict.fromkeys(servers.values(), b"0")

    def _scan(self) -> None:
        at, cursor = next(iter(self._cursors.items()))
        cursor, keys = self._link.one(
            scripts.command(at, "SCAN", cursor, "MATCH", self._pattern, "COUNT", STEP)
        )
        caches, theirs = {name.encode() for name in self._caches}, dict[int, list[bytes]]()
        for key in keys:
            head, brace, rest = key.partition(b"}:")
            if (shard := self._shards.get(head + brace)) is not None and rest.partition(b":")[0] in caches:
                theirs.setdefault(shard, []).append(key)
        self._link.require(
            [
                scripts.command(shard, "UNLINK", *page)
                for shard, found in theirs.items()
                for page in pages(found)
            ]
        )
        self._cursors[at] = cursor
        if cursor == b"0":
            del self._cursors[at]

    def _finish(self) -> None:
        self._census.forget(self._caches)
        for name in sorted(self._caches):
            extra = {"event": "cache_swept", "cache": name}
            log.info("Deleted what was left of %s, which nobody has named for a week", name, extra=extra)
        self._caches, self._look_at = set(), 0.0  # there may be more
