"""What may be converted to a declared collection or record, though it is of another class."""

import dataclasses
import enum
from collections import deque
from collections.abc import Iterator, Mapping, MappingView
from itertools import islice
from typing import Any, Final

from msgspec import Struct

from warmer.codec import objects
from warmer.codec.limits import Misfit
from warmer.keys.standins import is_a

_MAX_DRAINED: Final = 10_000_000


class _Drained(list[Any]):
    """No plain list, so that it still becomes the declared collection."""


def needs_declaring(cls: type) -> bool:
    """Whether it is a record or an enum. Those are stored as what they are, or not at all."""
    return (
        dataclasses.is_dataclass(cls)
        or issubclass(cls, Struct | enum.Enum)
        or hasattr(cls, "__pydantic_fields__")
        or hasattr(cls, "_field_defaults")
    )


def is_queryset(value: Any) -> bool:
    return is_a(value, "django.db.models.query", "QuerySet")


def drained(value: Any) -> Any:
    """An iterator's items. Only for a whole value: a union reads its parts once for each option."""
    if not isinstance(value, Iterator) or needs_declaring(type(value)):
        return value
    items = _Drained(islice(value, _MAX_DRAINED + 1))
    if len(items) > _MAX_DRAINED:
        raise Misfit(f"it yields more than {_MAX_DRAINED:,} items (split it over several keys)")
    return items


def has_items(value: Any) -> bool:
    cls = type(value)
    if issubclass(cls, list | deque | range | MappingView):
        return not needs_declaring(cls)
    return is_queryset(value) or objects.is_row(value)


def has_entries(value: Any) -> bool:
    """A QueryDict has not: a dict of it would lose all but one of each name's values."""
    cls = type(value)
    return issubclass(cls, Mapping) and not needs_declaring(cls) and not hasattr(cls, "getlist")


def as_dict(value: Any) -> Any:
    """A row or a mapping as a dict. Anything else is returned as it is."""
    if objects.is_row(value):
        return value._asdict()
    return dict(value.items()) if has_entries(value) else value
