"""The end of a lease: its keys' values are stored, or the keys are given up."""

import contextlib
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from warmer.errors import RedisUnavailable
from warmer.policy.failures import Failure
from warmer.store import entry as entry_format
from warmer.store import large, published
from warmer.store.connection import scripts
from warmer.store.dependencies import Dependencies
from warmer.store.entry import APART, STAGED, Entry
from warmer.store.leases import Leases
from warmer.store.outcomes import NOT_TRIED, Insist, Kind, Lease, Outcome
from warmer.store.reads import Reads
from warmer.store.shards import Shards

SHARE_FAILURE = 1.0
_payload = operator.attrgetter("payload")


class Commits:
    def __init__(self, shards: Shards, leases: Leases, reads: Reads, dependencies: Dependencies) -> None:
        self._shards = shards
        self._link = shards.link
        self._cache = shards.cache
        self._leases = leases
        self._reads = reads
        self._dependencies = dependencies
        self._proven = False  # a commit has got through, so the next is unlikely to need a second call

    def commit(self, lease: Lease, loaded: Mapping[str, Entry]) -> dict[str, Outcome]:
        """Store what the lease covers, and take those keys off it."""
        if not (lease.inputs or lease.inputs_of):
            return self._commit(lease, loaded)
        tied = self._dependencies.tie(lease, loaded)
        unsure = {text for text, outcome in tied.items() if outcome.kind is Kind.UNSTORED}
        self.release(lease, dict.fromkeys(unsure, NOT_TRIED))
        entries = {**loaded, **{text: outcome.entry for text, outcome in tied.items() if outcome.entry}}
        refused = {text for text, outcome in tied.items() if outcome.kind is Kind.FENCED}
        outcomes = self._commit(
            lease, {text: entries[text] for text in loaded if text not in unsure}, refused
        )
        return outcomes | {
            text: outcomes[text]._replace(tied_at=outcome.tied_at) if outcome.kind is Kind.STORED else outcome
            for text, outcome in tied.items()
        }

    def _commit(
        self, lease: Lease, loaded: Mapping[str, Entry], refused: Collection[str] = ()
    ) -> dict[str, Outcome]:
        """A dependency has fenced those in `refused`. They go to Redis for the reads that wait there."""
        shards, stamps, stale = self._shards, lease.stamps, self._shards.stale
        if lease.snapshot_at and lease.snapshot_at < self._leases.emptied_at:
            # The record of invalidations went with the data.
            self.release(lease, dict.fromkeys(loaded, NOT_TRIED))
            return {text: Outcome(Kind.FENCED, entry) for text, entry in loaded.items()}
        storing, outcomes = loaded, {}
        if (
            not loaded.keys() <= stamps.keys()
            or max(map(len, map(_payload, loaded.values())), default=0) > large.LARGE
        ):
            storing = self._storable(lease, loaded)
            outcomes = {text: Outcome(Kind.UNSTORED, loaded[text]) for text in loaded.keys() - storing.keys()}
        sized = loaded if shards.publication else storing
        split = [(shard, part) for shard, page in shards.split(storing) for part in shards.parts(page, sized)]
        calls, outage = [], Failure.OUTAGE
        for shard, page in split:
            entries = [loaded[text] for text in page]
            values = [entry_format.pack(storing[text], shards.definition, stamps.pop(text)) for text in page]
            drop_at = [
                f"{int((e.expires_at + (_past_expiry(e, stale, lease) if e.flags else stale)) * 1000) + 1}"
                for e in entries
            ]
            keys, publishing = shards.publishing(page, entries)
            if self._cache.origin.lag or lease.inputs or lease.inputs_of:
                keys += self._more_keys(shard, page, entries)
            calls.append(
                shards.call(
                    "commit",
                    shard,
                    keys,
                    token=lease.token,
                    joined=lease.joined or None,
                    refresh=lease.insist is Insist.TAKE or None,
                    snapshot_at=lease.snapshot_at,
                    texts=page,
                    values=values,
                    refused={text: True for text in page if text in refused} if refused else None,
                    drop_at=drop_at,
                    tags=shards.tags_of(page),
                    staged=bool(entries[0].flags & STAGED),
                    in_turn=lease.in_turn,
                    last=not stamps and len(split) == 1,  # any of several may have to be sent again
                    **publishing,
                )
            )
        former, replies = [], self._run_for(lease, calls, lease.on_sent if self._proven else None)
        for (_, page), reply in zip(split, replies, strict=True):
            failed = isinstance(reply, RedisUnavailable)
            self._proven = not failed
            kind = Kind.UNSTORED if failed else Kind.STORED
            fenced, shortened, of_former, unchanged, now, unswept = (
                ((), (), (), 0, 0.0, []) if failed else reply
            )
            if unswept and lease.insist is Insist.TAKE:
                published.sweep(self._link, shards.layout, unswept)
            outcomes.update(
                {
                    text: tuple.__new__(Outcome, (kind, loaded[text], None, 0, outage, now, 0.0))
                    for text in page
                }
            )
            lease.unchanged += unchanged
            former += [page[index - 1] for index in of_former]
            for index in fenced:
                outcomes[page[index - 1]] = Outcome(Kind.FENCED, loaded[page[index - 1]])
            for index, flags, expires_at, margin in shortened:
                entry = loaded[page[index - 1]]._replace(
                    flags=flags & ~APART, expires_at=expires_at, margin=margin
                )
                outcomes[page[index - 1]] = Outcome(kind, entry, stored_at=now)
        stored = self._reads.fetch(former) if former else {}
        if former and shards.publication:  # only a read finds for how long these are served
            with contextlib.suppress(RedisUnavailable):
                published.publish_stored(shards, self._reads, former)
        for text in former:
            outcomes[text] = Outcome(
                Kind.STORED if stored.get(text) else Kind.FENCED, stored.get(text) or loaded[text]
            )
        return outcomes

    def _storable(self, lease: Lease, loaded: Mapping[str, Entry]) -> dict[str, Entry]:
        """Those that the lease covers, with their large payloads uploaded."""
        leased = {text: entry for text, entry in loaded.items() if text in lease.stamps}
        big = {text: entry for text, entry in leased.items() if len(entry.payload) > large.LARGE}
        uploaded = large.upload(self._shards, big)
        lost = dict.fromkeys(big.keys() - uploaded.keys(), NOT_TRIED)
        self.release(lease, lost)
        return {text: entry for text, entry in (leased | uploaded).items() if text not in lost}

    def _more_keys(self, shard: int, page: list[str], entries: list[Entry]) -> list[str]:
        shards = self._shards
        own, tags = shards.prefixes[shard], {each.tag for entry in entries for each in entry.dependencies}
        keys = [f"{own}needs:{tag}" for tag in tags]
        if self._cache.origin.lag:
            tags.update(*shards.tags_of(page) or ())
            keys += [f"{own}lag", *(f"{own}lag:{text}" for text in page)]
            keys += [f"{shards.layout.prefixes[shard]}@lag:{tag}" for tag in tags]
        return keys

    def release(self, lease: Lease, errors: Mapping[str, tuple[str, Failure]]) -> dict[str, int]:
        """Take keys off the lease, each with its failure's message, or "" if it was not tried.

        A function's answer drops the stored value. Returns the failures in a row of the keys that Redis
        answered for.
        """
        split = self._shards.split([text for text in errors if lease.stamps.pop(text, None) is not None])
        calls = [
            self._shards.call(
                "release",
                shard,
                token=lease.token,
                joined=lease.joined or None,
                texts=page,
                errors=[errors[text][0] for text in page],
                failures=self._cache.function and [errors[text][1].value for text in page],
                share=SHARE_FAILURE,
                refresh=lease.insist is Insist.TAKE or None,
                staged=bool(lease.as_of),
                in_turn=lease.in_turn or None,
                last=not (lease.stamps or lease.overrun),
                running=lease.overrun or None,
            )
            for shard, page in split
        ]
        attempts: dict[str, int] = {}
        for (_, page), reply in zip(split, self._run_for(lease, calls), strict=True):
            if not isinstance(reply, RedisUnavailable):
                attempts.update(zip(page, reply[0], strict=True))
                published.sweep(self._link, self._shards.layout, reply[1])
        return attempts

    def _run_for(
        self, lease: Lease, calls: list[scripts.Command], on_sent: Callable[[], object] | None = None
    ) -> list[Any]:
        try:
            return self._link.run(calls, on_sent)
        finally:
            if not (lease.stamps or lease.overrun):
                self._leases.let_go(lease)


def _past_expiry(entry: Entry, stale: float, lease: Lease) -> float:
    """How long Redis keeps an expired entry. A kept absence is needed while its origin is closed."""
    return max(0.0 if entry.absent and not lease.in_turn else stale, entry.margin if entry.outdated else 0.0)
