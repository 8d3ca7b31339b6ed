"""One cache's values in Redis: reading them, and writing them under a lease."""

import enum
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warmer.errors import RedisUnavailable
from warmer.store import entry as entry_format
from warmer.store import large
from warmer.store.clock import Clock
from warmer.store.connection import scripts
from warmer.store.connection.scripts import Command
from warmer.store.connection.wire import pack
from warmer.store.entry import ABSENT, APART, STAGED, Entry
from warmer.store.shards import Shards

LEASE = 3.0
"""Seconds that a lease outlives its last renewal: short enough for a waiting read to take over."""

SHARE_FAILURE = 1.0
_PAGE_BYTES = 1 << 20


class Kind(enum.Enum):
    """What became of a key."""

    FREE = "free"  # nobody is loading it
    BUSY = "busy"  # somebody else is
    FOUND = "found"  # somebody else has
    STORED = "stored"
    UNSTORED = "unstored"  # loaded, but Redis did not take it
    FENCED = "fenced"  # loaded, but invalidated meanwhile
    FAILED = "failed"
    REFUSED = "refused"  # not tried: no budget, or the origin is to be left alone


class Outcome(NamedTuple):
    kind: Kind
    entry: Entry | None = None
    error: BaseException | None = None
    attempts: int = 0


class SharedFailure(Exception):
    """Another process's load of the key failed a moment ago."""


@dataclass
class Lease:
    """The keys that one load may store. Tokens are random, since a counter would repeat after a flush."""

    as_of: float | None = None
    in_turn: bool = False  # a routine reload of claimed keys
    token: bytes = field(default_factory=lambda: os.urandom(8))
    stamps: dict[str, bytes] = field(default_factory=dict)
    shards: set[int] = field(default_factory=set)
    old: dict[str, Entry] = field(default_factory=dict)
    taken_at: float = math.inf


class Fetch(NamedTuple):
    calls: list[Command]
    pages: list[list[str]]
    apart: list[str]  # keys whose payloads are still to be downloaded


