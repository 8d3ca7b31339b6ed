"""The local cache's hit ratio on a recorded trace, through the real reader."""

import functools

import warmer
from benchmarks import data
from benchmarks.report import Row, at_least, require, versus
from tests.support import RedisServer

_SLOTS = 1000


def hit_ratio(keys: list[int]) -> list[Row]:
    lru = functools.lru_cache(_SLOTS)(data.row)
    settings = data.cache_settings(data.flat, origin="fast", local={"size": _SLOTS})
    with (
        RedisServer() as server,
        warmer.Reader(
            redis=server.url, origins={"fast": {"rate": "100000/s"}}, caches={"p": settings}
        ) as reader,
    ):
        get = reader.cache("p").get
        for key in keys:
            require(get(key) == lru(key), f"warmer gave a wrong value for {key}")
        reads = reader.stats()["p"]
    require(reads["local"] + reads["redis"] + reads["origin"] == len(keys), f"reads went uncounted: {reads}")
    ours, theirs = (100 * hits / len(keys) for hits in (reads["local"], lru.cache_info().hits))
    work = f"Local hits of {len(keys):,} reads, {_SLOTS:,} slots"
    return [versus(work, ours, "`functools.lru_cache`", theirs, "%", at_least(1))]
