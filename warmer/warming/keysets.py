"""The keys that a key set stands for now."""

import itertools
from collections.abc import Generator

from warmer.config import KeySet
from warmer.loading.bound import BoundCache
from warmer.loading.permits import permitted
from warmer.loading.runtime import Runtime
from warmer.policy import budget
from warmer.policy.budget import Priority
from warmer.store.layout import pages

Pages = Generator[list[str], None, None]


def declared(runtime: Runtime, cache: BoundCache, keyset: KeySet, at: float, priority: Priority) -> Pages:
    """The `keys`, `sql` and `python` parts. A query counts against the origin's budget like a load."""
    settings = cache.settings
    yield from map(list, cache.origins.keys(settings, KeySet(keys=keyset.keys), at))
    for query in (KeySet(sql=keyset.sql), KeySet(python=keyset.python)):
        if query.declared:
            found = cache.origins.keys(settings, query, at)
            # The whole answer is spooled before its first page, so the slot is needed no longer than that.
            with permitted(cache, priority):
                first = list(itertools.islice(found, 1))
            yield from map(list, itertools.chain(first, found))


def hot(runtime: Runtime, cache: BoundCache) -> list[str]:
    """The most read keys, as many of `keep.hot` as the origin's budget has room for."""
    origin = cache.settings.origin.name
    peers = [peer for peer in runtime.schedule.caches.values() if peer.origin.name == origin]
    counts = {
        peer.name: max(
            (int(s.number("count:keep")) for s in runtime.bind(peer).index.poll(False).values()), default=0
        )
        for peer in peers
        if peer.keep.declared
    }
    return cache.index.hot.hottest(budget.hot_allowance(cache.settings, peers, counts, cache.load_time))


def everything(runtime: Runtime, cache: BoundCache, keyset: KeySet, at: float, priority: Priority) -> Pages:
    """All parts of a set, resolved afresh. A key may come more than once."""
    if keyset.hot:
        yield from pages(cache.index.hot.hottest(keyset.hot, keyset.idle))
    if keyset.declared:
        yield from declared(runtime, cache, keyset, at, priority)
    if keyset.kept:
        yield from everything(runtime, cache, cache.settings.keep, at, priority)
