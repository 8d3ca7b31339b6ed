"""Large payloads, which lie apart from their entries.

A script copies every string that it touches, several times, and Redis serves nobody meanwhile: with a value
of many megabytes, long enough for readers to take it for dead. So such a payload is written and read with
plain commands, and the entry holds only its digest.
"""

import hashlib
from collections.abc import Iterator

from warmer.errors import RedisUnavailable
from warmer.store import scripts
from warmer.store.entry import APART, Entry
from warmer.store.shards import Shards

LARGE = 256 * 1024
_UPLOAD_LIFE = 600.0  # the commit then sets the real expiry


def _place(shards: Shards, text: str) -> tuple[int, str]:
    shard = shards.layout.shard(shards.cache.name, text)
    return shard, f"{shards.prefixes[shard]}large:{text}"


def upload(shards: Shards, text: str, entry: Entry) -> Entry:
    """The entry to store in place of a large one. Raises RedisUnavailable."""
    shard, key = _place(shards, text)
    digest = hashlib.sha256(entry.payload).digest()[:16]
    # An unchanged value need not travel again.
    held, life = shards.link.require(
        [scripts.command(shard, "HEXISTS", key, digest), scripts.command(shard, "TTL", key)]
    )
    calls = [] if held else [scripts.command(shard, "HSET", key, digest, entry.payload)]
    shards.link.require([*calls, scripts.command(shard, "EXPIRE", key, int(max(life, _UPLOAD_LIFE)))])
    return entry._replace(payload=digest, flags=entry.flags | APART)


def _chain(entry: Entry | None) -> Iterator[Entry]:
    while entry:
        yield entry
        entry = entry.staged


def lies_apart(entry: Entry | None) -> bool:
    return any(each.flags & APART for each in _chain(entry))


def download(shards: Shards, text: str, entry: Entry) -> Entry | None:
    """The entry with its real payloads, less the slots whose payloads are gone. Raises RedisUnavailable."""
    staged = entry.staged and download(shards, text, entry.staged)
    if not entry.flags & APART:
        return entry._replace(staged=staged)
    link, (shard, key) = shards.link, _place(shards, text)
    call = scripts.command(shard, "HGET", key, entry.payload)
    if link.reading_node(shard, replica_ok=False):
        payload = link.one(call)
    elif not isinstance(payload := link.read([call], replica_ok=True)[0][0], bytes):
        raise RedisUnavailable("no server has the payload at hand")
    if payload is None:
        return staged
    return entry._replace(payload=payload, flags=entry.flags & ~APART, staged=staged)
