"""warmer and its peers on one Redis, each set up as its documentation shows."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import cachebox
import cachekit
import cashews
import msgspec
import redis
from cachekit.backends.redis import RedisBackend
from dogpile.cache import make_region

import warmer
from benchmarks.data import HOT_KEYS, TTL, Loader, Value, cache_settings
from benchmarks.timing import Contender, Tier
from tests.support import RedisServer

_SLOTS = 10_000  # warmer's default
# Unique in the process, since cachekit's L1 is.
_names = (f"cache{number}" for number in itertools.count())


def cachebox_cached(load: Loader, **options: Any) -> Contender:
    read = cachebox.cached(cachebox.TTLCache(_SLOTS, TTL), **options)(load)
    return Contender("cachebox `@cached`", "local", read, load)


def warmer_get(reader: warmer.Reader, name: str, load: Loader, tier: Tier) -> Contender:
    return Contender("warmer", tier, reader.cache(name).get, load, served=lambda: reader.stats()[name][tier])


class Lineup:
    """Makes contenders that share a server and an event loop, and no keys."""

    def __init__(self, server: RedisServer, stack: contextlib.ExitStack) -> None:
        self.url: str = server.url
        self.admin: redis.Redis = server.admin
        self._stack = stack
        self._loop = stack.enter_context(asyncio.Runner()).get_loop()

    def warmer(self, load: Loader, tier: Tier, *, method: str = "get", awaited: bool = False) -> Contender:
        """`method` is `get`, `get_many` or `cached`."""
        name = next(_names)
        options: dict[str, Any] = {} if tier == "local" else {"local": False}
        caches = {} if method == "cached" else {"caches": {name: cache_settings(load, **options)}}
        reader: warmer.Reader | warmer.AsyncReader
        if awaited:
            reader = closing = warmer.AsyncReader(redis=self.url, **caches)
            self._stack.callback(lambda: self._loop.run_until_complete(closing.aclose()))
        else:
            reader = self._stack.enter_context(warmer.Reader(redis=self.url, **caches))
        if method == "cached":
            read: Any = reader.cached(ttl=TTL, name=name, **options)(_function(load, awaited))
        else:
            read = getattr(reader.cache(name), method)
        expected = _each(load) if method == "get_many" else load
        loop = self._loop if awaited else None
        return Contender("warmer", tier, read, expected, loop, lambda: reader.stats()[name][tier])

    def redis_py(self, load: Loader, *, many: bool = False, awaited: bool = False) -> Contender:
        """The default pooled client with hiredis, and msgspec's MessagePack decoder."""
        prefix, decode = next(_names), msgspec.msgpack.Decoder().decode
        client: Any = self._stack.enter_context(redis.Redis.from_url(self.url))
        for key in HOT_KEYS:
            client.set(f"{prefix}:{key}", msgspec.msgpack.encode(load(key)), ex=TTL)

        def get(key: int) -> Any:
            return decode(client.get(f"{prefix}:{key}"))

        def get_many(keys: list[int]) -> Any:
            found = client.mget([f"{prefix}:{key}" for key in keys])
            return {key: decode(raw) for key, raw in zip(keys, found, strict=True) if raw is not None}

        async def get_awaited(key: int) -> Any:
            return decode(await client.get(f"{prefix}:{key}"))

        if awaited:
            client = redis.asyncio.Redis.from_url(self.url)
            self._stack.callback(lambda: self._loop.run_until_complete(client.aclose()))
            return Contender("redis.asyncio GET + msgspec", "redis", get_awaited, load, self._loop)
        if many:
            return Contender("redis-py MGET + msgspec", "redis", get_many, _each(load))
        return Contender("redis-py GET + msgspec", "redis", get, load)

    def dogpile(self, load: Loader, tier: Tier) -> Contender:
        backend, arguments = ("memory", {}) if tier == "local" else ("redis", {"url": self.url})
        region = make_region().configure(f"dogpile.cache.{backend}", expiration_time=TTL, arguments=arguments)
        read = region.cache_on_arguments(namespace=next(_names))(_function(load, False))
        return Contender(f"dogpile.cache, {backend}", tier, read, load)

    def cachekit(self, load: Loader, *, shared: bool = True, awaited: bool = False) -> Contender:
        backend = RedisBackend(redis_url=self.url) if shared else None
        read: Any = cachekit.cache(ttl=TTL, namespace=next(_names), backend=backend)(_function(load, awaited))
        name = f"cachekit, {'L1 before Redis' if shared else 'L1 only'}"
        return Contender(name, "local", read, load, self._loop if awaited else None)

    def cashews(self, load: Loader, tier: Tier, *, shared: bool = True) -> Contender:
        cache, name = cashews.Cache(), next(_names)
        if not shared:
            kind = "memory only"
            cache.setup("mem://", size=_SLOTS)
        elif tier == "local":
            kind = "client side"
            cache.setup(self.url, client_side=True)
        else:
            kind = "redis"
            cache.setup(self.url)
        self._stack.callback(lambda: self._loop.run_until_complete(cache.close()))
        read = cache(ttl=TTL, key=name + ":{id}")(_function(load, True))
        return Contender(f"cashews, {kind}", tier, read, load, self._loop)


@contextlib.contextmanager
def lineup() -> Iterator[Lineup]:
    # These could point cachekit at its hosted service, or at somebody's real Redis.
    for name in [name for name in os.environ if name.startswith(("CACHEKIT_", "REDIS_URL"))]:
        del os.environ[name]
    with RedisServer() as server, contextlib.ExitStack() as stack:
        yield Lineup(server, stack)


def _function(load: Loader, awaited: bool) -> Any:
    def product(id: int) -> Value:
        return load(id)

    async def product_awaited(id: int) -> Value:
        return load(id)

    return product_awaited if awaited else product


def _each(load: Loader) -> Callable[[list[int]], dict[int, Value]]:
    return lambda keys: {key: load(key) for key in keys}
