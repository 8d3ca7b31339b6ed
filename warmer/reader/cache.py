"""A cache, as blocking code uses it."""

from collections.abc import Iterable
from time import monotonic
from typing import Any, Generic, TypeVar

from warmer.errors import Absent, InvalidKey
from warmer.keys import Key
from warmer.reader import drivers
from warmer.reader.host import View
from warmer.reader.result import Result
from warmer.reader.tiers import Tiers

T = TypeVar("T")


class Handle:
    __slots__ = ("_fast", "_touched", "_view", "name")

    def __init__(self, name: str, view: View) -> None:
        self.name = name
        self._view = view
        self._fast = view.local.fast
        self._touched = view.local.touched

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _keys(self, raws: Iterable[Any]) -> dict[str, Key]:
        if isinstance(raws, str | bytes):
            raise InvalidKey(f"cache {self.name!r}: expected several keys, got one string; put it in a list")
        try:
            return self._view.settings().key.texts(raws)
        except InvalidKey as error:
            raise InvalidKey(f"cache {self.name!r}: {error}") from None

    def _one(self, tiers: Tiers, raw: Any, keys: dict[str, Key]) -> str:
        for text, key in keys.items():
            drivers.learn_alias(tiers, raw, text, key)
        return text

    def _by_key(self, raws: list[Any], keys: dict[str, Key], values: dict[str, Any]) -> dict[Any, Any]:
        """Values under the keys as the caller gave them, so that `values[key]` works for each."""
        try:
            if len(raws) == len(keys):
                return {raw: values[text] for raw, text in zip(raws, keys, strict=True) if text in values}
            return {raw: values[text] for raw in raws for text in self._keys((raw,)) if text in values}
        except TypeError:  # given as lists or mappings
            return {key: values[text] for text, key in keys.items() if text in values}


class Cache(Handle, Generic[T]):
    """A composite key is a tuple, in the order of the cache's `key`. A cache without one takes no key."""

    __slots__ = ()

    def get(self, key: Any = ()) -> T | None:
        """The value, or None if the origin has none. Raises Unavailable if nothing can be had."""
        try:
            item = self._fast[key]
        except (KeyError, TypeError):
            pass
        else:
            if monotonic() < item.until and type(key) in item.kinds:
                reads = item.reads
                item.reads = reads + 1
                if not reads:
                    self._touched.append(item)
                copy = item.copy  # as `item.copy()`, it would be looked up as a method at every call
                return copy()  # type: ignore[no-any-return]
        tiers, keys = (self._view.opened or self._view.open())[1], self._keys((key,))
        reading = drivers.read(tiers, keys)
        return reading.values.get(self._one(tiers, key, keys))

    def lookup(self, key: Any = ()) -> Result[T | None]:
        """The value, with where it came from and how old it is."""
        tiers, keys = self._view.open()[1], self._keys((key,))
        reading = drivers.read(tiers, keys)
        return reading.result(self._one(tiers, key, keys))

    def get_many(self, keys: Iterable[Any]) -> dict[Any, T]:
        """The values of several keys; absent ones are left out. Misses load as one batch."""
        raws = keys if isinstance(keys, str | bytes) else list(keys)
        texts = self._keys(raws)
        return self._by_key(list(raws), texts, drivers.read(self._view.open()[1], texts).values)

    def set(self, key: Any, value: T | Absent) -> bool:
        """Store a value. False if Redis did not take it; the key is then invalidated instead."""
        session, tiers = self._view.open()
        (text,) = self._keys((key,))
        return session.set(tiers, text, value)

    def invalidate(self, key: Any = (), *, soft: bool = False) -> bool:
        """True once Redis has it; False if it is queued. `soft` keeps the value for `stale_if_error`."""
        return self.invalidate_many((key,), soft=soft)

    def invalidate_many(self, keys: Iterable[Any], *, soft: bool = False) -> bool:
        return self._view.open()[0].invalidate(self.name, list(self._keys(keys)), soft)

    def clear(self) -> bool:
        """Invalidate every key, in constant time."""
        return self._view.open()[0].clear(self.name)
