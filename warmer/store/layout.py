"""The names of Redis keys. `docs/architecture.md` lists what each holds.

A namespace is cut into shards: one on a single server or under Sentinel, several on a cluster. A shard
is one hash slot, and holds its part of every cache, so an entry, its lease, its place in the index and
the generations of its tags can all change in one script.
"""

import binascii
import functools
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

from warmer.config.settings import Schedule
from warmer.policy.dependencies import CACHED

SLOTS = 16384
PAGE = 500
"""The most keys that one script handles, so that none holds Redis for long."""

MOST_KEYS = 3500
"""The most Redis keys that one command names for its page. ElastiCache Serverless takes 3,999 arguments."""

T = TypeVar("T")


def slot_of(tag: str) -> int:
    return binascii.crc_hqx(tag.encode(), 0) % SLOTS


@functools.cache
def hash_tags(shards: int) -> tuple[str, ...]:
    """For each of `shards` equal ranges of slots, the least number that hashes into it."""
    tags: dict[int, str] = {}
    numbers = map(str, itertools.count())
    while len(tags) < shards:
        tag = next(numbers)
        tags.setdefault(slot_of(tag) * shards // SLOTS, tag)
    return tuple(tags[shard] for shard in range(shards))


def pages(items: list[T], size: int = PAGE) -> Iterator[list[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def generation_key(tag: str) -> str:
    """Within a shard."""
    is_cache = tag.startswith(CACHED) and len(tag) > 1 and ":" not in tag
    return f"{tag[1:]}:guard" if is_cache else f"@tag:{tag}"


def history_key(tag: str) -> str:
    return f"@was:{tag}"


class Layout:
    def __init__(self, schedule: Schedule) -> None:
        tags = hash_tags(schedule.redis.shards)
        self.shards = range(len(tags))
        self.slots = [slot_of(tag) for tag in tags]
        self.prefixes = [f"{schedule.namespace}:{{{tag}}}:" for tag in tags]
        # Channels ignore the database number, so the name carries it.
        self.channel = f"{schedule.namespace}:changes:{schedule.redis.db}"

    def shard(self, name: str, text: str = "") -> int:
        return zlib.crc32(f"{name}:{text}".encode()) % len(self.shards)

    def shared(self, name: str) -> tuple[int, str]:
        """The shard and key of something that belongs to the whole namespace."""
        shard = self.shard(name)
        return shard, f"{self.prefixes[shard]}@{name}"

    def split(self, cache: str, texts: Iterable[str], size: int) -> list[tuple[int, list[str]]]:
        """A cache's keys by shard, in pages."""
        if len(self.shards) == 1:
            listed = [*texts]
            return [(0, listed)] if 0 < len(listed) <= size else [(0, page) for page in pages(listed, size)]
        groups: dict[int, list[str]] = {}
        for text in texts:
            groups.setdefault(self.shard(cache, text), []).append(text)
        return [(shard, page) for shard, group in groups.items() for page in pages(group, size)]
