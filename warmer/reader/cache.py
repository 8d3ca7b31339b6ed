"""A cache, as blocking code uses it."""

from collections.abc import Iterable
from time import monotonic
from typing import Any, Generic, TypeVar

from warmer.errors import Absent
from warmer.origins import current_scope, open_scopes
from warmer.policy.grace import Duration, grace_of
from warmer.reader import drivers
from warmer.reader.handle import Handle
from warmer.reader.result import Result

T = TypeVar("T")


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
            if (
                monotonic() < item.until
                and (type(key) is item.kind or type(key) in item.kinds)
                and not (open_scopes and current_scope())
            ):
                reads = item.reads
                item.reads = reads + 1
                if reads == 0:
                    item.touched.append(item)
                copy = item.copy  # as `item.copy()`, it would be looked up as a method at every call
                return copy()  # type: ignore[no-any-return]
        cache, keys = self._open(), self._keys((key,))
        return drivers.read(cache, keys).values.get(self._one(cache, key, keys))

    def lookup(self, key: Any = ()) -> Result[T | None]:
        """The value, with where it came from and how old it is."""
        cache, keys = self._open(), self._keys((key,))
        reading = drivers.read(cache, keys)
        return reading.result(reading.values.get(self._one(cache, key, keys)))

    def get_many(self, keys: Iterable[Any]) -> dict[Any, T]:
        """The values of several keys; absent ones are left out. Misses load as one batch."""
        raws = keys if isinstance(keys, str | bytes) else list(keys)
        texts = self._keys(raws)
        return self._by_key(list(raws), texts, drivers.read(self._open(), texts).values)

    def set(self, key: Any, value: T | Absent) -> bool:
        """Store a value. False if Redis did not take it; the key is then invalidated instead."""
        (text,) = self._keys((key,))
        return self._set(text, value)

    def invalidate(self, key: Any = (), *, soft: bool = False, within: Duration | None = None) -> bool:
        """True once Redis has it; False if it is queued.

        `soft` keeps the value for `stale_if_error`. For `within` it is still served, marked stale.
        """
        return self.invalidate_many((key,), soft=soft, within=within)

    def invalidate_many(
        self, keys: Iterable[Any], *, soft: bool = False, within: Duration | None = None
    ) -> bool:
        return self._invalidate("dropped", self._keys(keys), grace_of(soft, within))

    def clear(self, *, soft: bool = False, within: Duration | None = None) -> bool:
        """Invalidate every key, in constant time."""
        return self._invalidate("cleared", (), grace_of(soft, within))
