"""How PostgreSQL's values are read and bound, where psycopg's own way would fail a load."""

from datetime import UTC, date, datetime
from typing import Any

import psycopg
from psycopg.adapt import Loader
from psycopg.types.numeric import Int4
from psycopg.types.string import TextLoader

_INT32 = range(-(2**31), 2**31)
_RANGES = ("int4", "int8", "num", "date", "ts", "tstz")
_AS_TEXT = ("inet", "cidr", *(f"{of}{kind}" for of in _RANGES for kind in ("range", "multirange")))
_INFINITIES = {
    "date": (date.min, date.max),
    "timestamp": (datetime.min, datetime.max),
    "timestamptz": (datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)),
}


def as_written(value: Any) -> Any:
    """Types a number as SQL would. psycopg sends a small one as smallint, whose arithmetic overflows."""
    return Int4(value) if type(value) is int and value in _INT32 else value


def read_values(connection: Any) -> None:
    """Gives every value a type that can be stored."""
    for name in _AS_TEXT:
        connection.adapters.register_loader(name, TextLoader)
    for name in _INFINITIES:
        connection.adapters.register_loader(name, _TimeOrExtreme)


def read_keys(cursor: Any) -> None:
    """Gives a time that Python cannot hold as text, so that one such row does not fail the others."""
    for name in _INFINITIES:
        cursor.adapters.register_loader(name, _TimeOrText)


class _Time(Loader):
    def __init__(self, oid: int, context: Any = None) -> None:
        usual: Any = psycopg.adapters.get_loader(oid, self.format)
        self._usual = usual(oid, context).load
        least, most = _INFINITIES[psycopg.postgres.types[oid].name]
        self._extremes = {b"-infinity": least, b"infinity": most}


class _TimeOrExtreme(_Time):
    def load(self, data: Any) -> Any:
        try:
            return self._usual(data)
        except psycopg.DataError:
            if extreme := self._extremes.get(bytes(data)):
                return extreme
            raise


class _TimeOrText(_Time):
    def load(self, data: Any) -> Any:
        try:
            return self._usual(data)
        except psycopg.DataError:
            return bytes(data).decode()
