"""Finds keys of one cache that have something stored, whether they are kept or not."""

import random
from collections.abc import Iterator

from warmer.store.connection import scripts
from warmer.store.shards import Shards

STEP = 1000
"""Keys of Redis, of any kind, that one call looks through."""


class Scan:
    """Pages of key texts, from a random place on. A key may come twice. Raises RedisUnavailable."""

    def __init__(self, shards: Shards, most_steps: int) -> None:
        self._shards = shards
        self._most_steps = most_steps
        self.complete = False

    def __iter__(self) -> Iterator[list[str]]:
        shards, link = self._shards, self._shards.link
        prefixes = tuple(f"{prefix}v:".encode() for prefix in shards.prefixes)
        # Names hold no character that a pattern would take for its own.
        pattern = f"{shards.layout.prefixes[0].partition('{')[0]}{{*}}:{shards.cache.name}:v:*"
        link.topology.wait_known(link.timeout)
        servers = {server: shard for shard, server in enumerate(link.topology.primaries)}
        # Only a pass from 0 is sure to see every key, so one follows the pass that began at random.
        cursors = {shard: str(random.getrandbits(32)).encode() for shard in servers.values()}
        wrapped: set[int] = set()
        for _ in range(max(1, self._most_steps // len(servers))):
            calls = [
                scripts.command(shard, "SCAN", cursor, "MATCH", pattern, "COUNT", STEP)
                for shard, cursor in cursors.items()
            ]
            page = []
            for shard, (cursor, names) in zip(list(cursors), link.require(calls), strict=True):
                page += [
                    _text(name, prefix) for name in names for prefix in prefixes if name.startswith(prefix)
                ]
                cursors[shard] = cursor
                if cursor == b"0" and shard in wrapped:
                    del cursors[shard]
                elif cursor == b"0":
                    wrapped.add(shard)
            self.complete = not cursors
            yield page
            if self.complete:
                return


def _text(name: bytes, prefix: bytes) -> str:
    return name[len(prefix) :].decode(errors="replace")
