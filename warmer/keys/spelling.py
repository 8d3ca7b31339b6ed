"""How a call's argument differs from the one in its key, as "42" does from 42.

A function that gets its arguments as passed can tell these apart, so a key and a spelling together must
determine the argument. Class names and a few words do that for the usual forms. Any other, such as
"+042", is described by a digest.
"""

import enum
import hashlib
from collections.abc import Iterable
from datetime import datetime, time, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from warmer.keys import arguments, objects, standins
from warmer.keys.classes import label
from warmer.keys.templates import plain_text

_LISTED_PARTS = 8
_LONGEST_PADDING = 20
_COLLECTIONS = (list, tuple, set, frozenset)


def describe(raw: Any, keyed: Any) -> str:
    """Empty if `keyed`, which was made from `raw`, is just the same."""
    kind = type(raw)
    if raw is keyed:
        return _zone(raw) if kind is datetime or kind is time else ""
    if kind in _COLLECTIONS and type(keyed) in _COLLECTIONS and len(raw) == len(keyed):
        parts = _parts(map(describe, _in_order(raw), _in_order(keyed)))
    elif kind is dict and type(keyed) is dict and len(raw) == len(keyed):
        pairs = zip(raw.items(), keyed.items(), strict=True)
        found = sorted((arguments.write(pair[0]), describe(given, pair)) for given, pair in pairs)
        parts = _parts(part for _, part in found)
    elif kind is type(keyed) and (content := objects.take_apart(raw)):
        parts = _parts(map(describe, content, objects.take_apart(keyed) or ()))
    elif (said := standins.resolved(raw)) is not raw:
        return f"lazy[{describe(said, keyed)}]"
    else:
        return _name(kind) + _form(raw, keyed)
    return _name(kind) + parts if parts or kind is not type(keyed) else ""


def _name(cls: type) -> str:
    return cls.__name__ if cls.__module__ == "builtins" else label(cls)


def _digest(text: str) -> str:
    return "~" + hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def _in_order(items: Any) -> Iterable[Any]:
    """A set's order differs between processes. Without its quotes, "1" sorts as 1 does."""
    if type(items) in (list, tuple):
        return list(items)
    return sorted(items, key=lambda item: _content(item).strip('"'))


def _parts(described: Iterable[str]) -> str:
    parts = list(described)
    if not any(parts):
        return ""
    if len(set(parts)) == 1:
        return f"[{parts[0]}]"
    listed = ",".join(parts)
    return f"[{listed if len(parts) <= _LISTED_PARTS else _digest(listed)}]"


def _zone(value: datetime | time) -> str:
    """A key has only the offset of a zone from pytz or dateutil."""
    zone = value.tzinfo
    if zone is None or type(zone) in (timezone, ZoneInfo):
        return ""
    return f"{_name(type(zone))}({getattr(zone, 'zone', None) or value.tzname()})"


def _content(value: Any) -> str:
    """Empty for what is no key by itself, such as an object that has `__index__`."""
    try:
        return arguments.write(arguments.snapshot(value))
    except ValueError:
        return ""


def _form(raw: Any, keyed: Any) -> str:
    """What the class of `raw` leaves open."""
    if isinstance(raw, enum.Enum):
        return ""
    given = raw if type(raw) is bool else arguments.simplified(raw)
    attributes = getattr(raw, "__dict__", None)
    state = _digest(_content(attributes)) if attributes else ""
    if type(given) is str:
        form = _text_forms(keyed, len(given)).get(given)
        return state + (_digest(given) if form is None else form)
    if type(given) in (*_COLLECTIONS, dict):  # some of its items became one
        return _digest(_content(raw) + _parts(map(_unconverted, _in_order(raw))))
    value = keyed.value if isinstance(keyed, enum.Enum) else keyed
    if type(given) is Decimal or type(given) is float:  # 1.0 equals 1.00, and 0.0 equals -0.0
        usual = str(given) == (f"{value}.0" if (type(given), type(value)) == (float, int) else str(value))
    else:
        usual = given == value
    return state + ("" if usual else _digest(_content(raw)))


def _unconverted(item: Any) -> str:
    return describe(item, arguments.snapshot(item)) if _content(item) else _name(type(item))


def _text_forms(keyed: Any, length: int) -> dict[str, str]:
    """The usual ways to write a value, each with its word."""
    text = plain_text(keyed)
    forms = {"today": "(today)", text.upper(): "(upper)", text.title(): "(title)"}
    if isinstance(keyed, enum.Enum):
        forms[keyed.name] = "(name)"
    elif type(keyed) is UUID:
        forms[keyed.hex] = "(hex)"
    elif type(keyed) is int and length <= _LONGEST_PADDING:
        forms[text.zfill(length)] = f"(width {length})"
    return forms | {text: ""}
