"""What `set` and `invalidate` cost, beside redis-py's SET and DEL."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import redis

import warmer
from benchmarks import data
from benchmarks.network import network, timed
from benchmarks.report import Row, at_most, require, versus
from benchmarks.timing import ROUNDS, interleaved
from tests.support import RedisServer, apart

_CACHES = {"product": data.cache_settings(data.flat)}
_changes = itertools.count()


class _Warmer:
    def __init__(self, reader: warmer.Reader, direct: str) -> None:
        cache = reader.cache("product")
        self.set, self.drop = cache.set, cache.invalidate
        self._direct = direct

    def stored(self, keys: range) -> dict[int, Any]:
        """What another process finds in Redis."""
        with apart(warmer.Reader(redis=self._direct, caches=_CACHES)) as other:
            results = {key: other.cache("product").lookup(key) for key in keys}
        return {key: result.value for key, result in results.items() if result.source == "redis"}


class _Plain:
    def __init__(self, client: Any) -> None:
        self._client, self._encode = client, msgspec.msgpack.Encoder().encode

    def set(self, key: int, value: data.Value) -> Any:
        return self._client.set(f"plain:{key}", self._encode(value), ex=data.TTL)

    def drop(self, key: int) -> Any:
        return self._client.delete(f"plain:{key}")

    def stored(self, keys: range) -> dict[int, Any]:
        found = self._client.mget([f"plain:{key}" for key in keys])
        return {key: msgspec.msgpack.decode(raw) for key, raw in zip(keys, found, strict=True) if raw}


def _each(write: Callable[..., Any], *arguments: Any) -> None:
    require(all(map(write, *arguments)), "Redis did not take a write")


def _sample(keys: range) -> range:
    return keys[:: max(1, len(keys) // 20)]


def _time_sets(writer: _Warmer | _Plain, keys: range) -> float:
    change = next(_changes)
    values = [data.row(key) | {"stock": change} for key in keys]
    seconds = timed(_each, writer.set, keys, values)
    require(writer.stored(_sample(keys)) == {key: values[key] for key in _sample(keys)}, "a set was lost")
    return seconds / len(keys)


def _time_drops(writer: _Warmer | _Plain, keys: range) -> float:
    _time_sets(writer, keys)
    seconds = timed(_each, writer.drop, keys)
    require(not writer.stored(_sample(keys)), "an invalidation left its value")
    return seconds / len(keys)


def writes(rounds: int = ROUNDS, count: int = 1000) -> list[Row]:
    return [*_writes(0, range(count), rounds), *_writes(2, range(max(1, count // 25)), rounds)]


def _writes(milliseconds: float, keys: range, rounds: int) -> list[Row]:
    with (
        RedisServer() as server,
        network(server, milliseconds) as way,
        warmer.Reader(redis=way.url, caches=_CACHES) as reader,
        redis.Redis.from_url(way.url) as client,
    ):
        writers = _Warmer(reader, server.url), _Plain(client)
        for writer in writers:
            _time_drops(writer, keys[:20])
        rows = [way.row()]
        for work, measure, peer, target in (
            ("`set`", _time_sets, "redis-py SET + msgspec", None),
            ("`invalidate`", _time_drops, "redis-py DEL", at_most(1.5)),
        ):
            times = interleaved({writer: partial(measure, writer, keys) for writer in writers}, rounds)
            ours, theirs = (seconds * 1e6 for seconds in times.values())
            rows.append(versus(f"{work} {way.name}", ours, peer, theirs, "µs", target))
    return rows
