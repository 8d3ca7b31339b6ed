"""One cache's values in Redis: leasing keys, and setting one."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from warmer.errors import RedisUnavailable
from warmer.policy.failures import Failure
from warmer.store import entry as entry_format
from warmer.store import large, published, sample
from warmer.store.clock import Clock
from warmer.store.commits import Commits
from warmer.store.connection import scripts
from warmer.store.dependencies import Dependencies
from warmer.store.entry import Entry
from warmer.store.invalidations import Invalidations
from warmer.store.layout import PAGE
from warmer.store.leases import LEASE, Leases
from warmer.store.outcomes import Insist, Kind, Lease, Outcome, SharedFailure
from warmer.store.reads import Reads
from warmer.store.shards import Shards

_GENERATION_LIFE = 3 * LEASE  # of a tag's, until a commit gives it the life of its value


class Entries:
    def __init__(self, shards: Shards, clock: Clock, leases: Leases, invalidations: Invalidations) -> None:
        self._shards = shards
        self._link = shards.link
        self._cache = shards.cache
        self._clock = clock
        self._leases = leases
        self._invalidations = invalidations
        self.reads = Reads(shards, clock, invalidations)
        self._dependencies = Dependencies(shards, invalidations)
        self._commits = Commits(shards, leases, self.reads, self._dependencies)
        invalidations.register(shards)

    def lease(
        self, loaded_after: Mapping[str, float], lease: Lease, want_old: bool = False
    ) -> dict[str, Outcome]:
        """Lease the keys that are free. Returns what became of the others.

        A value loaded later than `loaded_after` is taken instead of a lease. Keys whose shard did not answer
        are neither leased nor returned.
        """
        return self._ask(loaded_after, lease, want_old)

    def look(self, loaded_after: Mapping[str, float], asked_at: Mapping[str, float]) -> dict[str, Outcome]:
        """As `lease`, taking nothing. A fenced load's value will do for a read that began before it."""
        return self._ask(loaded_after, None, asked_at=asked_at)

    def commit(self, lease: Lease, loaded: Mapping[str, Entry]) -> dict[str, Outcome]:
        return self._commits.commit(lease, loaded)

    def release(self, lease: Lease, errors: Mapping[str, tuple[str, Failure]]) -> dict[str, int]:
        return self._commits.release(lease, errors)

    def end(self, lease: Lease) -> None:
        """Of a call that had overrun, and has now returned."""
        self._leases.end(lease)

    def publish(self, texts: list[str]) -> None:
        """Publish values that are stored already. Raises RedisUnavailable."""
        published.publish_stored(self._shards, self.reads, texts)

    def set(self, text: str, entry: Entry) -> bool:
        """Whether the value was stored. If not, the key is invalidated, now or when Redis is back."""
        return self._invalidations.set(self._cache.name, text, partial(self._set, text, entry))

    def pending(self, text: str) -> bool:
        """Whether Redis may still hold a value of this key that this process has invalidated."""
        return self._invalidations.pending(self._cache.name, text)

    def good_keys(self) -> list[str]:
        """The key that each shard stored last."""
        definition = self._shards.definition
        calls = [scripts.command(at, "GET", f"{key}good") for at, key in enumerate(self._shards.prefixes)]
        return [
            reply.removeprefix(definition).decode()
            for reply in self._link.run(calls)
            if isinstance(reply, bytes) and reply.startswith(definition)
        ]

    def _ask(
        self,
        loaded_after: Mapping[str, float],
        lease: Lease | None,
        want_old: bool = False,
        asked_at: Mapping[str, float] | None = None,
    ) -> dict[str, Outcome]:
        shards = self._shards
        split = shards.split(loaded_after)
        calls = [
            shards.call(
                "lease",
                shard,
                () if lease and lease.in_turn else [f"{shards.prefixes[shard]}v:{text}" for text in page],
                texts=page,
                loaded_after=[loaded_after[text] for text in page],
                asked_at=asked_at and [asked_at[text] + self._clock.offset for text in page],
                tags=shards.tags_of(page),
                as_of=lease and lease.as_of,
                token=lease and lease.token,
                lease=int(LEASE * 1000),
                life=_GENERATION_LIFE,
                want_old=want_old or None,
                in_turn=lease and lease.in_turn,
                rest=(lease and lease.rest) or None,
                unread=(lease and lease.unread) or None,
                insist=lease.insist.value if lease and lease.insist is not Insist.NO else None,
            )
            for shard, page in split
        ]
        others: dict[str, Outcome] = {}
        for (shard, page), reply in zip(split, self._link.run(calls), strict=True):
            if isinstance(reply, RedisUnavailable):
                continue
            now, stamps, exceptions, old, data_since = reply
            stamped = (
                dict(zip(page, stamps, strict=True)) if self._cache.tags else dict.fromkeys(page, stamps[0])
            )
            for index, status, *detail in exceptions:
                text = page[index - 1]
                if lease and status == b"joined":
                    lease.joined[text] = detail[0]
                else:
                    others[text] = self._outcome(text, status, detail, stamped.pop(text))
            if lease is None:
                others.update(dict.fromkeys(stamped, Outcome(Kind.FREE)))
                continue
            lease.stamps.update(stamped)
            lease.shards.add(shard)
            if data_since:
                self._leases.note_data_since(shard, data_since)
            lease.taken_at = min(lease.taken_at, now)
            for text, raw in zip(page, old, strict=False):
                entry = text in stamped and raw and self.reads.whole(text, raw, stamped[text])
                if entry and (current := entry.at(now)):
                    lease.old[text] = current
        if lease:
            lease.cold = len(lease.stamps) + len(others) < len(loaded_after) or self._leases.newly_empty()
            if lease.stamps:
                self._leases.hold(lease, shards.prefixes, self._prolong)
        return others

    def _prolong(self, lease: Lease) -> list[scripts.Command]:
        """Keep the tags' generations for a slow load, which would otherwise be fenced by their expiry."""
        if self._clock.now() < lease.taken_at + LEASE:
            return []
        self._dependencies.check(lease)
        if not self._cache.tags:
            return []
        return [
            self._shards.call("prolong", shard, tags=self._shards.tags_of(page), life=_GENERATION_LIFE)
            for shard, page in self._shards.split(list(lease.stamps))
        ]

    def _set(self, text: str, entry: Entry, receipt: dict[str, Any]) -> Any:
        shards = self._shards
        shard, whole = shards.layout.shard(self._cache.name, text), entry
        if len(entry.payload) > large.LARGE:
            if not (uploaded := large.upload(shards, {text: entry})):
                return self._link.run([shards.invalidation(shard, [text], receipt)])[0]
            entry = uploaded[text]
        call = shards.invalidation(
            shard,
            [text],
            receipt,
            whole,
            value=entry_format.pack(entry, shards.definition, bytes(8)),
            tags=shards.tags_of([text]),
            token=os.urandom(8),
            sampled=(sample.rank_of(text), sample.size_of_each(shards) + PAGE),
            life=_GENERATION_LIFE,
            deadline=self._clock.now() + 1.0 + 4 * self._link.timeout,
        )
        return self._link.run([call])[0]

    def _outcome(self, text: str, status: bytes, detail: list[bytes], stamp: bytes) -> Outcome:
        if status == b"found":
            # A large payload may have been replaced since, and is then worth another look.
            entry = self.reads.whole(text, detail[0], stamp)
            return Outcome(Kind.FOUND if entry else Kind.BUSY, entry)
        if status == b"late":
            entry = self.reads.whole(text, detail[0], detail[1])
            return Outcome(Kind.FENCED if entry else Kind.BUSY, entry)
        if status in (b"busy", b"unread"):
            return Outcome(Kind(status.decode()))
        _, attempts, message = scripts.decode(detail[0])
        return Outcome(
            Kind.FAILED, None, SharedFailure(message.decode()), attempts, Failure(detail[1].decode())
        )
