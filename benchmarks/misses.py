"""What a cached function's miss costs, beside cache-aside and two libraries that lock as warmer does."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import cashews
import msgspec
import redis
from dogpile.cache import make_region

import warmer
from benchmarks.data import TTL, Loader, Value, row
from benchmarks.network import Network, network
from benchmarks.report import Row, Target, at_most, below, require, versus
from benchmarks.timing import interleaved
from tests.support import RedisServer

CROWD = 64

Shares = Sequence[Sequence[int]]
"""The keys of each caller."""
Play = Callable[[Shares], list[list[Value]]]
"""Has all the callers read their keys at once, and gives what each got."""
Setup = Callable[[str, Loader], contextlib.AbstractContextManager[Play]]
"""Caches a function in the Redis at a URL."""


@contextlib.contextmanager
def _from_threads(read: Loader) -> Iterator[Play]:
    def call(keys: Sequence[int]) -> list[Value]:
        return [read(key) for key in keys]

    with ThreadPoolExecutor(CROWD) as pool:
        yield lambda shares: list((pool.map if len(shares) > 1 else map)(call, shares))


@contextlib.contextmanager
def with_warmer(url: str, load: Loader) -> Iterator[Play]:
    with warmer.Reader(redis=url) as reader:

        @reader.cached(ttl=TTL, name="product")
        def product(id: int) -> Value:
            return load(id)

        with _from_threads(product) as play:
            yield play


@contextlib.contextmanager
def with_cache_aside(url: str, load: Loader) -> Iterator[Play]:
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
    client: Any = redis.Redis.from_url(url)

    def product(id: int) -> Any:
        if (stored := client.get(key := f"aside:{id}")) is not None:
            return decode(stored)
        value = load(id)
        client.set(key, encode(value), ex=TTL)
        return value

    with client, _from_threads(product) as play:
        yield play


@contextlib.contextmanager
def with_dogpile(url: str, load: Loader) -> Iterator[Play]:
    arguments = {
        "url": url,
        "redis_expiration_time": 2 * TTL,
        "distributed_lock": True,
        "thread_local_lock": False,
    }
    region = make_region().configure("dogpile.cache.redis", expiration_time=TTL, arguments=arguments)

    @region.cache_on_arguments()
    def product(id: int) -> Value:
        return load(id)

    with region.backend.writer_client, _from_threads(product) as play:
        yield play


@contextlib.contextmanager
def with_cashews(url: str, load: Loader) -> Iterator[Play]:
    """It is async only, so its callers are tasks. By default they would queue for ten connections."""
    cache = cashews.Cache()
    cache.setup(url, max_connections=CROWD)

    @cache(ttl=TTL, key="cashews:{id}", lock=True)
    async def product(id: int) -> Value:
        return load(id)

    async def call(keys: Sequence[int]) -> list[Value]:
        return [await product(key) for key in keys]

    async def together(shares: Shares) -> list[list[Value]]:
        return await asyncio.gather(*map(call, shares))

    with asyncio.Runner() as runner:
        yield lambda shares: runner.get_loop().run_until_complete(together(shares))
        runner.run(cache.close())


ASIDE = "Cache-aside on redis-py"
SETUPS: dict[str, Setup] = {
    "warmer": with_warmer,
    ASIDE: with_cache_aside,
    "dogpile.cache, distributed lock": with_dogpile,
    "cashews, `lock=True`": with_cashews,
}


class Misser:
    """One contender, which is only ever asked for keys that it has not seen."""

    def __init__(self, name: str, url: str, stack: contextlib.ExitStack) -> None:
        self._name = name
        self._new_keys = itertools.count()
        self._loaded: list[int] = []
        self._asked: list[int] = []
        self._play = stack.enter_context(SETUPS[name](url, self._load))

    def _load(self, id: int) -> Value:
        self._loaded.append(id)
        return row(id)

    def time(self, callers: int, each: int) -> float:
        """Elapsed seconds over all the callers' misses."""
        shares = [list(itertools.islice(self._new_keys, each)) for _ in range(callers)]
        keys = [key for share in shares for key in share]
        self._loaded.clear()
        began = time.perf_counter()
        values = self._play(shares)
        seconds = time.perf_counter() - began
        require(sorted(self._loaded) == keys, f"{self._name} did not call the function once for each miss")
        require([*itertools.chain(*values)] == [*map(row, keys)], f"{self._name} gave a wrong value")
        self._asked += keys
        return seconds / len(keys)

    def trial(self, callers: int, turn: float) -> Callable[[], float]:
        """Opens its connections, and finds how many misses fill a turn."""
        pace = min(self.time(callers, 2) for _ in range(3))
        return partial(self.time, callers, max(3, int(turn / pace / callers)))

    def check_stored(self, url: str) -> None:
        """Through a new client, which has nothing in its memory."""
        self._loaded.clear()
        with SETUPS[self._name](url, self._load) as play:
            (values,) = play([self._asked])
        lacking = f"{len(self._loaded)} of {len(self._asked)}"
        require(not self._loaded, f"{self._name} did not store {lacking} values in Redis")
        require(values == [*map(row, self._asked)], f"{self._name} stored a wrong value")


def misses(milliseconds: float, rounds: int = 7, turn: float = 0.15) -> list[Row]:
    with RedisServer() as server, network(server, milliseconds) as way:
        rows = [way.row()]
        with contextlib.ExitStack() as stack:
            missers = {name: Misser(name, way.url, stack) for name in SETUPS}
            for callers in (1, CROWD):
                trials = {name: misser.trial(callers, turn) for name, misser in missers.items()}
                rows += _rows(way, callers, interleaved(trials, rounds))
        for misser in missers.values():
            misser.check_stored(server.url)
    return rows


def _rows(way: Network, callers: int, times: dict[str, float]) -> Iterator[Row]:
    def target(peer: str) -> Target | None:
        if not way.milliseconds and callers > 1:
            return None
        return at_most(1.3 if way.milliseconds else 2.5) if peer == ASIDE else below(1)

    work = f"A miss {way.name}, {'alone' if callers == 1 else f'{callers} threads'}"
    ours = times.pop("warmer")
    for peer, theirs in times.items():
        yield versus(work, ours * 1e6, peer, theirs * 1e6, "µs", target(peer))
