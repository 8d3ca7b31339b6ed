"""SQL loaders and key sets: binds keys into a query, and makes values of its rows."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any
from uuid import UUID

from sqlalchemy import make_url

from warmer.config.settings import CacheSettings, KeySet, OriginSettings, SqlLoader
from warmer.config.statement import sql_binds
from warmer.errors import ABSENT
from warmer.origins.batches import batching
from warmer.origins.calls import ALONE, Call
from warmer.origins.database import Database, Query, Table
from warmer.origins.failures import BadKey
from warmer.origins.matching import Groups, Matcher
from warmer.origins.mysql import MySql, MySqlConnector
from warmer.origins.postgres import Postgres
from warmer.origins.sqlite import Sqlite
from warmer.origins.usercode import misconfigured

if TYPE_CHECKING:
    from warmer.queries import Batching

MOST_POLLED = 10_000

_INT64 = range(-(2**63), 2**63)
_SAMPLES = {"int": 0, "uuid": UUID(int=0), "date": date(2000, 1, 1), "bool": False}

Row = dict[str, Any]
KeyRows = list[tuple[str, Sequence[Any]]]


def open_database(origin: OriginSettings) -> Database:
    """Makes the pool, and no connection."""
    try:
        url = make_url((origin.url or "").strip())
    except Exception:
        url = None
    if url is None or url.get_backend_name() in ("http", "https"):
        raise misconfigured(
            f"origin {origin.name!r} needs a database url, such as postgresql://user:password@host/name"
        )
    # An app's own URL may name an async driver, or one whose timeouts we cannot hold.
    if url.get_backend_name() in ("postgres", "postgresql"):
        return Postgres(origin, url.set(drivername="postgresql+psycopg"))
    if url.get_backend_name() == "sqlite":
        return Sqlite(origin, url.set(drivername="sqlite"))
    if url.get_backend_name() in ("mysql", "mariadb"):
        if url.drivername.endswith("+mysqlconnector"):
            return MySqlConnector(origin, url.set(drivername="mysql+mysqlconnector"))
        return MySql(origin, url.set(drivername="mysql+pymysql"))
    return Database(origin, url)


class SqlAdapter:
    def __init__(self, cache: CacheSettings, loader: SqlLoader, database: Database) -> None:
        self._cache, self._loader, self._database = cache, loader, database
        self._names = cache.key.names
        binds = set(sql_binds(loader.query, database.origin))
        self._batched = "keys" in binds and "keys" not in self._names
        allowed = ("keys",) if self._batched and self._names else self._names
        _check_binds(cache, binds, allowed)
        self._batching = batching(cache)
        if self._batching and self._batching.fault:
            raise misconfigured(f"cache {cache.name!r}: {self._batching.fault}")
        self._matcher = Matcher(cache.key)

    def load(self, keys: Sequence[Any], call: Call) -> list[Any]:
        # The drivers refuse a wider integer, or compare it without the index.
        usable = [key for key in keys if _fits(key)]
        values = self._load(usable, call) if usable else {}
        if len(usable) < len(keys):
            values |= {key: BadKey("the key does not fit a 64-bit integer") for key in keys if not _fits(key)}
        return [values.get(key, ABSENT) for key in keys]

    def check(self) -> None:
        # Text is tried as NULL, which suits a column of any type.
        fields = tuple(_SAMPLES.get(kind) for kind in self._cache.key.types)
        key = fields[0] if len(fields) == 1 else fields
        now = datetime.now(UTC).timestamp()
        query = self._query([key], now)
        self._database.explain(query)
        if columns := self._database.columns(query):
            self._check_columns(columns)
            if self._batching and not self._batching.obstacle:
                self._key_positions(columns)
        if not self._loader.many:
            from warmer.origins import single_row  # imports sqlglot

            single_row.check(
                self._cache, self._loader.query, self._database, lambda key: self._query([key], now)
            )

    def _query(self, keys: list[Any], as_of: float) -> Query:
        if self._batched:
            values: Row = {"keys": keys}
        else:
            values = dict(zip(self._names, keys[0] if len(self._names) != 1 else keys, strict=True))
        return self._database.render(self._loader.query, {"as_of": _instant(as_of), **values})

    def _fetch(self, cursor: Any, keys: list[Any], call: Call) -> Table:
        columns, rows = self._database.fetch(cursor, self._query(keys, call.as_of))
        self._check_columns(columns)
        return columns, rows

    def _load(self, keys: list[Any], call: Call) -> dict[Any, Any]:
        values: dict[Any, Any] = {}
        if self._batching and not self._batching.obstacle:
            values, alone = self._load_batch(keys, call, self._batching)
        else:
            values, alone = self._load_one(keys[0], call), keys[1:]
        for key in alone:
            values |= {key: ALONE} if call.may_defer else self._load_one(key, call)
        return values

    def _load_one(self, key: Any, call: Call) -> dict[Any, Any]:
        with self._database.cursor() as cursor:
            columns, rows = self._fetch(cursor, [key], call)
        return self._values(columns, {key: rows} if rows else {})

    def _load_batch(self, keys: list[Any], call: Call, how: "Batching") -> tuple[dict[Any, Any], list[Any]]:
        """The values, and the keys that the batch has left in doubt."""

        def classify(position: int, texts: list[str]) -> dict[str, int] | None:
            query = self._query(keys[:1], call.as_of)
            return self._database.classify(cursor, query, columns[position], how.as_text, texts)

        with self._database.cursor() as cursor:
            columns, rows = self._fetch(cursor, keys, call)
            positions = self._key_positions(columns)
            if len(keys) == 1:
                return self._values(columns, {keys[0]: rows} if rows else {}), []
            groups, alone = self._matcher.match(keys, rows, positions, classify)
        if how.may_aggregate and len(groups) == 1:  # as it would be, had all rows been made into one
            return {}, keys
        return self._values(columns, groups), alone

    def _values(self, columns: list[str], groups: Groups) -> dict[Any, Any]:
        # Without `strict`, which costs a tenth of the loop.
        if self._loader.many:
            return {key: [dict(zip(columns, row)) for row in rows] for key, rows in groups.items()}  # noqa: B905
        return {
            key: dict(zip(columns, rows[0])) if len(rows) == 1 else _second_row()  # noqa: B905
            for key, rows in groups.items()
        }

    def _key_positions(self, columns: list[str]) -> list[int]:
        if (positions := _positions(self._names, columns)) is None:
            raise misconfigured(
                f"cache {self._cache.name!r}: rows are matched to keys by name, so the query must select "
                f"{', '.join(self._names)}; it selects {', '.join(columns)}"
            )
        return positions

    def _check_columns(self, columns: list[str]) -> None:
        if len(set(columns)) < len(columns):
            twice = next(name for name in columns if columns.count(name) > 1)
            raise misconfigured(
                f"cache {self._cache.name!r}: the query has two columns named {twice!r}; rename one with AS"
            )


def key_pages(
    cache: CacheSettings, keyset: KeySet, database: Database, at: float
) -> Iterator[dict[str, Any]]:
    """The keys that a key set's query selects, by their text."""
    for columns, rows in database.stream(_key_query(cache, keyset, database, at)):
        positions = _key_positions(cache, columns)
        if len(positions) == 1:
            keys = [key for row in rows if (key := row[positions[0]]) is not None]
        else:
            keys = [key for row in rows if None not in (key := tuple([row[index] for index in positions]))]
        if keys:
            yield cache.key.texts(keys, at)


