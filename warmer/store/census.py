"""When a process last named each cache of a namespace."""

import time
from collections.abc import Iterable

from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.layout import Layout, pages

_RENEW_EVERY = 600.0


class Census:
    """Every method but `add` raises RedisUnavailable."""

    def __init__(self, link: Link, layout: Layout) -> None:
        self._link = link
        self._shard, self._key = layout.shared("fleet")
        self._names: set[str] = set()
        self._told: frozenset[str] = frozenset()
        self._renew_at = 0.0

    def add(self, names: Iterable[str]) -> None:
        """This process names these from now on."""
        self._names.update(names)

    def renew(self) -> None:
        """If it is time, or there are new names."""
        if len(self._names) > len(self._told) or time.monotonic() >= self._renew_at:
            names = frozenset(self._names)
            self.name(names)
            self._told, self._renew_at = names, time.monotonic() + _RENEW_EVERY

    def name(self, names: Iterable[str], at: float | None = None) -> None:
        for page in pages(list(names)):
            self._link.one(
                scripts.evaluate("census", self._shard, self._key, {"names": page, "at": at or False})
            )

    def unnamed(self, silence: float, most: int) -> set[str]:
        """Some of the caches that no process has named, read or loaded for that long."""
        self.renew()
        terms = {"names": [], "review": True, "silence": silence, "most": most}
        found = self._link.one(scripts.evaluate("census", self._shard, self._key, terms))
        return {name.decode() for name in found}

    def forget(self, names: set[str]) -> None:
        """With their counters, and the records of their failures."""
        theirs = {
            key: [
                field
                for field in self._link.one(scripts.command(self._shard, "HKEYS", key))
                if field.decode().partition("|")[0] in names
            ]
            for key in (f"{self._key}:counters", f"{self._key}:runs")
        }
        self._link.require(
            [
                *(
                    scripts.command(self._shard, "HDEL", key, *page)
                    for key in theirs
                    for page in pages(theirs[key])
                ),
                scripts.command(self._shard, "HDEL", f"{self._key}:caches:counted", *names),
                scripts.command(self._shard, "ZREM", f"{self._key}:caches", *names),
            ]
        )
