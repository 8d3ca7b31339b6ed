"""What a value was built on. Every dependency is a tag: a user's, or one that stands for a cache or a key."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

ANY_TAG = "\0"
"""Every value with tags has this one too, so that all of them can be invalidated at once."""

EVERY_TAG = "\2"
"""Ends whenever any tag does. It stands in for the tags of a value that has too many."""

CACHED = "\1"
"""Begins the tag of a cache (`menu`), of one of its keys (`menu:main`), or of every key (`menu:`)."""

_ESCAPE = "\3"

OWN_SHARD = -1

MOST_KEYS = 256
_FEWEST_KEYS = 32
_MOST_IN_A_BATCH = 20_000
_TAGS_FOR_A_KEY = 4
_MOST_CHECKED = 20_000


class Dependency(NamedTuple):
    shard: int  # where its generation is
    tag: str
    generation: bytes = b""  # empty if Redis could not be asked


def of_user(tag: str) -> str:
    """A user's tag, set apart if it begins as one of warmer's own does."""
    return _ESCAPE + tag if tag and tag[0] <= _ESCAPE else tag


def of_cache(cache: str) -> str:
    return CACHED + cache


def of_key(cache: str, text: str = "") -> str:
    """Without a text, it ends whenever any key of the cache is invalidated."""
    return f"{CACHED}{cache}:{text}"


def caches_of(tags: Iterable[str]) -> set[str]:
    return {tag[1:].partition(":")[0] for tag in tags if tag.startswith(CACHED)}


class Inputs:
    """The dependencies that one load gathers, each with the time up to which it is known to have stood.

    Every value of a batch carries them all, so a batch turns to whole caches sooner.
    """

    def __init__(self, batch: int) -> None:
        self._most_keys = max(_FEWEST_KEYS, min(MOST_KEYS, _MOST_IN_A_BATCH // max(batch, 1)))
        self._since: dict[tuple[int, str], float] = {}
        self._counts: dict[str, int] = {}  # by the wider tag
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._since)

    def add(self, shard: int, tag: str, since: float) -> None:
        with self._lock:
            wider = widened(tag)
            if wider == EVERY_TAG:
                self._note(shard, ANY_TAG, since)
            if wider and (shard, tag) not in self._since:
                self._counts[wider] = self._counts.get(wider, 0) + 1
            # Each is checked by itself while there is room, so that others' invalidations fence nothing.
            full = len(self._since) >= _MOST_CHECKED and (shard, tag) not in self._since
            self._note(shard, wider if wider and full and self._is_widened(wider) else tag, since)

    def include(self, other: "Inputs") -> None:
        for (shard, tag), since in other.snapshot().items():
            self.add(shard, tag, since)

    def carried(self) -> set[tuple[int, str]]:
        """What the values are to carry. The rest of `snapshot` only has to have stood until now."""
        return {
            (shard, wider if (wider := widened(tag)) and self._is_widened(wider) else tag)
            for shard, tag in self.snapshot()
        }

    def stood_until(self, checked: dict[tuple[int, str], float], instant: float) -> None:
        """Of those that `snapshot` gave, and that have been found untouched."""
        with self._lock:
            for place, since in checked.items():
                if self._since.get(place) == since:
                    self._since[place] = instant

    def snapshot(self) -> dict[tuple[int, str], float]:
        with self._lock:
            return dict(self._since)

    def _is_widened(self, wider: str) -> bool:
        return self._counts.get(wider, 0) > self._most_keys * (_TAGS_FOR_A_KEY if wider == EVERY_TAG else 1)

    def _note(self, shard: int, tag: str, since: float) -> None:
        self._since[shard, tag] = min(since, self._since.get((shard, tag), since))


def widened(tag: str) -> str | None:
    """The tag that stands in for this one and its like, when a value has too many."""
    if not tag.startswith(CACHED):
        return None if tag in (ANY_TAG, EVERY_TAG) else EVERY_TAG
    cache, _, text = tag.partition(":")
    return f"{cache}:" if text else None
