"""Published keys: plain JSON beside a cache's entries. `lua/_published.lua` writes them.

There is one shard, since a cluster cannot publish.
"""

import contextlib
import math
import time

from warmer.errors import RedisUnavailable
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.interface import EntryReads
from warmer.store.layout import Layout
from warmer.store.shards import Shards


def sweep(link: Link, layout: Layout, tags: list[bytes] | None, seconds: float = math.inf) -> None:
    """End the published keys of tags that have been invalidated, or with None, of any that are left over.

    Redis keeps the list, so what one process does not finish is done at another's heartbeat.
    """
    key, until = f"{layout.prefixes[0]}@unpublish", time.monotonic() + seconds
    arguments = {} if tags is None else {"tags": tags}
    with contextlib.suppress(RedisUnavailable):
        while tags != [] and link.one(scripts.evaluate("unpublish", 0, key, arguments)):
            if time.monotonic() > until:
                return


def publish_stored(shards: Shards, reads: EntryReads, texts: list[str]) -> None:
    """For values that no commit could publish, as those staged for a cutover. Raises RedisUnavailable."""
    for _, page in shards.split(texts):
        seconds, microseconds = shards.link.one(scripts.command(0, "TIME"))
        read_at = int(seconds) + int(microseconds) / 1e6
        if len(found := reads.fetch(page)) < len(page):
            raise RedisUnavailable("Redis did not give the values to publish")
        current = {text: now for text, entry in found.items() if entry and (now := entry.at(read_at))}
        for part in shards.parts(list(current), current):
            entries = [current[text] for text in part]
            keys, terms = shards.publishing(part, entries)
            terms["values"] = [(each.as_of, each.flags, each.expires_at, each.margin) for each in entries]
            call = shards.call(
                "publish", 0, keys, texts=part, tags=shards.tags_of(part), read_at=read_at, **terms
            )
            shards.link.one(call)
