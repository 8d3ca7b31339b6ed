"""One cache's tiers in one process: the local cache, Redis, and flights to the origin."""

import copy as copying
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from warmer.codec import make_codec
from warmer.errors import InvalidValue
from warmer.loading.bound import BoundCache
from warmer.loading.runtime import Runtime
from warmer.reader.flights import Flight, Flights
from warmer.reader.local import CUTOVER_GUARD, Item, LocalCache
from warmer.store.changes import Change
from warmer.store.entries import Fetch, Kind, Outcome
from warmer.store.entry import ABSENT, HARD, Entry

Found = dict[str, Entry | None]
Replies = tuple[list[Any], bool]

_MOST_LOGGED = 200_000


class Tiers:
    def __init__(
        self, runtime: Runtime, cache: BoundCache, local: LocalCache, type: Any, *, rehearsal: bool = False
    ) -> None:
        self.runtime = runtime
        self.clock = runtime.clock
        self.cache = cache
        self.settings = settings = cache.settings
        self.local = local
        self.codec = cache.codec
        if type is not None and settings.codec is None:
            self.codec = make_codec(type)
            cache.spare_codecs.append(self.codec)
        self.gate = runtime.gate(settings.origin)
        self.flights = Flights(runtime, cache, self._landed, rehearsal=rehearsal)
        self.tally: dict[str, int] = dict.fromkeys(
            ("redis", "origin", "local", "default", "stale", "unavailable"), 0
        )
        self.read_log: deque[str] = deque(maxlen=_MOST_LOGGED)  # reads that were not plain local hits
        self.default = self._default()

    def plan(self, texts: Collection[str]) -> tuple[Fetch, bool]:
        """What to ask Redis, and whether a replica may answer."""
        invalidations, name = self.runtime.invalidations, self.cache.name
        if invalidations.queued:
            texts = [text for text in texts if not invalidations.pending(name, text)]
        replica_ok = bool(self.runtime.link.topology.replicas) and not invalidations.wrote_lately(name, texts)
        return self.cache.entries.plan_fetch(texts), replica_ok

    def found(self, fetch: Fetch, replies: Replies) -> Found:
        found = self.cache.entries.fetched(fetch, replies[0])
        if replies[1] and not self.runtime.link.reading_server(0, replica_ok=False):
            # With the primary away, a replica's miss is no reason to give up a local copy.
            return {text: entry for text, entry in found.items() if entry}
        return found

    def doubtful(self, fetch: Fetch, found: Found) -> list[str]:
        """Unanswered keys whose local copies may have been invalidated, while Redis may well be alive.

        Such a copy is for real outages only: one cut connection must not bring an old value back.
        """
        local, primaries = self.local, self.runtime.link.topology.primaries
        return [
            text
            for call, page in zip(fetch.calls, fetch.pages, strict=True)
            if (node := primaries[call.shard]) and not node.given_up()
            for text in page
            if text not in found and (item := local.items.get(text)) and not local.trusts(item)
        ]

    def complete(self, fetch: Fetch, found: Found, doubtful: list[str]) -> Found:
        """The blocking end of an unusual fetch: large payloads, and a second try after the verdict."""
        entries, link = self.cache.entries, self.runtime.link
        found = entries.download(fetch, found)
        again = entries.plan_fetch(doubtful)
        for node in filter(None, {link.topology.primaries[call.shard] for call in again.calls}):
            node.await_verdict()
        return found | entries.download(again, entries.fetched(again, link.read(again.calls, False)[0]))

    def current(self, entry: Entry) -> Entry | None:
        """The value in force now."""
        if entry.staged or entry.flags & HARD:
            gap = (entry.staged.as_of if entry.staged else entry.expires_at) - self.clock.now()
            if abs(gap) < CUTOVER_GUARD:
                time.sleep(gap + CUTOVER_GUARD)
        return entry.at(self.clock.now())

    def item(self, text: str, entry: Entry) -> Item:
        """Raises InvalidValue if the payload cannot be read."""
        old = self.local.items.get(text)
        if entry.flags & ABSENT:
            return Item(text, entry, _nothing, 0, self.cache.tags(text))
        if old and old.found and old.entry.payload == entry.payload:
            return Item(text, entry, old.copy, old.size, old.tags)
        if self.local.settings:
            return Item(text, entry, *self.codec.copier(entry.payload), self.cache.tags(text))
        return Item(text, entry, _decoded_once(self.codec.decode, entry.payload), 0, [])

    def refresh_at(self, entry: Entry) -> float:
        return entry.expires_at if self.settings.refresh == "events" else entry.expires_at - entry.margin

    def keep(
        self, item: Item, ticket: int, hold: float = math.inf, confirmed: bool = True, trusted: bool = True
    ) -> None:
        """Put an item in the local cache, until `hold` passes or the refresh margin begins."""
        if not self.local.settings:
            return
        entry = item.entry
        if not entry.staged:
            ahead = self.refresh_at(entry) - self.clock.now()
            hold = min(hold, ahead if ahead > 0 else min(entry.margin / 4, 1.0))
        self.local.put(item, ticket, self.clock.offset, hold, confirmed, trusted)

    def apply(self, change: Change) -> None:
        local, names = self.local, change.names
        if change.kind == "changed":
            local.recheck(names)
        elif change.kind == "softened":
            local.soften(names, self.clock.now())
            self.flights.detach(names)
        elif change.kind == "dropped":
            local.drop(names)
            self.flights.detach(names)
        elif change.kind == "tagged":
            if self.settings.tags:
                local.drop_tags(names)
                voided = set(names)
                self.flights.detach(
                    [t for t in self.flights.texts() if not voided.isdisjoint(self.cache.tags(t))]
                )
        else:
            local.drop_all()
            self.flights.detach(self.flights.texts())

    def prefetch(self, texts: Iterable[str]) -> None:
        ticket = self.local.ticket
        pending = partial(self.runtime.invalidations.pending, self.cache.name)
        for text, entry in self.cache.entries.fetch([text for text in texts if not pending(text)]).items():
            if entry and (current := entry.at(self.clock.now())):
                self._fill(text, current, ticket)

    def collect(self) -> tuple[dict[str, int], Counter[str]]:
        """Reads since the last call: by tier, and by key."""
        hits, by_key = self.local.collect()
        by_key.update([self.read_log.popleft() for _ in range(len(self.read_log))])
        tally = self.tally.copy()
        for name, count in tally.items():
            self.tally[name] -= count
        tally["local"] += hits
        entries = self.cache.entries
        tally["unreadable"], entries.unreadable = entries.unreadable, 0
        return tally, by_key

    def _landed(self, flight: Flight, outcome: Outcome) -> None:
        entry = outcome.entry
        if not entry or outcome.kind is Kind.FENCED or not self.local.settings:
            return
        if outcome.kind is Kind.UNSTORED:
            # Redis knows which keys a cutover concerns. Without it, any may be one.
            for upcoming in self.runtime.fleet.upcoming:
                if upcoming.cutover and upcoming.cache == self.cache.name and upcoming.at > entry.as_of:
                    entry = entry.ending_at(upcoming.at)
        if current := entry.at(self.clock.now()):
            self._fill(flight.text, current, flight.ticket)

    def _fill(self, text: str, entry: Entry, ticket: int) -> None:
        try:
            item = self.item(text, entry)
        except InvalidValue:
            return  # the read that meets it deals with it
        self.keep(item, ticket)

    def _default(self) -> Callable[[], Any] | None:
        if self.settings.default is None:
            return None
        value = self.settings.default.value
        if self.codec.shape and self.settings.codec is None:
            return self.codec.copier(self.codec.encode(value))[0]
        return partial(copying.deepcopy, value)


def _nothing() -> None:
    return None


def _decoded_once(decode: Callable[[bytes], Any], payload: bytes) -> Callable[[], Any]:
    """Without a local cache an item serves one read, which can have the value itself."""
    value = decode(payload)
    return lambda: value
