"""What a cache's sync and async handles, and a cached function, have in common."""

import hashlib
from collections.abc import Iterable
from datetime import date
from os import getpid
from typing import TYPE_CHECKING, Any
from uuid import UUID

from warmer import transactions
from warmer.config import CacheSettings
from warmer.errors import InvalidKey
from warmer.keys import Key
from warmer.loading.bound import QUALIFIER
from warmer.policy.grace import Grace
from warmer.reader import drivers, repeats
from warmer.reader.cache_reader import CacheReader
from warmer.reader.item import Aliases
from warmer.store.changes import Change

if TYPE_CHECKING:
    from warmer.reader.readers import BaseReader

_PLAIN = frozenset({int, str, bool, UUID, date})


def qualified(keys: dict[str, Key], *qualifiers: str | None) -> dict[str, Key]:
    """The keys, set apart from those of calls that differ in something other than their arguments."""
    if not any(qualifiers):
        return keys
    digest = hashlib.sha256(repr([each for each in qualifiers if each]).encode()).hexdigest()[:32]
    return {f"{text}{QUALIFIER}{digest}": key for text, key in keys.items()}


def tenant(settings: CacheSettings) -> str | None:
    """django-tenants' schema, for a function that sees it. Empty for the public one; None without tenants."""
    return transactions.active_schema() if settings.in_caller else None


class Handle:
    """Outlives runtimes: after a close or a fork, its next read opens the cache again."""

    __slots__ = ("_cache", "_fast", "_reader", "_settings", "_type", "name")

    def __init__(
        self, reader: "BaseReader", settings: CacheSettings, type: Any = None, fast: Aliases | None = None
    ) -> None:
        self.name = settings.name
        self._reader = reader
        self._settings = settings
        self._type = type
        self._fast: Aliases = {} if fast is None else fast
        self._cache: CacheReader | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _open(self) -> CacheReader:
        """May block, the first time in a process."""
        if (cache := self._cache) is None or cache.open_in != getpid():
            cache = self._cache = self._reader._open(self._settings, self._type)
        return cache

    async def _open_async(self) -> CacheReader:
        cache = self._cache
        return cache if cache and cache.open_in == getpid() else await drivers.first_use(self._open)

    def _invalidate(self, kind: str, texts: Iterable[str], grace: Grace | None) -> bool:
        self._open()
        return self._reader._invalidate(Change(kind, self.name, list(texts), grace))

    async def _invalidate_async(self, kind: str, texts: Iterable[str], grace: Grace | None) -> bool:
        await self._open_async()
        return await self._reader._invalidate_async(Change(kind, self.name, list(texts), grace))

    def _set(self, text: str, value: Any) -> bool:
        repeats.unless_committed(self._reader._runtime, self.name, text, may_block=True)
        return self._reader._runtime().set(self._open(), text, value)

    def _drop_at_commit(self, texts: Iterable[str], may_block: bool) -> None:
        repeats.at_commit(self._reader._runtime, Change("dropped", self.name, list(texts)), may_block)

    def _keys(self, raws: Iterable[Any]) -> dict[str, Key]:
        if isinstance(raws, str | bytes):
            raise InvalidKey(f"cache {self.name!r}: expected several keys, got one string; put it in a list")
        try:
            keys = self._settings.key.texts(raws)
        except InvalidKey as error:
            raise InvalidKey(f"cache {self.name!r}: {error}") from None
        return qualified(keys, tenant(self._settings)) if self._settings.function else keys

    def _one(self, cache: CacheReader, raw: Any, keys: dict[str, Key]) -> str:
        """The text of the only key. The next read with an object like `raw` may then skip everything."""
        ((text, key),) = keys.items()
        if cache.local.settings and self._always_names(raw, key):
            cache.local.alias(text, self._fast, raw)
        return text

    def _always_names(self, raw: Any, key: Key) -> bool:
        """Whether every object that a dict takes for `raw` names this key. Not so `today`, which moves."""
        settings = self._settings
        if raw.__class__ is tuple:
            # To a function, (1, 1) and (1, True) are two keys.
            return not settings.function and raw == key and all(part.__class__ in _PLAIN for part in raw)
        same = raw.__class__ in _PLAIN and (raw == key or settings.key.types in (("int",), ("uuid",)))
        return same and tenant(settings) is None

    def _by_key(self, raws: list[Any], keys: dict[str, Key], values: dict[str, Any]) -> dict[Any, Any]:
        """Values under the keys as the caller gave them, so that `values[key]` works for each."""
        try:
            if len(raws) == len(keys):
                return {raw: values[text] for raw, text in zip(raws, keys, strict=True) if text in values}
            return {raw: values[text] for raw in raws for text in self._keys((raw,)) if text in values}
        except TypeError:  # given as lists or mappings
            return {key: values[text] for text, key in keys.items() if text in values}
