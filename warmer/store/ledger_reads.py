"""Reads what the processes' ledgers have added up to. It needs a cache's name alone, and writes nothing."""

from typing import NamedTuple

from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout
from warmer.store.tops import Measure

Counts = dict[str, float]
"""One period's, with its `start`, the time `since` when it has counts, and the cache's `ttl`."""


class Listing(NamedTuple):
    since: float
    amounts: dict[str, float]


class LedgerReads:
    """Every method raises RedisUnavailable."""

    def __init__(self, link: Link, layout: Layout, cache: str) -> None:
        self._link = link
        self._prefixes = [f"{prefix}{cache}:ledger:" for prefix in layout.prefixes]
        self._home = layout.shard(cache)

    def minutes(self) -> list[Counts]:
        """In no order, and perhaps with some that are over an hour old."""
        return self._periods("minutes", [self._home])

    def hours(self) -> list[Counts]:
        """Likewise. Each shard has counts of its own for an hour."""
        return self._periods("hours", list(range(len(self._prefixes))))

    def listings(self, measure: Measure) -> list[Listing]:
        """Of this period and the one before."""
        keys = [f"{self._prefixes[self._home]}{measure}:{turn}" for turn in (0, 1)]
        stored = self._link.one(scripts.command(self._home, "MGET", *keys))
        return [
            Listing(since, {text.decode(): amount for text, amount, _ in rows})
            for since, _, rows in map(scripts.decode, filter(None, stored))
        ]

    def _periods(self, name: str, shards: list[int]) -> list[Counts]:
        calls = [scripts.command(shard, "HVALS", self._prefixes[shard] + name) for shard in shards]
        return [
            {count.decode(): amount for count, amount in scripts.decode(packed).items()}
            for reply in self._link.require(calls)
            for packed in reply
        ]
