"""The keys that a key set stands for now."""

import itertools
import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import TypeVar

from warmer.config import KeySet
from warmer.loading.bound import BoundCache
from warmer.loading.meter import attach
from warmer.loading.permits import permitted
from warmer.loading.runtime import Runtime
from warmer.origins import current_scope
from warmer.policy import budget
from warmer.policy.budget import Priority
from warmer.policy.event_rows import Row
from warmer.policy.results import digest_of
from warmer.store.layout import pages

Pages = Generator[list[str], None, None]
T = TypeVar("T")

HOT = "hot"
"""The mark of a row's key that was hot when the row opened. It stays, however its reads go on."""


def declared(cache: BoundCache, keyset: KeySet, at: float, priority: Priority) -> Pages:
    """The `keys`, `sql` and `python` parts. A query counts against the origin's budget like a load."""
    settings = cache.settings
    yield from map(list, cache.origins.keys(settings, KeySet(keys=keyset.keys), at))
    for query in (KeySet(sql=keyset.sql), KeySet(python=keyset.python)):
        if query.declared:
            found = cache.origins.keys(settings, replace(query, event_id=keyset.event_id), at)
            yield from map(list, _within_budget(cache, found, priority))


def marked(cache: BoundCache, keyset: KeySet, row: Row, with_hot: bool) -> dict[str, str]:
    """A row's keys. A key's mark changes with what the row and its key query select beside ids and times."""
    at, parts = row.starts_at, [replace(keyset, sql=None), *([cache.settings.keep] if keyset.kept else [])]
    others = (page for part in parts for page in declared(cache, part, at, Priority.EVENT))
    sums = dict.fromkeys((text for page in others for text in page), 0)
    if keyset.sql:
        found = cache.origins.key_rows(cache.settings, keyset, at)
        for page in _within_budget(cache, found, Priority.EVENT):
            for text, cells in page:  # added up, because a key's rows come in any order
                sums[text] = sums.get(text, 0) + int(digest_of([cells])[:12], 16)
    hottest = cache.index.hot.hottest
    hot = [text for part in parts if with_hot and part.hot for text in hottest(part.hot, part.idle)]
    return dict.fromkeys(hot, HOT) | {text: f"{row.details}{total:x}" for text, total in sums.items()}


def _within_budget(cache: BoundCache, found: Iterator[T], priority: Priority) -> Iterator[T]:
    # The whole answer is spooled before its first page, so the slot is needed no longer than that.
    with permitted(cache, priority) as permit:
        scope = current_scope()
        assert scope
        attach(scope, cache, permit, keys=math.inf)
        first = list(itertools.islice(found, 1))
    return itertools.chain(first, found)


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


def everything(cache: BoundCache, keyset: KeySet, at: float, priority: Priority) -> Pages:
    """All parts of a set, resolved afresh. A key may come more than once."""
    if keyset.hot:
        yield from pages(cache.index.hot.hottest(keyset.hot, keyset.idle))
    if keyset.declared:
        yield from declared(cache, keyset, at, priority)
    if keyset.kept:
        yield from everything(cache, cache.settings.keep, at, priority)
