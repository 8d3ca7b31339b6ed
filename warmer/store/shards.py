"""One cache's place in each shard."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from warmer.config.settings import CacheSettings
from warmer.policy.dependencies import of_cache
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.entry import Entry
from warmer.store.interface import Publication
from warmer.store.layout import MOST_KEYS, PAGE, Layout, generation_key

_PAGE_BYTES = 1 << 20
_DEPENDENCY_BYTES = 500  # listing a kept key under one takes a script about as long as that many do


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
        self.publication: Publication | None = None
        # The most Redis keys that a script may be given for a tag, and in all for one of the cache's keys.
        self.keys_a_tag = 1 + bool(cache.origin.lag) + 2 * bool(cache.publish)
        own = 7 + bool(cache.function or cache.origin.lag) + 2 * bool(cache.publish)
        self.keys_a_text = own + self.keys_a_tag * len(cache.tags)
        self.page_size = max(1, min(PAGE, MOST_KEYS // self.keys_a_text))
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
                "publish": cache.publish or False,
                "channel": layout.channel,
                "sender": sender,
            }
        )

    def split(self, texts: Iterable[str]) -> list[tuple[int, list[str]]]:
        return self.layout.split(self.cache.name, texts, self.page_size)

    def parts(self, page: list[str], entries: Mapping[str, Entry]) -> list[list[str]]:
        """A page in parts whose values and dependencies one script can take."""
        if len(page) == 1:
            return [page]
        needs = [len(entries[text].dependencies) for text in page]
        if not any(needs) and sum([len(entries[text].payload) for text in page]) <= _PAGE_BYTES:
            return [page] if page else []
        parts: list[list[str]] = [[]]
        filled = 0.0
        for text, count in zip(page, needs, strict=True):
            size = len(entries[text].payload) + _DEPENDENCY_BYTES * count
            share = max(size / _PAGE_BYTES, (self.keys_a_text + self.keys_a_tag * count) / MOST_KEYS)
            if filled and filled + share > 1:
                parts.append([])
                filled = 0.0
            parts[-1].append(text)
            filled += share
        return parts

    def call(self, script: str, shard: int, more_keys: Sequence[str] = (), /, **arguments: Any) -> Command:
        given = {name: value for name, value in arguments.items() if value is not None}
        return scripts.evaluate(script, shard, self.prefixes[shard] + "meta", given, self._context, more_keys)

    def invalidation(
        self,
        shard: int,
        texts: list[str],
        receipt: dict[str, Any],
        value: Entry | None = None,
        /,
        **how: Any,
    ) -> Command:
        how.update(receipt, longest_load=self.cache.origin.timeout)
        keys, published = self.publishing(texts, [value] if value else [])
        return self.call("invalidate", shard, keys, texts=texts, **how | published)

    def publishing(
        self, texts: list[str], entries: Sequence[Entry | None]
    ) -> tuple[list[str], dict[str, Any]]:
        """The keys and arguments with which a script publishes these values, or ends their publication."""
        if not (publication := self.publication):
            return [], {}
        names = {text: name for text in texts if (name := publication.name(text))}
        bodies = [(e and publication.body(text, e)) or False for text, e in zip(texts, entries, strict=False)]
        needed = {each.tag for entry in entries if entry for each in entry.dependencies}
        listed = needed.union([of_cache(self.cache.name)], *self.tags_of(texts) or ()) if entries else ()
        keys = [*names.values(), *(f"{self.prefixes[0]}published:{tag}" for tag in listed)]
        keys += [self.layout.prefixes[0] + generation_key(tag) for tag in needed]
        return keys, {"names": names, "bodies": bodies}

    def tags_of(self, texts: Sequence[str]) -> list[list[str]] | None:
        return [self.tags(text) for text in texts] if self.cache.tags else None
