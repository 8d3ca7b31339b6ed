"""From values as a database stores them to the texts of keys and tags."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from warmer.errors import InvalidKey
from warmer.keys import KeySchema
from warmer.keys.templates import plain_text
from warmer.queries.relations import Column

Values = tuple[Any, ...]

_NO_SUCH_VALUE = (ValueError, TypeError, ArithmeticError)


class _AnyKey(Exception):
    """The value no longer shows which key it equals."""


def key_texts(key: KeySchema, rows: Iterable[Values]) -> set[str] | None:
    """A row that no key equals, as one with a NULL, gives none. None if the keys cannot be told."""
    texts, readers = set(), [_READERS[kind] for kind in key.types]
    if key.types == ("int",):
        texts = {f"{row[0]}" for row in rows if type(row[0]) is int}
        rows = [row for row in rows if type(row[0]) is not int]
    for row in rows:
        try:
            fields = [read(value) for read, value in zip(readers, row, strict=True)]
            texts.add(key.text(fields[0] if len(fields) == 1 else tuple(fields)))
        except (InvalidKey, *_NO_SUCH_VALUE):
            continue
        except _AnyKey:
            return None
    return texts


def _int(value: Any) -> int:
    if (number := int(value)) != value and not isinstance(value, str):
        raise ValueError
    return number


def _str(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _uuid(value: Any) -> UUID:
    if isinstance(value, int | float | Decimal):  # SQLite makes a number of hex digits that look like one
        raise _AnyKey
    return UUID(bytes=value) if isinstance(value, bytes) else UUID(str(value))


def _date(value: Any) -> date:
    return value if isinstance(value, date) else date.fromisoformat(value)


def _bool(value: Any) -> bool:
    if _int(value) not in (0, 1):
        raise ValueError
    return bool(_int(value))


def _instant(value: Any) -> datetime:
    moment = datetime.fromisoformat(value)
    return moment.astimezone(UTC) if moment.tzinfo else moment


def _bytea(value: Any) -> bytes:
    return bytes.fromhex(_str(value).removeprefix("\\x"))


def _unpadded(value: Any) -> str:
    return _str(value).rstrip(" ")


def _stored_uuid(value: Any) -> UUID:
    if not isinstance(value, str | bytes):
        raise TypeError
    return _uuid(value)


_READERS: dict[str, Callable[[Any], Any]] = {
    "int": _int,
    "str": _str,
    "uuid": _uuid,
    "date": _date,
    "bool": _bool,
}
# By how a column's type begins: what a driver or an ORM makes of its values, besides what they are.
_IN_PYTHON: dict[tuple[str, ...], Callable[[Any], Any]] = {
    ("bool",): _bool,
    ("numeric", "decimal"): _int,
    ("real", "double", "float"): float,
    ("timestamp", "datetime"): _instant,
    ("time ",): time.fromisoformat,
    ("bpchar",): _unpadded,
    ("bytea",): _bytea,
    ("uuid", "char", "blob", "binary"): _stored_uuid,
}


def tag_texts(columns: list[Column], rows: Iterable[Values]) -> Iterator[tuple[str, ...]]:
    """For each row, each way in which a program may write its values into a tag."""
    readers = [
        [read for kinds, read in _IN_PYTHON.items() if column.type.startswith(kinds)] for column in columns
    ]
    for row in rows:
        yield from itertools.product(*map(_spellings, row, readers))


def _spellings(value: Any, readers: list[Callable[[Any], Any]]) -> set[str]:
    found = {plain_text(value)}
    for read in readers:
        with suppress(*_NO_SUCH_VALUE):
            found.add(plain_text(read(value)))
    return found
