"""The text of a function's argument: JSON, in which an array starts with the name of its type."""

import enum
import json
from collections.abc import Callable, Mapping
from typing import Any, Final

from warmer.keys import leaves, objects, standins
from warmer.keys.classes import NotLoaded, descendants, label, labelled
from warmer.keys.classes import qualified_name as qualified_name
from warmer.keys.fields import INT_BOUND, MAX_KEY_BYTES

MAX_DEPTH: Final = 32
MAX_ARGUMENT_SIZE: Final = 2**20
TOO_LARGE: Final = "an argument is limited to 1 MB (pass something that names it, or use key_by=)"

_ITEM_SIZE = 8
MAX_ITEMS: Final = MAX_ARGUMENT_SIZE // _ITEM_SIZE

_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
}
_IMMUTABLE = frozenset({type(None), str, int, bool, float, *leaves.LEAVES})
_EXACT: dict[type, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__index__,
    float: float.__float__,
    bytes: bytes.__bytes__,
    bytearray: bytes,
}


def snapshot(value: Any) -> Any:
    """A private copy of an argument, which the caller can no longer change. Refuses what is no key."""
    room = MAX_ARGUMENT_SIZE + _ITEM_SIZE

    def copy(item: Any, depth: int) -> Any:
        nonlocal room
        kind = type(item)
        room -= _ITEM_SIZE
        if kind is str or kind is bytes:
            room -= len(item)
        elif kind is int and item.bit_length() > 64:
            room -= item.bit_length() // 3
            if abs(item) >= INT_BOUND:
                raise ValueError(f"an int is limited to {MAX_KEY_BYTES - 1} digits")
        if room < 0:
            raise ValueError(TOO_LARGE)
        if kind in _IMMUTABLE:
            return item
        if depth >= MAX_DEPTH:
            raise ValueError(f"nested more than {MAX_DEPTH} deep")
        if kind is dict:
            return {copy(name, depth + 1): copy(part, depth + 1) for name, part in item.items()}
        if kind in (list, tuple, set, frozenset):
            return kind([copy(part, depth + 1) for part in item])
        if issubclass(kind, enum.Enum | type):
            return item
        if (plain := simplified(item)) is not item:
            return copy(plain, depth)
        if parts := leaves.parts(item):
            copy(parts, depth)
            return item
        try:
            if content := objects.take_apart(item):
                copied = objects.Content(copy(content.items, depth), copy(content.attributes, depth))
                return objects.put_together(kind, copied, item)
        except (TypeError, AttributeError):
            pass
        raise ValueError(
            f"a {kind.__name__} cannot be part of a key (pass its id, or use key_by= or ignore=)"
        )

    return copy(value, 0)


def simplified(value: Any) -> Any:
    """The plain value that is keyed in place of this one, such as a str for a SafeString. Or itself."""
    for base, exact in _EXACT.items():
        if issubclass(type(value), base):
            return exact(value)
    return standins.plain(value)


def write(value: Any) -> str:
    """Equal text for equal snapshots of equal types, in every process."""
    kind = type(value)
    if kind is int:
        return str(value)
    if value is None or kind in (str, bool, float):
        return _dumps(value)
    tag = kind.__name__
    if kind is dict:
        parts = sorted(f"[{write(name)},{write(part)}]" for name, part in value.items())
    elif kind is frozenset or kind is set:
        parts = sorted(map(write, value))
    elif kind in (list, tuple):
        parts = list(map(write, value))
    elif isinstance(value, enum.Enum):
        return _dumps(
            ["enum", qualified_name(kind), value.value if isinstance(value, enum.Flag) else value.name]
        )
    elif isinstance(value, type):
        return _dumps(["class", label(value)])
    elif leaf := leaves.parts(value):
        return _dumps(leaf)
    elif content := objects.take_apart(value):
        tag, parts = "object", [_dumps(label(kind)), *map(write, content)]
    else:
        raise ValueError(f"a {tag} cannot be part of a key")
    return "[" + ",".join([f'"{tag}"', *parts]) + "]"


def read(text: str, enums: Mapping[str, type[enum.Enum]]) -> Any:
    """The inverse of `write`. `enums` are those that the function's annotations name.

    Raises NotLoaded for an argument that only another process can make, and ValueError for junk.
    """
    try:
        return _build(json.loads(text), enums)
    except NotLoaded:
        raise
    except (TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError) as error:
        raise ValueError("not an argument's text") from error


def _build(node: Any, enums: Mapping[str, type[enum.Enum]]) -> Any:
    if type(node) is dict:
        raise ValueError("not an argument's text")
    if not isinstance(node, list):
        return node
    tag, *parts = node
    if tag == "dict":
        return {_build(name, enums): _build(part, enums) for name, part in parts}
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag]([_build(part, enums) for part in parts])
    if tag == "enum":
        name, member = parts
        return _member(enums.get(name) or _loaded_enum(name), member)
    if tag == "class":
        (name,) = parts
        return labelled(name)
    if tag == "object":
        name, items, attributes = parts
        content = objects.Content(_build(items, enums), _build(attributes, enums))
        return objects.rebuild(labelled(name), content)
    return leaves.build(tag, *parts)


def _member(cls: Any, member: Any) -> Any:
    try:
        return cls(member) if issubclass(cls, enum.Flag) else cls[member]
    except (KeyError, ValueError):
        raise NotLoaded(member) from None


def _loaded_enum(name: str) -> type:
    found = [cls for cls in descendants(enum.Enum) if qualified_name(cls) == name]
    if not found:
        raise NotLoaded(name)
    return found[-1]
