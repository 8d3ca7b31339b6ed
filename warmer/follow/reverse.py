"""Reverse queries: from the values in changed rows, along a route, to the keys."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

from warmer.follow.values import Values
from warmer.origins.database import Database
from warmer.queries import Route
from warmer.queries.relations import Column, quoted

MOST_KEYS = 10_000
"""A reverse query that finds more marks its whole cache."""
MOST_VALUES = 30_000
"""So does one that would start from more. SQLite takes 32,766 parameters."""


def reverse_rows(database: Database, route: Route, starts: Collection[Values]) -> list[Values]:
    """The key's fields, in one row more than `MOST_KEYS` at most."""
    is_sqlite = database.dialect == "sqlite"
    sources = []
    for at, step in enumerate(route.steps):
        table = quoted(step.table.name) if is_sqlite else step.table.name
        on = [f"{_name(at - 1, before)} = {_name(at, column)}" for before, column in step.on]
        sources.append(f"JOIN {table} t{at} ON {' AND '.join(on)}" if at else f"{table} t0")
    first = [column for _, column in route.steps[0].on]
    among, values = _listed(starts) if is_sqlite else _as_arrays(first, starts)
    fields = ", ".join(_name(len(route.steps) - 1, column) for column in route.fields)
    compared = ", ".join(_name(0, column) for column in first)
    query = (
        f"SELECT DISTINCT {fields} FROM {' '.join(sources)} WHERE ({compared}) {among} LIMIT {MOST_KEYS + 1}"
    )
    with database.cursor() as cursor:
        if not is_sqlite:
            cursor.execute("SET LOCAL row_security = off")  # a policy then fails the query, and hides no row
        return database.fetch(cursor, database.render(query, values))[1]


def _name(at: int, column: Column) -> str:
    return f"t{at}.{quoted(column.name)}"


def _listed(starts: Collection[Values]) -> tuple[str, dict[str, Any]]:
    rows = [tuple(float(value) if isinstance(value, Decimal) else value for value in row) for row in starts]
    return "IN :keys", {"keys": rows if len(rows[0]) > 1 else [row[0] for row in rows]}


def _as_arrays(columns: list[Column], starts: Collection[Values]) -> tuple[str, dict[str, Any]]:
    arrays, values = [], {}
    for at, (column, cells) in enumerate(zip(columns, zip(*starts, strict=True), strict=True)):
        kind = (column.family or "").partition(" COLLATE ")[0]
        if kind == "numeric" and all(type(cell) is int and cell.bit_length() < 64 for cell in cells):
            kind = "bigint"  # an index on integers cannot be searched for a numeric
        arrays.append(f"CAST(:v{at} AS {kind}[])")
        values[f"v{at}"] = list(map(str, cells))
    among = f"= ANY({arrays[0]})" if len(arrays) == 1 else f"IN (SELECT * FROM unnest({', '.join(arrays)}))"
    return among, values
