"""The reads of a sample of a cache's keys, on their way to `lua/sample.lua`.

Whether cache-aside would have missed depends on every process's reads of a key, so all processes sample the
same keys: those whose hash is lowest. Redis sets the share, and samples every key while few are in use.
Only misses and values are counted from the sample. A key has about one of each in a ttl however hot it is,
so a skewed load does not make the estimate swing.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import Any
from zlib import crc32

from warmer.store.layout import pages
from warmer.store.shards import Shards

SIZE = 2000
"""The most keys of one cache that are sampled."""

# The kinds of a use.
ABSENT = 1  # as the entry's flag
OUTDATED = 2  # the value had been invalidated gently
WAITED = 4
INVALIDATED = 8  # the read found the value before this one invalidated
ASKED_FOR = 16  # no read, but a load that one asked for

Use = tuple[str, float, int]
"""A key's text, its value's `as_of`, and the kind."""

_RANKS = 2**32
_SCATTER = 0xC2B2AE35  # unrelated to those that give a key its slot and its jitter


def rank_of(text: str) -> int:
    return crc32(text.encode()) * _SCATTER % _RANKS


def size_of_each(shards: Shards) -> int:
    return math.ceil(SIZE / len(shards.prefixes))


class Sample:
    """Not for two threads at once, but `send` needs no lock."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._uses: dict[Use, list[Any]] = {}  # each one's rank, first and last time, and count
        self._share = 1.0
        self._shares = dict.fromkeys(shards.layout.shards, 1.0)

    def add(self, uses: Iterable[tuple[Use, int]], since: float, until: float) -> None:
        """Each with its count. They are taken to be spread evenly over the time."""
        pending, span, below = self._uses, until - since, self._share * _RANKS
        for use, count in uses:
            if known := pending.get(use):
                known[2] = until - span / (count + 1)
                known[3] += count
            elif (rank := rank_of(use[0])) < below:
                pending[use] = [rank, since + span / (count + 1), until - span / (count + 1), count]
        if len(pending) > 2 * SIZE:
            cut = max(1, sorted(known[0] for known in pending.values())[SIZE])
            self._uses = {use: known for use, known in pending.items() if known[0] < cut}
            self._share = cut / _RANKS

    def take(self) -> tuple[dict[Use, list[Any]], float]:
        """What has been added, and the share of the keys that it covers."""
        taken = self._uses, self._share
        self._uses, self._share = {}, max(self._shares.values())
        return taken

    def send(self, uses: dict[Use, list[Any]], share: float) -> None:
        """Raises RedisUnavailable."""
        shards, by_shard = self._shards, dict[int, list[tuple[Any, ...]]]()
        for (text, as_of, kind), (rank, first, last, count) in sorted(uses.items(), key=_in_order):
            field = hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()[:12]
            row = field, rank, as_of, kind, first, last, count
            by_shard.setdefault(shards.layout.shard(shards.cache.name, text), []).append(row)
        terms = {"share": share, "size": size_of_each(shards)}
        calls = [
            shards.call("sample", shard, uses=page, missing_ttl=shards.cache.missing_ttl, **terms)
            for shard, rows in by_shard.items()
            for page in pages(rows)
        ]
        # A page at a time for one shard, so that Redis serves reads in between.
        for group in pages(calls, len(self._shares)):
            for call, reply in zip(group, shards.link.require(group), strict=True):
                self._shares[call.shard] = reply


def _in_order(item: tuple[Use, list[Any]]) -> tuple[float, float]:
    (_, as_of, _), (_, first, *_) = item
    return as_of, first
