"""The text of a function's argument: JSON, in which an array starts with the name of its type."""

import enum
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from warmer.keys.fields import INT_BOUND, MAX_KEY_BYTES, TOO_LONG

MAX_DEPTH = 32

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "tuple": tuple,
    "frozenset": frozenset,
}
_LEAVES: dict[str, Callable[[Any], Any]] = {
    "bytes": bytes.fromhex,
    "Decimal": Decimal,
    "UUID": UUID,
    "date": date.fromisoformat,
}
_EXACT: dict[type, Callable[[Any], Any]] = {str: str.__str__, int: int.__index__, float: float.__float__}


def qualified_name(thing: Any) -> str:
    """Of a class or a function. A script's are named as a worker that imports the script names them."""
    module = thing.__module__
    if module in ("__main__", "__mp_main__"):
        main = sys.modules[module]
        spec = getattr(main, "__spec__", None)
        module = spec.name if spec else Path(getattr(main, "__file__", "main")).stem
    return f"{module}.{thing.__qualname__}"


def snapshot(value: Any) -> Any:
    """A private copy of an argument, which the caller can no longer change. Refuses what is no key."""
    room = MAX_KEY_BYTES

    def copy(item: Any, depth: int) -> Any:
        nonlocal room
        kind = type(item)
        room -= len(item) + 1 if isinstance(item, str | bytes) else 1
        if room < 0 or (isinstance(item, int) and abs(item) >= INT_BOUND):
            raise ValueError(TOO_LONG)
        if item is None or kind in (str, int, bool, float, bytes, Decimal, UUID, date, datetime):
            return item
        if depth >= MAX_DEPTH:
            raise ValueError(f"nested more than {MAX_DEPTH} deep")
        if kind is dict:
            return {copy(name, depth + 1): copy(part, depth + 1) for name, part in item.items()}
        if kind in (list, tuple, frozenset):
            return kind([copy(part, depth + 1) for part in item])
        if isinstance(item, enum.Enum):
            return item
        for base, exact in _EXACT.items():
            if isinstance(item, base):
                return exact(item)
        raise ValueError(
            f"a {kind.__name__} cannot be part of a key (pass its id, or leave it out with ignore=)"
        )

    return copy(value, 0)


def write(value: Any) -> str:
    """Equal text for equal arguments of equal types, in every process."""
    kind = type(value)
    if kind is int:
        return str(value)
    if value is None or kind in (str, bool, float):
        return _dumps(value)
    if kind is dict:
        parts = sorted(f"[{write(name)},{write(part)}]" for name, part in value.items())
    elif kind is frozenset:
        parts = sorted(map(write, value))
    elif kind in (list, tuple):
        parts = list(map(write, value))
    elif isinstance(value, enum.Enum):
        return _dumps(
            ["enum", qualified_name(kind), value.value if isinstance(value, enum.Flag) else value.name]
        )
    elif kind is datetime:
        zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
        fold = value.fold if zone or value.tzinfo is None else 0
        parts = [_dumps(value.isoformat()), *([_dumps(zone), str(fold)] if zone or fold else [])]
    else:
        parts = [_dumps(value.hex() if kind is bytes else str(value))]
    return "[" + ",".join([f'"{kind.__name__}"', *parts]) + "]"


def read(text: str, enums: Mapping[str, type[enum.Enum]]) -> Any:
    """The inverse of `write`. `enums` are those that the function's annotations name."""
    try:
        return _build(json.loads(text), enums)
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError) as error:
        raise ValueError("not an argument's text") from error


def _build(node: Any, enums: Mapping[str, type[enum.Enum]]) -> Any:
    if not isinstance(node, list):
        return node
    tag, *parts = node
    if tag == "dict":
        return {_build(name, enums): _build(part, enums) for name, part in parts}
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag]([_build(part, enums) for part in parts])
    if tag == "enum":
        name, member = parts
        cls = enums.get(name) or _imported_enum(name)
        return cls(member) if issubclass(cls, enum.Flag) else cls[member]
    if tag == "datetime":
        moment = datetime.fromisoformat(parts[0])
        zone, fold = parts[1:] or (None, 0)
        return moment.replace(tzinfo=ZoneInfo(zone) if zone else moment.tzinfo, fold=fold)
    return _LEAVES[tag](*parts)


def _descendants(cls: type[enum.Enum]) -> Iterator[type[enum.Enum]]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


def _imported_enum(name: str) -> type[enum.Enum]:
    """Looks among the classes that this process has already: text from Redis never causes an import."""
    return {qualified_name(cls): cls for cls in _descendants(enum.Enum)}[name]
