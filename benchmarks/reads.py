"""What one read costs: from the local cache, from Redis, and for larger values."""

from collections.abc import Sequence
from typing import Any

import cachebox
import msgspec

from benchmarks import data
from benchmarks.contenders import Lineup, cachebox_cached, lineup
from benchmarks.report import Row, Target, at_least, at_most, speedup, versus
from benchmarks.timing import Contender, time_reads

Match = tuple[str, Contender, Contender, Target | None]


def play(
    peers: Lineup, matches: Sequence[Match], keys: Sequence[Any] = data.HOT_KEYS, **how: Any
) -> list[Row]:
    contenders = dict.fromkeys(each for _, ours, theirs, _ in matches for each in (ours, theirs))
    times = time_reads(peers.admin, list(contenders), keys, **how)
    return [
        speedup(work, times[ours], peer.name, times[peer], target) for work, ours, peer, target in matches
    ]


def local() -> list[Row]:
    row = data.flat
    with lineup() as peers:
        get, get_async = peers.warmer(row, "local"), peers.warmer(row, "local", awaited=True)
        cached = peers.warmer(row, "local", method="cached")
        cached_async = peers.warmer(row, "local", method="cached", awaited=True)
        box, cashews = cachebox_cached(row), peers.cashews(row, "local")
        cachekit_async = peers.cachekit(row, awaited=True)
        return play(
            peers,
            [
                ("`get`", get, box, at_least(2.4)),
                ("Decorator", cached, peers.cachekit(row), at_least(15)),
                ("Async decorator", cached_async, cachekit_async, at_least(15)),
                ("Async decorator", cached_async, cashews, at_least(15)),
                ("Async `get`", get_async, cachekit_async, at_least(15)),
                ("Async `get`", get_async, cashews, at_least(15)),
                ("Decorator", cached, box, at_least(1.36)),
                ("Decorator", cached, peers.dogpile(row, "local"), None),
                ("Decorator", cached, peers.cachekit(row, shared=False), None),
                ("Async decorator", cached_async, peers.cashews(row, "local", shared=False), None),
            ],
        )


def from_redis() -> list[Row]:
    row = data.flat
    with lineup() as peers:
        get_async = peers.warmer(row, "redis", awaited=True)
        cached = peers.warmer(row, "redis", method="cached")
        cached_async = peers.warmer(row, "redis", method="cached", awaited=True)
        rows = play(
            peers,
            [
                ("`get`", peers.warmer(row, "redis"), peers.redis_py(row), at_least(1)),
                ("Async `get`", get_async, peers.redis_py(row, awaited=True), None),
                ("Decorator", cached, peers.dogpile(row, "redis"), None),
                ("Async decorator", cached_async, peers.cashews(row, "redis"), None),
            ],
        )
        ours, mget = peers.warmer(row, "redis", method="get_many"), peers.redis_py(row, many=True)
        times = time_reads(peers.admin, [ours, mget], [data.HOT_KEYS])
        many = versus(
            "`get_many`, 100 keys", times[ours] * 1e6, mget.name, times[mget] * 1e6, "µs", at_most(1.5)
        )
        return [rows[0], many, *rows[1:]]


def nested() -> list[Row]:
    rows = []
    for load, keys in ((data.nested_1kb, data.HOT_KEYS), (data.nested_100kb, data.HOT_KEYS[:10])):
        size = f"{len(msgspec.msgpack.encode(load(keys[0]))) / 1000:.0f} KB"
        with lineup() as peers:
            get = peers.warmer(load, "local")
            shallow = cachebox_cached(load)
            deep = cachebox_cached(load, postprocess=cachebox.postprocess_deepcopy_mutables)
            shallow.name, deep.name = "cachebox, sharing inner objects", "cachebox, deep copy"
            matches: list[Match] = [
                (f"Local hit, {size}", get, peer, None) for peer in (shallow, deep, peers.cachekit(load))
            ]
            target = at_least(1) if load is data.nested_100kb else None
            matches.append((f"Redis hit, {size}", peers.warmer(load, "redis"), peers.redis_py(load), target))
            rows += play(peers, matches, keys)
    return rows
