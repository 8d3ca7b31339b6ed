"""A cache, as async code uses it. `Cache` documents the methods."""

from collections.abc import Iterable
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeVar

from warmer.errors import Absent
from warmer.reader import drivers
from warmer.reader.cache import Handle
from warmer.reader.result import Result

T = TypeVar("T")


class AsyncCache(Handle, Generic[T]):
    __slots__ = ()

    async def get(self, key: Any = ()) -> T | None:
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
        (session, tiers), keys = await drivers.open_async(self._view), self._keys((key,))
        reading = await drivers.read_async(session, tiers, keys)
        return reading.values.get(self._one(tiers, key, keys))

    async def lookup(self, key: Any = ()) -> Result[T | None]:
        (session, tiers), keys = await drivers.open_async(self._view), self._keys((key,))
        reading = await drivers.read_async(session, tiers, keys)
        return reading.result(self._one(tiers, key, keys))

    async def get_many(self, keys: Iterable[Any]) -> dict[Any, T]:
        raws = keys if isinstance(keys, str | bytes) else list(keys)
        texts = self._keys(raws)
        reading = await drivers.read_async(*await drivers.open_async(self._view), texts)
        return self._by_key(list(raws), texts, reading.values)

    async def set(self, key: Any, value: T | Absent) -> bool:
        (text,) = self._keys((key,))
        session, tiers = await drivers.open_async(self._view)
        return await drivers.errand(session.errands, partial(session.set, tiers, text, value))

    async def invalidate(self, key: Any = (), *, soft: bool = False) -> bool:
        return await self.invalidate_many((key,), soft=soft)

    async def invalidate_many(self, keys: Iterable[Any], *, soft: bool = False) -> bool:
        texts = list(self._keys(keys))
        session, _ = await drivers.open_async(self._view)
        return await drivers.errand(session.errands, partial(session.invalidate, self.name, texts, soft))

    async def clear(self) -> bool:
        session, _ = await drivers.open_async(self._view)
        return await drivers.errand(session.errands, partial(session.clear, self.name))
