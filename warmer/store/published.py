"""Published keys: plain JSON beside a cache's entries. `lua/_published.lua` writes them.

There is one shard, since a cluster cannot publish.
"""

import contextlib
import hashlib
import math
import time
from collections.abc import Iterator

from warmer.errors import RedisUnavailable
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.interface import EntryReads
from warmer.store.layout import PAGE, Layout
from warmer.store.shards import Shards


def sweep(link: Link, layout: Layout, tags: list[bytes] | None, seconds: float = math.inf) -> bool:
    """End the published keys of tags that have been invalidated, or with None, of any that are left over.

    Redis keeps the list, so what one process does not finish is done at another's heartbeat. Returns
    whether all is done.
    """
    key, until = f"{layout.prefixes[0]}@unpublish", time.monotonic() + seconds
    arguments = {} if tags is None else {"tags": tags}
    with contextlib.suppress(RedisUnavailable):
        while tags != [] and link.one(scripts.evaluate("unpublish", 0, key, arguments)):
            if time.monotonic() > until:
                return False
        return True
    return False


def publish_stored(shards: Shards, reads: EntryReads, texts: list[str]) -> None:
    """For values that no commit could publish, as those staged for a cutover. Raises RedisUnavailable."""
    for _, page in shards.split(texts):
        seconds, microseconds = shards.link.one(scripts.command(0, "TIME"))
        read_at = int(seconds) + int(microseconds) / 1e6
        if len(found := reads.fetch(page)) < len(page):
            raise RedisUnavailable("Redis did not give the values to publish")
        current = {text: entry and entry.at(read_at) for text, entry in found.items()}
        stored = {text: entry for text, entry in current.items() if entry}
        for part in filter(None, [*shards.parts(list(stored), stored), list(current.keys() - stored.keys())]):
            entries = [current[text] for text in part]
            keys, terms = shards.publishing(part, entries)
            terms["values"] = [(e.as_of, e.flags, e.expires_at, e.margin) if e else False for e in entries]
            terms |= {"tags": shards.tags_of(part), "read_at": read_at}
            shards.link.one(shards.call("publish", 0, keys, texts=part, **terms))


def published_keys(shards: Shards) -> Iterator[list[str]]:
    """Pages of the keys that any definition has published. Raises RedisUnavailable."""
    key, cursor = f"{shards.prefixes[0]}published", b"0"
    while True:
        cursor, flat = shards.link.one(scripts.command(0, "HSCAN", key, cursor, "COUNT", PAGE))
        yield [text.decode() for text in flat[::2] if text != b"\0"]
        if cursor == b"0":
            return


def note_of_definition(shards: Shards) -> tuple[str, str]:
    """Its name, and what it says when all that is published is this definition's. As in `_published.lua`."""
    own = hashlib.sha1(shards.definition, usedforsecurity=False).hexdigest()[:12]
    return f"publish:{shards.salt}:{shards.cache.publish}", own
