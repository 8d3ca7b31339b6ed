"""Plain values as MessagePack.

msgspec writes a Decimal as text and a tuple as a list, and accepts subclasses. So it is given only
exact types that come back unchanged, and everything else is first made an extension or refused.
"""

import dataclasses
import enum
from collections.abc import Collection
from operator import attrgetter, length_hint
from typing import Any

from msgspec import Raw, Struct
from msgspec.msgpack import Encoder, Ext

from warmer.codec.extensions import COLLECTIONS, WRITERS
from warmer.codec.limits import MAX_DEPTH, MAX_VALUE_BYTES, TOO_DEEP, TOO_LARGE, Misfit, entry_step

_encode = Encoder(enc_hook=attrgetter("raw")).encode  # the hook sees only _Key
_ALWAYS_NATIVE = frozenset({type(None), bool, float, bytes})
_USUALLY_NATIVE = _ALWAYS_NATIVE | {int, str}
_all_native = _USUALLY_NATIVE.issuperset
_ROW_FIELDS = 32


def pack(value: Any) -> bytes:
    try:
        if (
            type(value) is dict
            and len(value) <= _ROW_FIELDS
            and _all_native(map(type, [*value, *value.values()]))
        ):
            return _encode(value)
        return _encode(_Walk(_USUALLY_NATIVE).prepare(value, 0))
    except (OverflowError, UnicodeEncodeError):
        # An int past 64 bits or a lone surrogate: too rare to look for on the first pass.
        return _encode(_Walk(_ALWAYS_NATIVE).prepare(value, 0))


def _refusal(value: Any) -> Misfit:
    cls = type(value)
    if dataclasses.is_dataclass(cls) or isinstance(value, Struct | enum.Enum) or hasattr(cls, "model_fields"):
        remedy = "declare it in the cache's type or the function's return annotation"
    elif bases := [
        base for base in (dict, list, *COLLECTIONS, float, bytes, *WRITERS) if base in cls.__mro__
    ]:
        remedy = f"convert it to a plain {bases[-1].__name__}, or declare a type or a codec"
    else:
        remedy = "convert it to plain data, or give the cache a codec"
    return Misfit(f"type {cls.__qualname__} would not come back as it went in ({remedy})")


class _Walk:
    """One pass over a value. It counts bytes as it goes, to refuse a huge value before writing it."""

    __slots__ = ("native", "room", "seen")

    def __init__(self, native: frozenset[type]) -> None:
        self.native = native
        self.room = MAX_VALUE_BYTES
        self.seen: dict[int, tuple[Any, int, int]] = {}

    def prepare(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in self.native:
            return value
        if kind in WRITERS:
            return WRITERS[kind](value)
        if kind is not dict and kind is not list and kind not in COLLECTIONS:
            raise _refusal(value)
        if depth >= MAX_DEPTH:
            raise Misfit(TOO_DEEP)
        # A few lists that share their items can stand for billions: walk each once, and count it each time.
        if (seen := self.seen.get(id(value))) and depth <= seen[2]:
            self._spend(seen[1])
            return seen[0]
        before = self.room
        parts = [*value, *value.values()] if kind is dict else value
        self._spend(len(parts) + 1)
        prepared = value
        if self.native.issuperset(map(type, parts)):
            self._spend(sum(map(length_hint, parts)))
        elif kind is dict:
            prepared = self._entries(value, depth + 1)
        else:
            prepared = self._items(value, depth + 1)
        if kind is tuple:
            prepared = Ext(COLLECTIONS[kind], _encode(prepared))
        elif kind in COLLECTIONS:
            # Sorted, so that an unchanged set gives unchanged bytes in every process.
            prepared = Ext(COLLECTIONS[kind], _encode(list(map(Raw, sorted(map(_encode, prepared))))))
        self.seen[id(value)] = prepared, before - self.room, depth
        return prepared

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise Misfit(TOO_LARGE)

    def _items(self, items: Collection[Any], depth: int) -> list[Any]:
        prepared = []
        try:
            for item in items:
                if type(item) in (str, bytes):
                    self._spend(len(item))
                prepared.append(self.prepare(item, depth))
        except Misfit as misfit:
            raise misfit.under(f"[{len(prepared)}]") from None
        return prepared

    def _entries(self, entries: dict[Any, Any], depth: int) -> dict[Any, Any]:
        prepared: dict[Any, Any] = {}
        native = self.native
        for key, item in entries.items():
            try:
                name = key if type(key) in native else _Key(_encode(self.prepare(key, depth)))
                if type(item) in (str, bytes):
                    self._spend(len(item))
                prepared[name] = item if type(item) in native else self.prepare(item, depth)
            except Misfit as misfit:
                raise misfit.under(entry_step(key, len(prepared))) from None
        return prepared


class _Key:
    """A dict key that is already encoded. Ext and Raw are unhashable, so they cannot be keys themselves."""

    __slots__ = ("raw",)

    def __init__(self, encoded: bytes) -> None:
        self.raw = Raw(encoded)