def key_rows(cache: CacheSettings, keyset: KeySet, database: Database, at: float) -> Iterator[KeyRows]:
    """The whole rows of a key set's query, each with its key's text."""
    for columns, rows in database.stream(_key_query(cache, keyset, database, at)):
        positions, schema = _key_positions(cache, columns), cache.key
        keys = ((tuple([row[index] for index in positions]), row) for row in rows)
        yield [
            (schema.text(schema.normalize(key[0] if len(key) == 1 else key, at)), row)
            for key, row in keys
            if None not in key
        ]


def polled_columns(query: str, database: Database, at: float) -> list[str] | None:
    return database.columns(database.render(query, {"as_of": _instant(at)}))


def polled_rows(query: str, database: Database, at: float) -> Table:
    table = database.first_rows(database.render(query, {"as_of": _instant(at)}), MOST_POLLED + 1)
    if len(table[1]) > MOST_POLLED:
        raise misconfigured(
            f"the query returns more than {MOST_POLLED:,} rows; select fewer, as with "
            "`WHERE ends_at > :as_of` in `from`, or a max() or count() in `on_change`"
        )
    return table


def check_key_query(cache: CacheSettings, keyset: KeySet, database: Database, at: float) -> None:
    rendered = _key_query(cache, keyset, database, at)
    database.explain(rendered)
    if columns := database.columns(rendered):
        _key_positions(cache, columns)


def _key_query(cache: CacheSettings, keyset: KeySet, database: Database, at: float) -> Query:
    assert keyset.sql
    _check_binds(cache, set(sql_binds(keyset.sql, database.origin)) - {"event_id"}, ())
    return database.render(keyset.sql, {"as_of": _instant(at), "event_id": keyset.event_id})


def _key_positions(cache: CacheSettings, columns: list[str]) -> Sequence[int]:
    """Where a key set's query has the key's fields: by name, else by position."""
    names = cache.key.names
    if (positions := _positions(names, columns)) is not None:
        return positions
    if len(columns) != len(names):
        raise misconfigured(
            f"cache {cache.name!r}: a key set's query selects {', '.join(columns)}, but the key is "
            f"{', '.join(names)}; select just those, or name them with AS"
        )
    return range(len(names))


def _positions(names: tuple[str, ...], columns: list[str]) -> list[int] | None:
    folded = [column.lower() for column in columns]  # PostgreSQL lowers unquoted names
    try:
        return [columns.index(name) if name in columns else folded.index(name.lower()) for name in names]
    except ValueError:
        return None


def _check_binds(cache: CacheSettings, binds: set[str], allowed: tuple[str, ...]) -> None:
    if unknown := binds - {*allowed, "as_of"}:
        known = ", ".join(f":{name}" for name in (*allowed, "as_of"))
        raise misconfigured(f"cache {cache.name!r}: the query uses :{min(unknown)}, but only has {known}")


def _instant(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def _second_row() -> BadKey:
    return BadKey("the query returned more than one row for this key; set `rows: many` to cache a list")


def _fits(key: Any) -> bool:
    if type(key) is int:
        return key in _INT64
    return type(key) is not tuple or all(map(_fits, key))
