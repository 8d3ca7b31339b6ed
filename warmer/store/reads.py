"""Reading one cache's entries within a deadline, from a thread or on an event loop."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from warmer.store import entry as entry_format
from warmer.store import large
from warmer.store.connection.scripts import Command
from warmer.store.connection.server import Health
from warmer.store.connection.wire import pack
from warmer.store.entry import Entry
from warmer.store.interface import Fetched, Found, OnThread
from warmer.store.invalidations import Invalidations
from warmer.store.shards import Shards

Replies = tuple[list[Any], bool]


class Fetch(NamedTuple):
    calls: list[Command]
    pages: list[list[str]]
    apart: list[str]  # keys whose payloads are still to be downloaded


class Reads:
    """`unvouched(text)` says whether the process has a copy that may have been invalidated unheard."""

    def __init__(self, shards: Shards, invalidations: Invalidations) -> None:
        self._shards = shards
        self._link = shards.link
        self._cache = shards.cache
        self._invalidations = invalidations
        self._downloads = large.Downloads(shards)
        self._values = [prefix + "v:" for prefix in shards.prefixes]
        self._generations = [prefix + "guard" for prefix in shards.prefixes]
        self.unreadable = 0

    def read(self, texts: Collection[str], unvouched: Callable[[str], bool]) -> Fetched:
        fetch, replica_ok = self._plan(texts)
        replies = self._link.read(fetch.calls, replica_ok)
        found = self._found(fetch, replies)
        doubtful = self._doubtful(fetch, found, unvouched) if len(found) < len(texts) else []
        if fetch.apart or doubtful:
            found = self._complete(fetch, found, doubtful)
        return found, replies[1]

    async def read_async(
        self, texts: Collection[str], unvouched: Callable[[str], bool], on_thread: OnThread
    ) -> Fetched:
        fetch, replica_ok = self._plan(texts)
        replies = await self._link.on_this_loop().read(fetch.calls, replica_ok, self._link.timeout)
        replies = replies or await on_thread(partial(self._link.read, fetch.calls, replica_ok))
        found = self._found(fetch, replies)
        doubtful = self._doubtful(fetch, found, unvouched) if len(found) < len(texts) else []
        if fetch.apart or doubtful:
            found = await on_thread(partial(self._complete, fetch, found, doubtful))
        return found, replies[1]

    def away_since(self, text: str) -> float:
        """The monotonic time from which a key's primary has not answered, or else the present."""
        server = self._link.topology.primaries[self._shards.layout.shard(self._cache.name, text)]
        return server.failing_since if server and server.health is not Health.UP else time.monotonic()

    def _commands(self, texts: Iterable[str]) -> Fetch:
        """One MGET a shard, of the values and then of the generations that vouch for them."""
        fetch = Fetch([], [], [])
        for shard, page in self._shards.split(texts):
            prefix = self._values[shard]
            words = ["MGET", *[prefix + text for text in page], self._generations[shard]]
            if self._cache.tags:
                tags = self._shards.layout.prefixes[shard] + "@tag:"
                words += [tags + tag for text in page for tag in self._shards.tags(text)]
            fetch.calls.append(Command(shard, pack(tuple(words))))
            fetch.pages.append(page)
        return fetch

    def _parse(self, fetch: Fetch, replies: Sequence[Any]) -> Found:
        """None is a miss. Keys whose shard did not answer are left out."""
        found: Found = {}
        for page, reply in zip(fetch.pages, replies, strict=True):
            if reply.__class__ is not list:
                continue
            generation = reply[len(page)] or b""
            if not self._cache.tags:
                found |= self._unpack(page, reply, generation, fetch.apart)
                continue
            each = len(self._cache.tags) + 1  # with ANY_TAG
            for index, text in enumerate(page):
                start = len(page) + 1 + index * each
                generations = [generation, *(tag or b"" for tag in reply[start : start + each])]
                found.update(
                    self._unpack([text], [reply[index]], entry_format.stamp(generations), fetch.apart)
                )
        return found

    def fetch(self, texts: Iterable[str]) -> Found:
        """Read from the primary, patiently."""
        fetch = self._commands(texts)
        return self._download(fetch, self._parse(fetch, self._link.run(fetch.calls)))

    def _download(self, fetch: Fetch, found: Found) -> Found:
        """Complete the entries whose payloads lie apart."""
        return self._downloads.complete(found) if fetch.apart else found

    def _unpack(self, texts: list[str], raws: list[Any], stamp: bytes, apart: list[str]) -> Found:
        found, unreadable, plain = entry_format.unpack_many(
            texts, raws, self._shards.definition, stamp, self._cache.ttl
        )
        if not plain:
            self.unreadable += unreadable
            apart += [text for text, entry in found.items() if large.digests(entry)]
        return found

    def whole(self, text: str, raw: bytes, stamp: bytes) -> Entry | None:
        return self._downloads.complete(self._unpack([text], [raw], stamp, [])).get(text)

    def _plan(self, texts: Collection[str]) -> tuple[Fetch, bool]:
        """What to ask Redis, and whether a replica may answer."""
        invalidations, name = self._invalidations, self._cache.name
        if invalidations.unsettled:
            texts = [text for text in texts if not invalidations.pending(name, text)]
        replica_ok = bool(self._link.topology.replicas) and not invalidations.wrote_lately(name, texts)
        return self._commands(texts), replica_ok

    def _found(self, fetch: Fetch, replies: Replies) -> Found:
        found = self._parse(fetch, replies[0])
        if replies[1] and not self._link.reading_server(0, replica_ok=False):
            # With the primary away, a replica's miss is no reason to give up a local copy.
            return {text: entry for text, entry in found.items() if entry}
        return found

    def _doubtful(self, fetch: Fetch, found: Found, unvouched: Callable[[str], bool]) -> list[str]:
        """Unanswered keys whose local copies may have been invalidated, while Redis may well be alive.

        Such a copy is for real outages only: one cut connection must not bring an old value back.
        """
        primaries = self._link.topology.primaries
        return [
            text
            for call, page in zip(fetch.calls, fetch.pages, strict=True)
            if (server := primaries[call.shard]) and not server.given_up()
            for text in page
            if text not in found and unvouched(text)
        ]

    def _complete(self, fetch: Fetch, found: Found, doubtful: list[str]) -> Found:
        """The blocking end of an unusual fetch: large payloads, and a second try after the verdict."""
        link = self._link
        found = self._download(fetch, found)
        again = self._commands(doubtful)
        for server in filter(None, {link.topology.primaries[call.shard] for call in again.calls}):
            server.await_verdict()
        return found | self._download(again, self._parse(again, link.read(again.calls, False)[0]))
