"""What a followed origin's changes mean: the columns to record, and the keys and tags that rows lead to."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

from warmer.config.settings import CacheSettings, OriginSettings, Schedule, SqlLoader
from warmer.errors import WarmerError
from warmer.follow.caches import CacheMap
from warmer.follow.reverse import MOST_KEYS, MOST_VALUES, reverse_rows
from warmer.follow.tags import TagMap
from warmer.follow.values import Values, key_texts
from warmer.origins import Origins
from warmer.origins.catalogue import read_catalogue
from warmer.origins.database import Database
from warmer.policy.following import TAGS, followed_caches
from warmer.policy.revisions import digest
from warmer.queries import Route
from warmer.queries.relations import Catalogue, Relation
from warmer.rows import Need, Needs, TableChange

log = logging.getLogger("warmer")

Permit = Callable[[str], AbstractContextManager[Any]]
"""Takes a cache's name, and holds the origin's budget for one call."""


@dataclass
class Marks:
    keys: dict[str, set[str]] = field(default_factory=dict)  # key texts, by cache; none for one in `whole`
    whole: set[str] = field(default_factory=set)
    tags: set[str] = field(default_factory=set)
    all_tags: bool = False  # any tag that a template with fields could give


class _Consulted:
    """A catalogue that notes the views and policies that one cache has looked up."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self.dialect, self.functions = catalogue.dialect, catalogue.functions
        self.seen: set[tuple[str, str, tuple[str, ...]]] = set()

    def relation(self, name: str, schema: str = "") -> Relation | None:
        if found := self._catalogue.relation(name, schema):
            self.seen.add((found.name, found.definition * (found.kind == "view"), found.policies))
        return found

    def names(self) -> Sequence[tuple[str, str]]:
        return self._catalogue.names()

    def definitions(self, texts: Iterable[str]) -> Sequence[str]:
        return self._catalogue.definitions(texts)

    def signature(self, cache: CacheSettings) -> str:
        """Of what was looked up, and of the functions that it or the cache's query may call."""
        texts = [text for _, view, policies in self.seen for text in (view, *policies)]
        texts += [cache.loader.query] if isinstance(cache.loader, SqlLoader) else []
        return digest([*sorted(self.seen), *self.definitions(texts)])


class Plan:
    """A cache's signature changes with the schema's part in its query: its views, policies and functions."""

    def __init__(
        self, caches: Iterable[CacheMap], tags: TagMap | None, primary: Database, signatures: dict[str, str]
    ) -> None:
        self.signatures = signatures
        self._caches, self._tags, self._primary = {cache.name: cache for cache in caches}, tags, primary
        self._maps: dict[str, CacheMap | TagMap] = {**self._caches, **({TAGS: tags} if tags else {})}
        needs: dict[str, Need] = {}
        for each in self._maps.values():
            for table, need in each.needs():
                needs[table] = needs.get(table, Need()) | need
        self.needs: Needs = needs
        self.faults = {name: "; ".join(each.faults) for name, each in self._maps.items() if each.faults}
        self.blind = frozenset(name for name, each in self._maps.items() if each.blind)
        self.tables = {name: frozenset(dict(each.needs())) for name, each in self._maps.items()}
        self.steady = frozenset(name for name, cache in self._caches.items() if cache.steady)

    def describe(self) -> dict[str, list[str]]:
        """By cache: which columns of which tables lead to which keys, and how."""
        return {name: each.describe() for name, each in self._maps.items()}

    def marks(self, changes: Sequence[TableChange], permit: Permit) -> Marks:
        """The keys and tags that these changes may have made wrong. Raises nothing."""
        by_table: dict[str, list[TableChange]] = {}
        for change in changes:
            by_table.setdefault(change.table, []).append(change)
        marks = Marks()
        for name, cache in self._caches.items():
            if (keys := self._keys(cache, by_table, permit)) is None:
                marks.whole.add(name)
            elif keys:
                marks.keys[name] = keys
        if self._tags:
            marks.tags, marks.all_tags = self._tags.marks(by_table)
        return marks

    def _keys(
        self, cache: CacheMap, changes: dict[str, list[TableChange]], permit: Permit
    ) -> set[str] | None:
        """None for the whole cache."""
        if (starts := cache.starts(changes)) is None:
            return None if cache.key.names else {cache.key.text(())}
        keys: set[str] = set()
        for route, values in starts.items():
            rows = self._reverse(cache.name, route, values, permit) if route.steps else values
            if rows is None or (texts := key_texts(cache.key, rows)) is None:
                return None
            keys |= texts
        return keys

    def _reverse(self, name: str, route: Route, values: set[Values], permit: Permit) -> list[Values] | None:
        if len(values) * len(route.start) > MOST_VALUES:
            return None
        try:
            with permit(name):
                rows = reverse_rows(self._primary, route, values)
        except Exception as error:
            log.warning("cache %r is marked whole, since a reverse query failed: %s", name, _reason(error))
            return None
        return rows if len(rows) <= MOST_KEYS else None


def make_plan(schedule: Schedule, origin: OriginSettings, origins: Origins) -> Plan:
    """Reads the catalogue. Raises only if the database cannot be reached."""
    follow = origin.follow
    database = origins.database(origin)
    primary = origins.database(replace(origin, url=follow.url)) if follow and follow.url else database
    catalogue = read_catalogue(database, primary)
    caches, signatures = [], {}
    for cache in followed_caches(schedule, origin.name):
        caches.append(CacheMap(cache, consulted := _Consulted(catalogue)))
        signatures[cache.name] = consulted.signature(cache)
    tags = TagMap(follow.tags, catalogue) if follow and follow.tags else None
    return Plan(caches, tags, primary, signatures)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, WarmerError) else type(error).__name__  # only ours are redacted
