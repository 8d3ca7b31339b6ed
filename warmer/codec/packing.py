"""Plain values as MessagePack.

msgspec writes a Decimal as text and a tuple as a list, and accepts subclasses. So it is given only
exact types that come back unchanged, and everything else is first made an extension or refused.
"""

from collections.abc import Collection
from operator import attrgetter, length_hint
from typing import Any

from msgspec import Raw
from msgspec.msgpack import Encoder, Ext

from warmer.codec.extensions import COLLECTIONS, WRITERS
from warmer.codec.limits import MAX_DEPTH, MAX_VALUE_BYTES, TOO_DEEP, TOO_LARGE, Misfit, entry_step
from warmer.codec.refusals import refuse_value

encode = Encoder(enc_hook=attrgetter("raw")).encode  # the hook sees only _Key
_ALWAYS_NATIVE = frozenset({type(None), bool, float, bytes})
_USUALLY_NATIVE = _ALWAYS_NATIVE | {int, str}
_all_native = _USUALLY_NATIVE.issuperset
_ROW_FIELDS = 32


def pack_plain(value: Any) -> bytes:
    """Raises NotPlain for a part of any other type."""
    if (
        type(value) is dict
        and len(value) <= _ROW_FIELDS
        and _all_native(map(type, [*value, *value.values()]))
    ):
        try:
            return encode(value)
        except (OverflowError, UnicodeEncodeError):
            pass
    return Walk.pack(value)


class Walk:
    """One pass over a value. It counts bytes as it goes, to refuse a huge value before writing it."""

    __slots__ = ("native", "room", "seen")

    def __init__(self, native: frozenset[type]) -> None:
        self.native = native
        self.room = MAX_VALUE_BYTES
        self.seen: dict[int, tuple[Any, int, int]] = {}

    @classmethod
    def pack(cls, value: Any) -> bytes:
        try:
            return encode(cls(_USUALLY_NATIVE).whole(value, 0))
        except (OverflowError, UnicodeEncodeError):
            # An int past 64 bits or a lone surrogate: too rare to look for on the first pass.
            return encode(cls(_ALWAYS_NATIVE).whole(value, 0))

    def other(self, value: Any, depth: int) -> Any:
        raise refuse_value(value)

    def prepare(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in self.native:
            return value
        if kind in WRITERS:
            return WRITERS[kind](value)
        if kind is not dict and kind is not list and kind not in COLLECTIONS:
            return self.other(value, depth)
        if depth >= MAX_DEPTH:
            raise Misfit(TOO_DEEP)
        # A few lists that share their items can stand for billions: walk each once, and count it each time.
        if (seen := self.seen.get(id(value))) and depth <= seen[2]:
            self.spend(seen[1])
            return seen[0]
        before = self.room
        parts = [*value, *value.values()] if kind is dict else value
        self.spend(len(parts) + 1)
        prepared = value
        if self.native.issuperset(map(type, parts)):
            self.spend(sum(map(length_hint, parts)))
        elif kind is dict:
            prepared = self._entries(value, depth + 1)
        else:
            prepared = self._items(value, depth + 1)
        if kind is tuple:
            prepared = Ext(COLLECTIONS[kind], encode(prepared))
        elif kind in COLLECTIONS:
            # Sorted, so that an unchanged set gives unchanged bytes in every process.
            prepared = Ext(COLLECTIONS[kind], encode(list(map(Raw, sorted(map(encode, prepared))))))
        self.seen[id(value)] = prepared, before - self.room, depth
        return prepared

    whole = prepare

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise Misfit(TOO_LARGE)

    def _items(self, items: Collection[Any], depth: int) -> list[Any]:
        prepared = []
        try:
            for item in items:
                if type(item) in (str, bytes):
                    self.spend(len(item))
                prepared.append(self.prepare(item, depth))
        except Misfit as misfit:
            raise misfit.under(f"[{len(prepared)}]") from None
        return prepared

    def _entries(self, entries: dict[Any, Any], depth: int) -> dict[Any, Any]:
        prepared: dict[Any, Any] = {}
        native = self.native
        for key, item in entries.items():
            try:
                name = key if type(key) in native else _Key(encode(self.prepare(key, depth)))
                if type(item) in (str, bytes):
                    self.spend(len(item))
                prepared[name] = item if type(item) in native else self.prepare(item, depth)
            except Misfit as misfit:
                raise misfit.under(entry_step(key, len(prepared))) from None
        return prepared


class _Key:
    """A dict key that is already encoded. Ext and Raw are unhashable, so they cannot be keys themselves."""

    __slots__ = ("raw",)

    def __init__(self, encoded: bytes) -> None:
        self.raw = Raw(encoded)
