"""Gives a batch's rows to its keys, as the database compared them.

Most rows spell their key as it was asked for. But a collation may hold `café` equal to `CAFE `, and a number
column `07` equal to `7`. So where a row could belong to another key than its own spelling, the database is
asked which values it holds equal. Keys that are still in doubt after that must be loaded alone.
"""

import operator
import re
import string
from collections.abc import Callable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from warmer.errors import InvalidKey
from warmer.keys import KeySchema

Groups = dict[Any, Sequence[Any]]
"""Rows by key."""

Classify = Callable[[int, list[str]], dict[str, int] | None]
"""For a column's position and some texts: a number for each, which equal texts share. None if unknown."""

_SEPARATOR = "\0"
# Some collations ignore punctuation, and the Roman and Lithuanian ones merge letters.
_IGNORED = "".join(char for char in map(chr, range(1, 128)) if not char.isalnum())
_FOLD = str.maketrans(string.ascii_uppercase + "jyvw", "abcdefghiiklmnopqrstuuuxiz" + "iiuu", _IGNORED)
_LEADING_ZEROS = re.compile(r"0(?<![0-9]0)0*")
_READERS: dict[type, Callable[[str], Any]] = {int: int, UUID: UUID, date: date.fromisoformat}


class Matcher:
    def __init__(self, schema: KeySchema) -> None:
        self._schema = schema
        self._single = len(schema.names) == 1
        self._texts = [at for at, kind in enumerate(schema.types) if kind == "str"]

    def match(
        self, keys: list[Any], rows: list[Any], positions: Sequence[int], classify: Classify
    ) -> tuple[Groups, list[Any]]:
        """The rows of each key that has any, in their order; and the keys that must be loaded alone."""
        if not rows:
            return {}, []
        doubtful = self._oddly_spelt(keys, rows, positions)
        asked = set(keys) - doubtful
        owners = list(map(operator.itemgetter(*positions), rows))
        try:
            if not asked.issuperset(owners):
                owners = list(map(self._key_of, owners))
        except (InvalidKey, TypeError):  # a NULL, or a type that no key has
            return {}, keys
        lax = [at for at in self._texts if self._may_be_lax(at, keys, owners, rows[0][positions[at]])]
        classes = {
            at: classify(positions[at], list(dict.fromkeys(self._field(at, [*keys, *owners])))) for at in lax
        }
        if None in classes.values():
            return {}, keys
        names = self._in_classes(keys, classes)
        groups = _grouped(self._in_classes(owners, classes), rows)
        if not doubtful and not groups.keys() <= (set(names) if classes else asked):
            return {}, keys
        if classes or doubtful:
            pairs = zip(keys, names, strict=True)
            groups = {key: groups[name] for key, name in pairs if name in groups and key in asked}
        return groups, [key for key in keys if key in doubtful] if doubtful else []

    def _field(self, at: int, keys: list[Any]) -> list[Any]:
        return keys if self._single else [key[at] for key in keys]

    def _key_of(self, cells: Any) -> Any:
        types = self._schema.types
        raw = _as_field(cells, types[0]) if self._single else tuple(map(_as_field, cells, types))
        return self._schema.normalize(raw)

    def _oddly_spelt(self, keys: list[Any], rows: list[Any], positions: Sequence[int]) -> set[Any]:
        """Text keys that a column of numbers, dates or UUIDs would write differently."""
        odd = set()
        for at in self._texts:
            for kind in set(map(type, map(operator.itemgetter(positions[at]), rows))) - {str, bytes}:
                reader = _READERS.get(int if kind is Decimal else kind)
                pairs = zip(keys, self._field(at, keys), strict=True)
                odd |= {key for key, text in pairs if not (reader and _survives(reader, text))}
        return odd

    def _may_be_lax(self, at: int, keys: list[Any], owners: list[Any], cell: Any) -> bool:
        """False if no collation could hold two of the texts of this field equal."""
        if not isinstance(cell, str):
            return False
        texts = {*self._field(at, keys), *self._field(at, owners)}
        joined = _SEPARATOR.join(texts)
        if not joined.isascii() or joined.count(_SEPARATOR) >= len(texts):
            return len(texts) > 1
        return len(set(_LEADING_ZEROS.sub("", joined).translate(_FOLD).split(_SEPARATOR))) < len(texts)

    def _in_classes(self, keys: list[Any], classes: dict[int, Any]) -> list[Any]:
        if not classes:
            return keys
        if self._single:
            return [classes[0][key] for key in keys]
        return [
            tuple(classes[at][part] if at in classes else part for at, part in enumerate(key)) for key in keys
        ]


def _grouped(owners: list[Any], rows: list[Any]) -> Groups:
    one_each: Groups = dict(zip(owners, zip(rows), strict=True))  # the usual case, at C's speed
    if len(one_each) == len(rows):
        return one_each
    groups: dict[Any, list[Any]] = {owner: [] for owner in one_each}
    for owner, row in zip(owners, rows, strict=True):
        groups[owner].append(row)
    return {**groups}


def _as_field(cell: Any, kind: str) -> Any:
    """A key's field from a column of another type."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return (
            UUID(bytes=cell) if kind == "uuid" and len(cell) == 16 else cell.decode(errors="surrogateescape")
        )
    if isinstance(cell, float | Decimal) and Decimal(cell).is_finite() and cell == int(cell):
        return int(cell)
    if isinstance(cell, datetime):
        return cell.date() if kind == "date" and cell.time() == time() else cell
    return str(cell) if kind == "str" and isinstance(cell, UUID | date) else cell


def _survives(reader: Callable[[str], Any], text: str) -> bool:
    try:
        return str(reader(text)) == text
    except ValueError:
        return False
