"""One cache's place in each shard."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from warmer.config.settings import CacheSettings
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.layout import Layout


class Shards:
    """Calls to the scripts that work on one shard of one cache."""

    def __init__(
        self,
        link: Link,
        layout: Layout,
        cache: CacheSettings,
        fingerprint: bytes,
        sender: str,
        tags: Callable[[str], list[str]],
    ) -> None:
        self.link = link
        self.layout = layout
        self.cache = cache
        self.tags = tags
        self.prefixes = [f"{prefix}{cache.name}:" for prefix in layout.prefixes]
        self.stale = max(cache.stale_if_error, cache.stale_while_revalidate)
        self._fingerprint = fingerprint
        self._sender = sender
        self.salt_with("")

    def salt_with(self, salt: str) -> None:
        """Set the values apart from another app's."""
        cache, layout, sender, definition = self.cache, self.layout, self._sender, self._fingerprint
        if salt:
            definition = hashlib.sha256(definition + salt.encode()).digest()[: len(definition)]
        self.definition, self.salt = definition, salt
        self._context = scripts.encode(
            {
                "name": cache.name,
                "definition": definition,
                "app": salt,
                "ttl": cache.ttl,
                "stale": self.stale,
                "swr": cache.stale_while_revalidate,
                "lag": cache.origin.lag,
                "is_function": cache.function is not None,
                "followed": cache.follow is not None,
                "channel": layout.channel,
                "sender": sender,
            }
        )

    def split(self, texts: Iterable[str]) -> list[tuple[int, list[str]]]:
        return self.layout.split(self.cache.name, texts)

    def call(self, script: str, shard: int, **arguments: Any) -> Command:
        given = {name: value for name, value in arguments.items() if value is not None}
        return scripts.evaluate(script, shard, self.prefixes[shard] + "meta", given, self._context)

    def invalidation(self, shard: int, texts: list[str], receipt: tuple[str, int], **how: Any) -> Command:
        longest_load = self.cache.origin.timeout
        return self.call("invalidate", shard, texts=texts, receipt=receipt, longest_load=longest_load, **how)

    def tags_of(self, texts: Sequence[str]) -> list[list[str]] | None:
        return [self.tags(text) for text in texts] if self.cache.tags else None
