"""SQLite's schema. A column's type only gives it an affinity, and that with its collation is its family."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from warmer.origins.database import Database
from warmer.queries.relations import Column, Functions, Relation, folded, quoted

_AFFINITIES = (("int", "numeric"), ("char|clob|text", "text"), ("blob|^$", "blob"), ("", "numeric"))
_COLLATIONS = {4: "binary", 3: "nocase", 2: "rtrim"}  # by how many of the four texts below it tells apart
_TEXTS = "SELECT 'a' UNION SELECT 'A' UNION SELECT 'a ' UNION SELECT 'a  '"
_VOLATILE = frozenset(("random", "randomblob", "changes", "total_changes", "last_insert_rowid"))
_FUNCTIONS = "SELECT lower(name), type FROM pragma_function_list"
_UNIQUE = """
SELECT i.name, c.name FROM pragma_index_list(?) i, pragma_index_info(i.name) c
WHERE i."unique" AND NOT i.partial
"""


class SqliteCatalogue:
    dialect = "sqlite"

    def __init__(self, database: Database) -> None:
        self._database = database
        self._relations: dict[str, Relation] = {}
        with database.cursor() as cursor, closing(sqlite3.connect(":memory:")) as fresh:
            listed = cursor.execute(
                "SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view')"
            )
            self._schema = {folded(row[0]): row for row in listed.fetchall()}
            functions = cursor.execute(_FUNCTIONS).fetchall()
            added = {name for name, _ in functions} - {name for name, _ in fresh.execute(_FUNCTIONS)}
        aggregates = frozenset(name for name, kind in functions if kind != "s")
        self.functions = Functions(frozenset(added), volatile=_VOLATILE, aggregates=aggregates)

    def names(self) -> list[tuple[str, str]]:
        return [("", row[0]) for name, row in sorted(self._schema.items()) if not name.startswith("sqlite_")]

    def definitions(self, texts: Iterable[str]) -> list[str]:
        return []  # SQLite stores no functions

    def relation(self, name: str, schema: str = "") -> Relation | None:
        name = folded(name)
        if name.startswith("sqlite_") or (name.startswith("pragma_") and name not in self._schema):
            return Relation(name, "system table")
        if folded(schema) not in ("", "main") or name not in self._schema:
            return None
        if name not in self._relations:
            with self._database.cursor() as cursor:
                self._relations[name] = _relation(cursor, *self._schema[name])
        return self._relations[name]


def _relation(cursor: Any, name: str, kind: str, sql: str) -> Relation:
    if sql.upper().startswith("CREATE VIRTUAL"):
        return Relation(name, "virtual table")
    listed = _unless_broken(
        cursor, 'SELECT name, type, "notnull", pk, hidden FROM pragma_table_xinfo(?)', name
    )
    if kind == "view":
        return Relation(name, "view", "main", tuple(Column(row[0]) for row in listed), definition=sql)
    columns = []
    is_strict = "strict" in sql.rpartition(")")[2].lower()
    for column, declared, _, _, hidden in listed:
        collation = _collation(cursor, name, column) if "collate" in sql.lower() else "binary"
        columns.append(_column(column, declared.lower(), collation, is_strict, generated=bool(hidden)))
    indexes: dict[str, set[str]] = {"": {row[0] for row in listed if row[3]}}
    for index, column in _unless_broken(cursor, _UNIQUE, name):
        indexes.setdefault(index, set()).add(column)
    never_null = {row[0] for row in listed if row[2] or row[3]}
    unique = tuple(frozenset(key) for key in indexes.values() if key and key <= never_null)
    return Relation(name, "table", "main", tuple(columns), unique)


def _column(name: str, declared: str, collation: str | None, is_strict: bool, generated: bool) -> Column:
    affinity = next(affinity for pattern, affinity in _AFFINITIES if re.search(pattern, declared))
    affinity = "blob" if is_strict and declared == "any" else affinity
    kind = declared.partition("(")[0].strip()
    if collation != "binary":
        family = collation and f"{affinity} {collation}"
        return Column(name, f"{kind} collate {collation or 'unknown'}", family, generated=generated)
    # Beside numbers, the texts '7', '07' and '7.0' are all equal.
    keys = {"int", "uuid", "date", "bool"} | (set() if affinity == "numeric" else {"str"})
    is_float = re.search("real|floa|doub", kind)
    return Column(name, kind, None if is_float else affinity, frozenset(keys), generated)


def _collation(cursor: Any, table: str, column: str) -> str | None:
    """No pragma gives it, but a UNION takes it from its first part."""
    first = f"SELECT t.{quoted(column)} FROM {quoted(table)} t WHERE 0"
    return _COLLATIONS.get(len(_unless_broken(cursor, f"{first} UNION {_TEXTS}")))


def _unless_broken(cursor: Any, query: str, *values: Any) -> list[Any]:
    """No rows for a view of a dropped table, or a collation that only the app has."""
    try:
        return list(cursor.execute(query, values).fetchall())
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_ERROR:
            raise
        return []
