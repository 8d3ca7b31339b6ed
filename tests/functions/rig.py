"""Cached functions around the readers' counting origin, in readers that stand for processes."""

import asyncio
import functools

import warmer
from tests.reader.rig import PATIENCE, Rig
from tests.support import apart, wait_until
from warmer.store.changes import Change

# For `ttl="1h"` without jitter: inside the refresh margin, just past expiry, and well past it.
DUE, REVALIDATING, ON_ERROR = 3300, 3600 + 60, 3600 + 1800


class Functions(Rig):
    """With the flavour "async", each function is an `async def`, and is called through a loop's thread."""

    def __init__(self, server, flavour="sync"):
        super().__init__(server, flavour)
        self._readers = []

    def process(self, **settings):
        reader = apart(warmer.Reader(**{"redis": self.server.setting, "origins": {"db": {}}} | settings))
        self._readers.append(self.enter_context(reader))
        return reader

    def cached(self, reader=None, **options):
        """The function "item", of one `id`, that `origin` answers."""
        decorate = (reader or self.process()).cached(**{"ttl": "1h", "jitter": 0, "name": "item"} | options)

        def item(id: int):
            return self.origin.load(id)

        async def awaited(id: int):
            return await asyncio.to_thread(self.origin.load, id)

        if not self._loop:
            return decorate(item)
        function = decorate(awaited)
        call = functools.partial(self.run, function)
        for name in ("lookup", "refresh", "invalidate", "clear"):
            setattr(call, name, functools.partial(self.run, getattr(function, name)))
        return call

    def run(self, function, *args):
        return asyncio.run_coroutine_threadsafe(function(*args), self._loop).result(PATIENCE * 3)

    def age(self, id, seconds):
        """As if that time had passed, for Redis and for every process's local cache."""
        super().age(id, seconds)
        for reader in self._readers:
            reader._runtime().apply(Change("dropped", "item", [str(id)]))

    def stored(self, id):
        return bool(self.server.admin.exists(self.name(id)))

    def wait_for_waiters(self, count):
        """Until this many callers, in all processes, wait for a load that is not their own."""

        def waiters():
            caches = [upkeep.cache for reader in self._readers for upkeep in reader._runtime().upkeeps()]
            return sum(len(each.wakers) for cache in caches for each in list(cache.flights._table.values()))

        wait_until(lambda: waiters() >= count, what=f"{count} waiters")
