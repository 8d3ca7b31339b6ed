"""How many keys a cache's query can really take in one call."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from warmer.config.settings import CacheSettings, Schedule, SqlLoader
from warmer.config.statement import sql_binds, sql_dialect
from warmer.errors import Fault
from warmer.origins import uuids

if TYPE_CHECKING:
    from warmer.queries import Batching

_MOST_BINDS = {"sqlite": 32_000, "mssql": 2_000, "oracle": 1_000}  # with room for the query's others
_MOST_POSTGRES_ROWS = 1_000  # its parser nests a list of rows, and runs out of stack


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
    if not found or not cache.batch:
        return cache.batch
    return None if found.obstacle else min(cache.batch, _most_keys(cache) or cache.batch)


def _most_keys(cache: CacheSettings) -> int | None:
    """What the database takes in one statement, if that could be less than a batch."""
    dialect, fields = sql_dialect(cache.origin), len(cache.key.names)
    if dialect == "postgresql":
        return _MOST_POSTGRES_ROWS if fields > 1 else None
    binds = fields * uuids.forms_of_a_key(cache.key.types) if dialect == "sqlite" else fields
    return max(1, _MOST_BINDS[dialect] // binds) if dialect in _MOST_BINDS else None


def with_true_batches(schedule: Schedule) -> Schedule:
    caches = schedule.caches
    smaller = {
        name: replace(cache, batch=batch)
        for name, cache in caches.items()
        if (batch := true_batch(cache)) != cache.batch
    }
    return replace(schedule, caches={**caches, **smaller}) if smaller else schedule


def batch_faults(schedule: Schedule) -> Iterator[Fault]:
    for cache in schedule.caches.values():
        if (found := batching(cache)) and found.fault:
            yield Fault(cache.place, f"cache {cache.name!r}: {found.fault}", "add it, or name it with AS")
