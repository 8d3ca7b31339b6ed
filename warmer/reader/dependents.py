"""Passes a change on to this process's copies of the values that depend on it, in whatever cache they are."""

import threading
import weakref
from typing import TYPE_CHECKING

from warmer.reader.news import News
from warmer.store.changes import Change
from warmer.store.entry import Entry

if TYPE_CHECKING:
    from warmer.reader.cache_reader import CacheReader


class Dependents:
    """A cache enlists before it looks at the news, and a change is noted before it is passed on."""

    def __init__(self) -> None:
        self._caches: weakref.WeakSet[CacheReader] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._invalidations, self._others = News(), News()

    def enlist(self, cache: "CacheReader") -> None:
        if cache not in self._caches:
            with self._lock:
                self._caches.add(cache)

    def apply(self, change: Change) -> None:
        tags = change.tags()
        with self._lock:
            (self._others if change.kind == "changed" else self._invalidations).note(tags)
            caches = list(self._caches)
        for cache in caches:
            cache.apply_to_tags(change, tags)

    def invalidated_since(self, instant: float, entry: Entry) -> bool:
        return bool(tags := tags_needed(entry)) and self._invalidations.since(instant, tags)

    def changed_since(self, instant: float, entry: Entry) -> bool:
        return self.invalidated_since(instant, entry) or self._others.since(instant, tags_needed(entry))


def tags_needed(entry: Entry) -> list[str]:
    return [dependency.tag for each in entry.chain() for dependency in each.dependencies]
