"""Ends values at a cutover that no index has opened. They stay in Redis, as any expired value does."""

from collections.abc import Collection, Iterable
from typing import Any

from warmer.store.connection import scripts
from warmer.store.layout import PAGE, pages
from warmer.store.shards import Shards


def cut_off(shards: Shards, instants: Collection[float], texts: Iterable[str]) -> None:
    """Also the values that these keys get until then. Raises RedisUnavailable."""
    for shard, page in shards.split(texts):
        _step(shards, shard, instants, texts=page)


def cut_off_loads(shards: Shards, instants: Collection[float], texts: Iterable[str]) -> None:
    """Only the values that they get from now on, so it touches no stored value and no index."""
    for shard, page in shards.split(texts):
        _step(shards, shard, instants, texts=page, spare_stored=True)


def cut_off_all(shards: Shards, shard: int, instants: Collection[float]) -> None:
    """As `cut_off`, for every key of the cache in one shard."""
    prefix, cursor = f"{shards.prefixes[shard]}v:".encode(), b"0"
    _step(shards, shard, instants, texts=[], all=True)  # first, for the values that are stored meanwhile
    while True:
        # Names hold no character that a pattern would take for its own.
        scan = scripts.command(shard, "SCAN", cursor, "MATCH", prefix + b"*", "COUNT", PAGE)
        cursor, names = shards.link.one(scan)
        for page in pages([name.removeprefix(prefix) for name in names], shards.page_size):
            _step(shards, shard, instants, texts=page, all=True)
        if cursor == b"0":
            return


def _step(shards: Shards, shard: int, instants: Collection[float], **which: Any) -> None:
    linger = shards.cache.origin.timeout + 1
    shards.link.one(shards.call("cut_off", shard, instants=list(instants), linger=linger, **which))