class Entries:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._link = shards.link
        self._cache = cache = shards.cache
        self._values = [prefix + "v:" for prefix in shards.prefixes]
        self._guards = [prefix + "guard" for prefix in shards.prefixes]
        self._guard_life = math.ceil((cache.ttl + shards.stale + cache.origin.timeout) * 1000)
        self.tags = shards.tags
        self.unreadable = 0

    def plan_fetch(self, texts: Iterable[str]) -> Fetch:
        """One MGET a shard, of the values and then of the guards that vouch for them."""
        fetch = Fetch([], [], [])
        for shard, page in self._shards.split(texts):
            prefix = self._values[shard]
            words = ["MGET", *[prefix + text for text in page], self._guards[shard]]
            if self._cache.tags:
                tags = self._shards.layout.prefixes[shard] + "@tag:"
                words += [tags + tag for text in page for tag in self._shards.tags(text)]
            fetch.calls.append(Command(shard, pack(tuple(words))))
            fetch.pages.append(page)
        return fetch

    def fetched(self, fetch: Fetch, replies: Sequence[Any]) -> dict[str, Entry | None]:
        """None is a miss. Keys whose shard did not answer are left out."""
        found: dict[str, Entry | None] = {}
        for page, reply in zip(fetch.pages, replies, strict=True):
            if reply.__class__ is not list:
                continue
            guard = reply[len(page)] or b""
            if not self._cache.tags:
                found |= self._unpack(page, reply, guard, fetch.apart)
                continue
            each = len(self._cache.tags) + 1  # with ANY_TAG
            for index, text in enumerate(page):
                start = len(page) + 1 + index * each
                guards = [guard, *(tag or b"" for tag in reply[start : start + each])]
                found.update(self._unpack([text], [reply[index]], entry_format.stamp(guards), fetch.apart))
        return found

    def fetch(self, texts: Iterable[str]) -> dict[str, Entry | None]:
        """Read from the primary, patiently."""
        fetch = self.plan_fetch(texts)
        return self.download(fetch, self.fetched(fetch, self._link.run(fetch.calls)))

    def download(self, fetch: Fetch, found: dict[str, Entry | None]) -> dict[str, Entry | None]:
        """Complete the entries whose payloads lie apart."""
        return large.download(self._shards, found) if fetch.apart else found

    def lease(
        self, newer: Mapping[str, float], lease: Lease | None, want_old: bool = False
    ) -> dict[str, Outcome]:
        """Lease the keys that are free; without `lease`, only look. Returns what became of the others.

        A value loaded later than `newer` is taken instead of a lease. Keys whose shard did not answer
        are neither leased nor returned.
        """
        shards = self._shards
        split = shards.split(newer)
        calls = [
            shards.call(
                "lease",
                shard,
                texts=page,
                newer=[newer[text] for text in page],
                tags=shards.tags_of(page),
                as_of=lease and lease.as_of,
                token=lease and lease.token,
                lease=int(LEASE * 1000),
                life=self._guard_life,
                want_old=want_old or None,
                in_turn=lease and lease.in_turn,
            )
            for shard, page in split
        ]
        others: dict[str, Outcome] = {}
        for (shard, page), reply in zip(split, self._link.run(calls), strict=True):
            if isinstance(reply, RedisUnavailable):
                continue
            now, stamps, exceptions, old = reply
            stamped = (
                dict(zip(page, stamps, strict=True)) if self._cache.tags else dict.fromkeys(page, stamps[0])
            )
            for index, status, *detail in exceptions:
                text = page[index - 1]
                others[text] = self._outcome(text, status, detail, stamped.pop(text))
            if lease is None:
                others.update(dict.fromkeys(stamped, Outcome(Kind.FREE)))
                continue
            lease.stamps.update(stamped)
            lease.shards.add(shard)
            lease.taken_at = min(lease.taken_at, now)
            for text, raw in zip(page, old, strict=False):
                entry = text in stamped and raw and self._whole(text, raw, stamped[text])
                if entry and (current := entry.at(now)):
                    lease.old[text] = current
        return others

    def renewals(self, lease: Lease) -> list[Command]:
        return [
            scripts.command(
                shard,
                "SET",
                f"{self._shards.prefixes[shard]}lease:".encode() + lease.token,
                1,
                "PX",
                int(LEASE * 1000),
            )
            for shard in tuple(lease.shards)
        ]

    def commit(self, lease: Lease, loaded: Mapping[str, Entry]) -> dict[str, Outcome]:
        """Store what the lease covers, and take those keys off it."""
        shards, stamps, stale = self._shards, lease.stamps, self._shards.stale
        storing = {text: entry for text, entry in loaded.items() if text in stamps}
        if big := {text: entry for text, entry in storing.items() if len(entry.payload) > large.LARGE}:
            storing |= (uploaded := large.upload(shards, big))
            lost = dict.fromkeys(big.keys() - uploaded.keys(), "")
            storing = {text: entry for text, entry in storing.items() if text not in lost}
            self.release(lease, lost)
        outcomes = {text: Outcome(Kind.UNSTORED, loaded[text]) for text in loaded.keys() - storing.keys()}
        split = [(shard, part) for shard, page in shards.split(storing) for part in _by_size(page, storing)]
        calls = []
        for shard, page in split:
            entries = [loaded[text] for text in page]
            values = [entry_format.pack(storing[text], shards.definition, stamps.pop(text)) for text in page]
            drop_at = [
                f"{int((e.expires_at + (0 if e.flags & ABSENT else stale)) * 1000) + 1}" for e in entries
            ]
            calls.append(
                shards.call(
                    "commit",
                    shard,
                    token=lease.token,
                    texts=page,
                    values=values,
                    drop_at=drop_at,
                    tags=shards.tags_of(page),
                    staged=bool(entries[0].flags & STAGED),
                    in_turn=lease.in_turn,
                    last=not stamps,
                )
            )
        for (_, page), reply in zip(split, self._link.run(calls), strict=True):
            failed = isinstance(reply, RedisUnavailable)
            kind = Kind.UNSTORED if failed else Kind.STORED
            outcomes.update({text: tuple.__new__(Outcome, (kind, loaded[text], None, 0)) for text in page})
            fenced, shortened = ((), ()) if failed else reply
            for index in fenced:
                outcomes[page[index - 1]] = Outcome(Kind.FENCED, loaded[page[index - 1]])
            for index, flags, expires_at, margin in shortened:
                entry = loaded[page[index - 1]]._replace(
                    flags=flags & ~APART, expires_at=expires_at, margin=margin
                )
                outcomes[page[index - 1]] = Outcome(kind, entry)
        return outcomes

    def release(self, lease: Lease, errors: Mapping[str, str]) -> dict[str, int]:
        """Take keys off the lease, each with its failure or "". Returns their failures in a row."""
        split = self._shards.split([text for text in errors if lease.stamps.pop(text, None) is not None])
        calls = [
            self._shards.call(
                "release",
                shard,
                token=lease.token,
                texts=page,
                errors=[errors[text] for text in page],
                share=SHARE_FAILURE,
                staged=bool(lease.as_of),
                last=not lease.stamps,
            )
            for shard, page in split
        ]
        attempts: dict[str, int] = {}
        for (_, page), reply in zip(split, self._link.run(calls), strict=True):
            if not isinstance(reply, RedisUnavailable):
                attempts.update(zip(page, reply, strict=True))
        return attempts

    def invalidation(self, shard: int, texts: list[str], soft: bool) -> Command:
        longest = self._cache.origin.timeout
        return self._shards.call("invalidate", shard, texts=texts, soft=soft, longest_load=longest)

    def set(self, text: str, entry: Entry, clock: Clock) -> bool | None:
        """Whether the value was stored or the key only dropped; None if Redis did not answer."""
        shards = self._shards
        shard = shards.layout.shard(self._cache.name, text)
        if len(entry.payload) > large.LARGE:
            if not (uploaded := large.upload(shards, {text: entry})):
                (dropped,) = self._link.run([self.invalidation(shard, [text], soft=False)])
                return None if isinstance(dropped, RedisUnavailable) else False
            entry = uploaded[text]
        call = shards.call(
            "invalidate",
            shard,
            texts=[text],
            value=entry_format.pack(entry, shards.definition, bytes(8)),
            tags=shards.tags_of([text]),
            token=os.urandom(8),
            life=self._guard_life,
            deadline=clock.now() + 1.0 + 4 * self._link.timeout,
            longest_load=self._cache.origin.timeout,
        )
        reply = self._link.run([call])[0]
        return None if isinstance(reply, RedisUnavailable) else bool(reply)

    def _unpack(
        self, texts: list[str], raws: list[Any], stamp: bytes, apart: list[str]
    ) -> dict[str, Entry | None]:
        found, unreadable, plain = entry_format.unpack_many(
            texts, raws, self._shards.definition, stamp, self._cache.ttl
        )
        if not plain:
            self.unreadable += unreadable
            apart += [text for text, entry in found.items() if large.digests(entry)]
        return found

    def _whole(self, text: str, raw: bytes, stamp: bytes) -> Entry | None:
        return large.download(self._shards, self._unpack([text], [raw], stamp, [])).get(text)

    def _outcome(self, text: str, status: bytes, detail: list[bytes], stamp: bytes) -> Outcome:
        if status == b"found":
            # A large payload may have been replaced since, and is then worth another look.
            entry = self._whole(text, detail[0], stamp)
            return Outcome(Kind.FOUND if entry else Kind.BUSY, entry)
        if status == b"busy":
            return Outcome(Kind.BUSY)
        _, attempts, message = scripts.decode(detail[0])
        return Outcome(Kind.FAILED, error=SharedFailure(message.decode()), attempts=attempts)


def _by_size(page: list[str], loaded: Mapping[str, Entry]) -> list[list[str]]:
    if sum([len(loaded[text].payload) for text in page]) <= _PAGE_BYTES:
        return [page]
    parts: list[list[str]] = [[]]
    size = 0
    for text in page:
        if size > _PAGE_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(text)
        size += len(loaded[text].payload)
    return parts
