"""How many keys a cache's query can really take in one call."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from warmer.config.settings import CacheSettings, Schedule, SqlLoader
from warmer.config.statement import sql_binds, sql_dialect
from warmer.errors import Fault

if TYPE_CHECKING:
    from warmer.queries import Batching


def batching(cache: CacheSettings) -> "Batching | None":
    """None unless the cache has a query with `:keys`. Only then is sqlglot imported."""
    loader = cache.loader
    if not isinstance(loader, SqlLoader) or "keys" in cache.key.names:
        return None
    if "keys" not in sql_binds(loader.query, cache.origin):
        return None
    from warmer import queries

    return queries.batching(loader.query, sql_dialect(cache.origin), cache.key)


def true_batch(cache: CacheSettings) -> int | None:
    found = batching(cache)
    return None if found and found.obstacle else cache.batch


def with_true_batches(schedule: Schedule) -> Schedule:
    caches = schedule.caches
    unbatched = {
        name: replace(cache, batch=None) for name, cache in caches.items() if true_batch(cache) != cache.batch
    }
    return replace(schedule, caches={**caches, **unbatched}) if unbatched else schedule


def batch_faults(schedule: Schedule) -> Iterator[Fault]:
    for cache in schedule.caches.values():
        if (found := batching(cache)) and found.fault:
            yield Fault(cache.place, f"cache {cache.name!r}: {found.fault}", "add it, or name it with AS")
