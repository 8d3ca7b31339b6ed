"""Which feeds a value relies on. Each thing that a feed keeps current has a name, its subject."""

import re
from collections.abc import Iterable
from string import Formatter

from warmer.config.settings import CacheSettings, OriginSettings, Schedule
from warmer.policy.dependencies import CACHED
from warmer.policy.revisions import digest

BEHIND = 10.0
"""Seconds after which the values that rely on a feed are marked stale."""

TAGS = "@tags"
"""Stands for an origin's tags where its caches are listed by name."""


def subject_of(cache: CacheSettings, definition: bytes) -> str:
    assert cache.follow
    return f"{cache.name}:{digest(definition, cache.follow.tables)}"


def subject_of_tags(origin: OriginSettings) -> str:
    assert origin.follow
    return f"@{origin.name}:{digest(sorted(origin.follow.tags.items()))}"


def followed_caches(schedule: Schedule, origin: str) -> list[CacheSettings]:
    return [cache for cache in schedule.caches.values() if cache.follow and cache.origin.name == origin]


def followed_origins(schedule: Schedule) -> list[OriginSettings]:
    """Those that have anything to follow."""
    return [
        origin
        for origin in schedule.origins.values()
        if origin.follow and (origin.follow.tags or followed_caches(schedule, origin.name))
    ]


class Reliance:
    """A cache's bare name is a subject too, for the values built on it: any definition's feed will do."""

    def __init__(self, schedule: Schedule) -> None:
        self._caches = {cache.name for cache in schedule.caches.values() if cache.follow}
        self._patterns = {
            subject_of_tags(origin): re.compile("|".join(map(_pattern, templates)), re.DOTALL)
            for origin in schedule.origins.values()
            if origin.follow and (templates := [t for each in origin.follow.tags.values() for t in each])
        }

    def subjects(self, tags: Iterable[str]) -> set[str]:
        found = set()
        for tag in tags:
            if not tag.startswith(CACHED):
                found |= {subject for subject, pattern in self._patterns.items() if pattern.match(tag)}
            elif tag[1:] in self._caches:
                found.add(tag[1:])
        return found


def _pattern(template: str) -> str:
    """Only up to its first column, so that no tag can make the match slow."""
    literal = ""
    for text, column, _, _ in Formatter().parse(template):
        literal += text
        if column:
            return re.escape(literal)
    return re.escape(literal) + r"\Z"
