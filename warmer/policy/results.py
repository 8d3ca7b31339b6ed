"""Digests of what a query returned."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any


def digest_of(rows: Iterable[Sequence[Any]]) -> str:
    """The same for the same rows in any order, in any process."""
    digests = sorted(hashlib.sha256(ascii(_spelt(row)).encode()).digest() for row in rows)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


def _spelt(value: Any) -> Any:
    """Without what depends on the process: its connection's time zone, and its order of a set."""
    if isinstance(value, datetime) and value.tzinfo:
        return value - datetime(1970, 1, 1, tzinfo=UTC)
    if isinstance(value, list | tuple):
        return [_spelt(each) for each in value]
    return sorted(map(ascii, value)) if isinstance(value, set | frozenset) else value
