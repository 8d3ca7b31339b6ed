"""For `check --connect`: whether a query gives several rows for a key, while its cache holds one."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from warmer import queries
from warmer.config.settings import CacheSettings
from warmer.config.statement import sql_dialect
from warmer.errors import WarmerError
from warmer.origins.database import Database, Query
from warmer.origins.usercode import misconfigured

_KEYS_TRIED = 3


def check(cache: CacheSettings, text: str, database: Database, query_for: Callable[[Any], Query]) -> None:
    """Only a LIMIT or a second row is proof. A column may well be unique without an index that says so."""
    dialect = sql_dialect(database.origin)
    limit = queries.row_limit(text, dialect)
    if limit and limit > 1:
        problem = f"asks for up to {limit:,} rows"
    elif limit is None and _gives_several(cache, text, database, query_for):
        problem = "returns several rows" + " for one key" * bool(cache.key.names)
    else:
        return
    raise misconfigured(
        f"cache {cache.name!r}: the query {problem}, and the cache holds one; "
        "set `rows: many` to cache a list, or write LIMIT 1"
    )


def _gives_several(
    cache: CacheSettings, text: str, database: Database, query_for: Callable[[Any], Query]
) -> bool:
    if queries.is_one_total(text, sql_dialect(database.origin)):
        return False
    with suppress(WarmerError):  # such as a timeout, which says nothing of the number of rows
        return any(
            len(database.first_rows(query_for(key), 2)[1]) > 1 for key in _likely_keys(cache, text, database)
        )
    return False


def _likely_keys(cache: CacheSettings, text: str, database: Database) -> Iterator[Any]:
    """Those that are the most frequent in a sample of their table."""
    if not (names := cache.key.names):
        yield ()
        return
    for sample in queries.key_samples(text, sql_dialect(database.origin), names):
        counts: Counter[Any] = Counter()
        with suppress(WarmerError), database.cursor() as cursor:
            rows = database.fetch(cursor, database.render(sample, {}))[1]
            whole = (row[0] if len(names) == 1 else tuple(row) for row in rows if None not in row)
            counts.update(map(cache.key.normalize, whole))
        if counts:
            yield from (key for key, _ in counts.most_common(_KEYS_TRIED))
            return
