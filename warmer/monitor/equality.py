"""Whether two decoded values hold the same data.

`==` will not do. Django's models are equal whenever their primary keys are, most other objects never are,
NaN differs from itself, and an array gives an array.
"""

from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

_SIMPLE = (str, bytes, int, float, Decimal, date, time, timedelta, set, frozenset)


def same(first: Any, second: Any) -> bool:
    pending = [(first, second)]
    seen: dict[tuple[int, int], object] = {}  # it holds each pair, so that no id is used again
    while pending:
        one, other = pair = pending.pop()
        if one is other or (id(one), id(other)) in seen:
            continue
        seen[id(one), id(other)] = pair
        if type(one) is not type(other):
            return False
        if isinstance(one, Mapping):
            if one.keys() != other.keys():
                return False
            pending += [(one[name], other[name]) for name in one]
        elif isinstance(one, list | tuple):
            if len(one) != len(other):
                return False
            pending += zip(one, other, strict=True)
        elif parts := _parts(one):
            pending.append((parts, _parts(other)))
        elif one != other and (one == one or other == other):
            return False
    return True


def _parts(value: Any) -> list[Any] | None:
    """What `copy` would rebuild an object from."""
    if isinstance(value, _SIMPLE):
        return None
    try:
        parts = value.__reduce_ex__(2)
    except Exception:
        return None
    return [list(part) if isinstance(part, Iterator) else part for part in parts]
