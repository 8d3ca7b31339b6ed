"""Private copies of a decoded value, for local hits.

The value is examined once. The result is a function that rebuilds only the mutable containers and
shares every immutable part, which beats decoding or unmarshalling the value again. A value that is
immutable all the way down is shared whole.
"""

import dataclasses
import enum
from collections.abc import Callable, Iterable
from itertools import chain, repeat
from sys import getsizeof
from typing import Any

from msgspec import Struct, structs

from warmer.codec.extensions import LEAVES
from warmer.codec.frozen import SharedFields, is_frozen
from warmer.codec.objects import is_immutable

Copy = Callable[[], Any]
Plan = tuple[Copy | None, int]
"""How to copy a value (None if it is immutable), and the bytes that this keeps alive."""

_all_leaves = LEAVES.issuperset
_METHOD_BYTES = 72
_CLOSURE_BYTES = 400
_FIELDS_SET = "__pydantic_fields_set__"


class Opaque(Exception):
    """Only decoding makes a faithful copy: an object's insides are unknown, or parts are linked."""


def copier(value: Any) -> tuple[Copy, int]:
    copy, size = _plan(value, set())
    return copy or repeat(value).__next__, size + _METHOD_BYTES


def _sizes(values: Iterable[Any]) -> int:
    return sum(map(getsizeof, values))


def _plan(value: Any, seen: set[int]) -> Plan:
    """`seen` has the mutable parts so far. A constructor may have put one in two places, or in itself."""
    if id(value) in seen:
        raise Opaque
    seen.add(id(value))
    plan = _plan_by_kind(value, seen)
    if not plan[0]:
        seen.remove(id(value))
    return plan


def _plan_by_kind(value: Any, seen: set[int]) -> Plan:
    kind = type(value)
    if kind is dict:
        return _plan_dict(value, seen)
    if kind in LEAVES or kind is SharedFields:
        return None, getsizeof(value)
    if kind is list:
        return _plan_list(value, seen)
    if kind is set or kind is frozenset:
        plans = [_plan(item, seen) for item in value]
        if any(copy for copy, _ in plans):
            raise Opaque
        return value.copy if kind is set else None, getsizeof(value) + sum(size for _, size in plans)
    if isinstance(value, enum.Enum):
        return None, 0
    if isinstance(value, tuple) and not hasattr(value, "__dict__"):
        copies, size = _mutable_parts(enumerate(value), seen)
        if not copies:
            return None, size + getsizeof(value)
        items = _patching(list(value).copy, copies)
        return lambda: tuple.__new__(kind, items()), size + 2 * (getsizeof(value) + _CLOSURE_BYTES)
    if isinstance(value, Struct):
        return _plan_struct(value, seen)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__"):
        return _plan_object(value, seen)
    # attrs keeps a cached_property in a slot, and looking at the slots would compute it.
    if hasattr(kind, "__attrs_attrs__") and not hasattr(kind, "__getattr__"):
        return _plan_object(value, seen)
    if is_immutable(value):
        return None, getsizeof(value)
    raise Opaque


def _mutable_parts(parts: Iterable[tuple[Any, Any]], seen: set[int]) -> tuple[list[tuple[Any, Copy]], int]:
    """The copiers of those parts that need one, by their place, and the size of all parts."""
    copies, total = [], 0
    for place, part in parts:
        copy, size = (None, getsizeof(part)) if type(part) in LEAVES else _plan(part, seen)
        total += size
        if copy:
            copies.append((place, copy))
            total += 2 * _METHOD_BYTES
    return copies, total


def _patching(shallow: Copy, copies: list[tuple[Any, Copy]]) -> Copy:
    def copy() -> Any:
        result = shallow()
        for place, part in copies:
            result[place] = part()
        return result

    return copy if copies else shallow


def _plan_dict(value: dict[Any, Any], seen: set[int]) -> tuple[Copy, int]:
    parts = [*value, *value.values()]
    if _all_leaves(map(type, parts)):
        return value.copy, getsizeof(value) + _sizes(parts)
    mutable_keys, key_size = _mutable_parts(enumerate(value), seen)
    if mutable_keys:
        raise Opaque
    copies, size = _mutable_parts(value.items(), seen)
    return _patching(value.copy, copies), getsizeof(value) + key_size + size + _CLOSURE_BYTES


def _plan_list(value: list[Any], seen: set[int]) -> tuple[Copy, int]:
    kinds = set(map(type, value))
    if kinds <= LEAVES:
        return value.copy, getsizeof(value) + _sizes(value)
    if kinds == {dict}:
        cells = list(chain.from_iterable(map(dict.values, value)))
        # The decoder shares most column names between rows: count each object once.
        names = list(chain.from_iterable(value))
        names = list(dict(zip(map(id, names), names, strict=True)).values())
        if _all_leaves(map(type, chain(cells, names))):
            expected = len(seen) + len(value)
            seen.update(map(id, value))
            if len(seen) < expected:
                raise Opaque
            size = getsizeof(value) + _sizes(chain(value, cells, names)) + _CLOSURE_BYTES
            return lambda: list(map(dict.copy, value)), size
    copies, size = _mutable_parts(enumerate(value), seen)
    return _patching(value.copy, copies), getsizeof(value) + size + _CLOSURE_BYTES


def _plan_struct(value: Struct, seen: set[int]) -> Plan:
    if getattr(value, "__dict__", None):
        raise Opaque
    copies, size = _mutable_parts(structs.asdict(value).items(), seen)
    size += getsizeof(value)
    shallow: Copy = value.__copy__  # type: ignore[attr-defined]
    if not copies:
        return None if is_frozen(type(value)) else shallow, size

    def copy() -> Any:
        result = shallow()
        for name, part in copies:
            structs.force_setattr(result, name, part())
        return result

    return copy, size + _CLOSURE_BYTES


def _plan_object(value: Any, seen: set[int]) -> Plan:
    """Copies the instance's dict and slots, so that no constructor or validator runs at a hit."""
    kind: Any = type(value)
    assign = object.__setattr__
    if kind.__new__ is not object.__new__:
        raise Opaque
    state: Any = object.__getstate__(value)
    attributes, slots = state if type(state) is tuple else (state, {})
    attributes = attributes or {}
    slots.pop("__dict__", None)
    copies, size = _mutable_parts(attributes.items(), seen)
    slot_copies, slot_size = _mutable_parts(slots.items(), seen)
    size += slot_size + getsizeof(value) + getsizeof(attributes)
    if not copies and all(name == _FIELDS_SET for name, _ in slot_copies) and is_frozen(kind):
        if slot_copies:
            assign(value, _FIELDS_SET, SharedFields(slots[_FIELDS_SET]))
        return None, size
    new, copy_attributes = object.__new__, _patching(attributes.copy, copies)

    def copy_plain() -> Any:
        result = new(kind)
        result.__dict__ = copy_attributes()
        return result

    if attributes and not slots and kind.__setattr__ is assign:
        return copy_plain, size + _CLOSURE_BYTES
    if attributes:
        slot_copies.append(("__dict__", copy_attributes))
    shared = [(name, part) for name, part in slots.items() if name not in dict(slot_copies)]

    def copy_slotted() -> Any:
        result = new(kind)
        for name, part in shared:
            assign(result, name, part)
        for name, copy in slot_copies:
            assign(result, name, copy())
        return result

    return copy_slotted, size + 2 * _CLOSURE_BYTES
