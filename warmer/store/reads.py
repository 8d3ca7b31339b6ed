"""Reading one cache's entries within a deadline, from a thread or on an event loop."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from warmer.errors import RedisUnavailable
from warmer.store import entry as entry_format
from warmer.store import large
from warmer.store.clock import Clock
from warmer.store.connection.scripts import Command
from warmer.store.connection.server import Health
from warmer.store.connection.wire import pack
from warmer.store.entry import Entry
from warmer.store.history import has_history
from warmer.store.interface import Fetched, Found, OnThread
from warmer.store.invalidations import Invalidations
from warmer.store.shards import Shards
from warmer.store.vouching import Unmatched, Vouching

Replies = tuple[list[Any], bool]


class Fetch(NamedTuple):
    calls: list[Command]
    pages: list[list[str]]
    unfinished: dict[
        str, Unmatched | None
    ]  # keys that need more of Redis: a history, a payload, dependencies


class Reads:
    """`unvouched(text)` says whether the process has a copy that may have been invalidated unheard."""

    def __init__(self, shards: Shards, clock: Clock, invalidations: Invalidations) -> None:
        self._shards = shards
        self._link = shards.link
        self._cache = shards.cache
        self._invalidations = invalidations
        self._downloads = large.Downloads(shards)
        self._vouching = Vouching(shards, clock, invalidations)
        self._values = [prefix + "v:" for prefix in shards.prefixes]
        self._generations = [prefix + "guard" for prefix in shards.prefixes]
        self.unreadable = 0

    def read(self, texts: Collection[str], unvouched: Callable[[str], bool]) -> Fetched:
        fetch, replica_ok = self._plan(texts)
        replies = self._link.read(fetch.calls, replica_ok)
        found = self._found(fetch, replies)
        doubtful = self._doubtful(fetch, found, unvouched) if len(found) < len(texts) else []
        if fetch.unfinished or doubtful:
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
        if fetch.unfinished or doubtful:
            found = await on_thread(partial(self._complete, fetch, found, doubtful))
        return found, replies[1]

    def primary_alone_answers(self) -> bool:
        """Whether a lease would find all that a read would."""
        return not (self._link.topology.replicas or self._invalidations.unsettled)

    def away_since(self, text: str) -> float:
        """The monotonic time from which a key's primary has not answered, or else the present."""
        server = self._link.topology.primaries[self._shards.layout.shard(self._cache.name, text)]
        return server.failing_since if server and server.health is not Health.UP else time.monotonic()

    def _commands(self, texts: Iterable[str]) -> Fetch:
        """One MGET a shard, of the values and then of the generations that vouch for them."""
        fetch = Fetch([], [], {})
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
                found |= self._unpack(page, reply, [generation], fetch)
                continue
            each = len(self._cache.tags) + 1  # with ANY_TAG
            for index, text in enumerate(page):
                start = len(page) + 1 + index * each
                generations = [generation, *(tag or b"" for tag in reply[start : start + each])]
                found |= self._unpack([text], [reply[index]], generations, fetch)
        return found

    def fetch(self, texts: Iterable[str]) -> Found:
        """Read from the primary, patiently."""
        fetch = self._commands(texts)
        return self._finish(fetch, self._parse(fetch, self._link.run(fetch.calls)))

    def outdate_dependents(self, texts: Iterable[str]) -> int:
        """Have those reloaded whose dependencies have ended. Returns how many. Raises RedisUnavailable."""
        fetch = self._commands(texts)
        found = self._parse(fetch, self._link.require(fetch.calls))
        if len(marks := self._vouching.marks(found)) < len(found):
            raise RedisUnavailable("Redis did not answer for all dependencies")
        listed = {
            text: [(as_of, mark.at, mark.deadline or False, mark.soft) for as_of, mark in its.items()]
            for text, its in marks.items()
            if its
        }
        calls = [
            self._shards.call("outdate", shard, texts=page, marks=[listed[text] for text in page])
            for shard, page in self._shards.split(listed)
        ]
        return sum(self._link.require(calls))

    def whole(self, text: str, raw: bytes, stamp: bytes) -> Entry | None:
        """A value that a script has found. None only if its large payload is missing, or it is unreadable."""
        fetch = Fetch([], [], {})
        if not (entry := self._unpack([text], [raw], [stamp], fetch)[text]) or not fetch.unfinished:
            return entry
        return self._downloads.complete({text: self._vouching.dependent(text, entry)}).get(text)

    def _finish(self, fetch: Fetch, found: Found) -> Found:
        if not fetch.unfinished:
            return found
        rest = {text: found.pop(text) for text in fetch.unfinished}
        unmatched = {text: each for text, each in fetch.unfinished.items() if each}
        rest = {text: rest[text] for text in rest.keys() - unmatched.keys()} | self._vouching.former(
            unmatched
        )
        return found | self._downloads.complete(self._vouching.dependents(rest))

    def _unpack(self, texts: list[str], raws: list[Any], generations: list[bytes], fetch: Fetch) -> Found:
        found, unreadable, plain = entry_format.unpack_many(
            texts, raws, self._shards.definition, entry_format.stamp(generations), self._cache.ttl
        )
        if plain:
            return found
        self.unreadable += unreadable
        for text, raw in zip(texts, raws, strict=False):
            if entry := found[text]:
                if large.digests(entry) or any(each.dependencies for each in entry.chain()):
                    fetch.unfinished[text] = None
            elif raw and any(map(has_history, generations)):
                fetch.unfinished[text] = Unmatched(raw, generations)
        return found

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
        found = self._finish(fetch, found)
        again = self._commands(doubtful)
        for server in filter(None, {link.topology.primaries[call.shard] for call in again.calls}):
            server.await_verdict()
        return found | self._finish(again, self._parse(again, link.read(again.calls, False)[0]))
