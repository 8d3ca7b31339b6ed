"""A cache, as async code uses it. `Cache` documents the methods."""

from collections.abc import Iterable
from functools import partial
from time import monotonic
from typing import Any, Generic, TypeVar

from warmer.errors import Absent
from warmer.origins import current_scope, open_scopes
from warmer.policy.grace import Duration, grace_of
from warmer.reader import drivers, repeats
from warmer.reader.handle import Handle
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
        cache, keys = await self._open_async(), self._keys((key,))
        return (await drivers.read_async(cache, keys)).values.get(self._one(cache, key, keys))

    async def lookup(self, key: Any = ()) -> Result[T | None]:
        cache, keys = await self._open_async(), self._keys((key,))
        reading = await drivers.read_async(cache, keys)
        return reading.result(reading.values.get(self._one(cache, key, keys)))

    async def get_many(self, keys: Iterable[Any]) -> dict[Any, T]:
        raws = keys if isinstance(keys, str | bytes) else list(keys)
        texts = self._keys(raws)
        reading = await drivers.read_async(await self._open_async(), texts)
        return self._by_key(list(raws), texts, reading.values)

    async def set(self, key: Any, value: T | Absent) -> bool:
        (text,) = self._keys((key,))
        repeats.unless_committed(self._reader._runtime, self.name, text, may_block=False)
        return await drivers.errand((await self._open_async()).errands, partial(self._set, text, value))

    async def invalidate(self, key: Any = (), *, soft: bool = False, within: Duration | None = None) -> bool:
        return await self.invalidate_many((key,), soft=soft, within=within)

    async def invalidate_many(
        self, keys: Iterable[Any], *, soft: bool = False, within: Duration | None = None
    ) -> bool:
        return await self._invalidate_async("dropped", self._keys(keys), grace_of(soft, within))

    async def clear(self, *, soft: bool = False, within: Duration | None = None) -> bool:
        return await self._invalidate_async("cleared", (), grace_of(soft, within))
