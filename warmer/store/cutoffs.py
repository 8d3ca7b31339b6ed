"""Ends values at a cutover that no index has opened. They stay in Redis, as any expired value does."""

from collections.abc import Collection, Iterable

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
    cursor = b"0"
    while (cursor := _step(shards, shard, instants, cursor=cursor)) != b"0":
        pass


def _step(shards: Shards, shard: int, instants: Collection[float], **which: object) -> bytes:
    linger = shards.cache.origin.timeout + 1
    call = shards.call("cut_off", shard, instants=list(instants), linger=linger, **which)
    return bytes(shards.link.one(call))
