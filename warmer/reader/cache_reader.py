"""One cache in one process: its local cache, its entries in Redis, and its flights to the origin."""

import copy as copying
import math
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from typing import Any

from warmer.codec import make_codec
from warmer.errors import InvalidValue
from warmer.loading.bound import BoundCache
from warmer.loading.pool import Pool
from warmer.policy import following, freshness, grace
from warmer.policy.dependencies import caches_of
from warmer.policy.failures import Failure
from warmer.policy.freshness import Answer, Copy
from warmer.reader.background import BackgroundLoads
from warmer.reader.caller import CallerLoads
from warmer.reader.dependents import Dependents, tags_needed
from warmer.reader.flights import Flight, Flights
from warmer.reader.item import Item
from warmer.reader.local import CUTOVER_GUARD, LocalCache
from warmer.reader.read import MOST_LOGGED
from warmer.reader.watcher import Watcher
from warmer.store.changes import PROOF_LASTS, Change
from warmer.store.entry import ABSENT, HARD, OUTDATED, SOFTENED, Entry
from warmer.store.outcomes import ANY_FRESH, NONE_WILL_DO, Kind, Outcome
from warmer.store.sample import Use
from warmer.store.store import Store

_HOLDS = {Copy.PRIMARY: math.inf, Copy.REPLICA: 0.25, Copy.UNCONFIRMED: 0.25, Copy.LOST: 1.0}
"""For how many seconds each kind of copy is served before Redis is asked again."""


class CacheReader:
    """`type` is what its handles read values as. `announce` tells all of this process of a change."""

    def __init__(
        self,
        bound: BoundCache,
        type: Any,
        store: Store,
        watcher: Watcher,
        errands: Pool,
        announce: Callable[[Change], None],
        dependents: Dependents,
    ) -> None:
        self.bound = bound
        self.settings = settings = bound.settings
        self.name = settings.name
        self.type = type
        self.clock = store.clock
        self.errands = errands
        self.dependents = dependents
        self.opened_at = time.monotonic()
        self.open_in: int | None = os.getpid()  # the process that may use it
        self.codec = bound.codec
        if type is not None and settings.codec is None:
            self.codec = make_codec(type)
            bound.spare_codecs.append(self.codec)
        self.default = self._default()
        self.local = LocalCache(settings.local)
        self.reads = bound.entries.reads
        self.flights = Flights(self._landed, self._linger)
        by_workers = settings.on_miss == "background" and store.has_workers
        self.loads = (
            CallerLoads(self)
            if settings.in_caller
            else BackgroundLoads(bound, self.flights, watcher, by_workers)
        )
        self.cold_misses = 0  # how many of the latest reads of Redis found nothing at all
        self.wants_trial = False  # the next caller that has a fresh value is to load it all the same
        self.tally: dict[str, int] = dict.fromkeys(
            ("redis", "origin", "local", "default", "stale", "unavailable"), 0
        )
        # Reads that were not plain local hits. A plain Redis hit is only a text, as a tuple would slow it.
        self.read_log: deque[Use | str] = deque(maxlen=MOST_LOGGED)
        self.read_as_of: dict[str, float] = {}  # the latest value of each such text
        self._store = store
        self._announce = announce

    def close(self) -> None:
        self.open_in = None
        self.local.retire()

    def unvouched(self, text: str) -> bool:
        """Whether there is a local copy that may have been invalidated unheard."""
        return (item := self.local.items.get(text)) is not None and not self.local.trusts(item)

    def expects_to_miss(self, texts: Collection[str]) -> bool:
        """Not with a budget, which is asked for before the lease, and would be spent on a hit."""
        alone = len(texts) == 1 and self.local.items.keys().isdisjoint(texts)
        return alone and not self.settings.budgeted and self.reads.primary_alone_answers()

    def paused(self) -> bool:
        return self._store.fleet.paused_until(self.name, self.settings.origin.name) > self.clock.now()

    def closed(self) -> bool:
        return bool(self._store.fleet.closed_until(self.settings.origin.name))

    def choose(
        self, text: str, theirs: Entry | None, answer: Answer, asked_at: float
    ) -> tuple[Copy, Item | None, float]:
        """The better of Redis's copy and the local one, now kept locally, and a load's `loaded_after`."""
        held = self.local.items.get(text)
        theirs, mine = theirs and self.current(theirs), self.current(held.entry) if held else None
        vouched = held is not None and self.local.trusts(held)
        copy = freshness.choose(answer, theirs and theirs.as_of, mine and mine.as_of, vouched)
        entry = mine if copy in (Copy.UNCONFIRMED, Copy.LOST) else theirs
        if entry and held and self._may_have_missed_news(copy, held):
            entry = entry._replace(expires_at=min(entry.expires_at, self.clock.now()), staged=None)
        loaded_after = entry.loaded_at if entry else ANY_FRESH
        if answer is Answer.NOBODY and self.bound.entries.pending(text):
            loaded_after = self.clock.now()
        try:
            item = entry and self.item(text, entry)
        except InvalidValue:
            self.reads.unreadable += 1
            item = None
        if item and held and entry is not theirs:
            item.stood_at = self.local.stood_until(held, asked_at)
        elif item:
            item.stood_at = asked_at - PROOF_LASTS * (copy is Copy.REPLICA)
        if item and copy is Copy.LOST and held and time.monotonic() < held.until:
            return Copy.UNCONFIRMED, item, loaded_after  # a load landed during the fetch: nothing is lost
        if item:
            confirmed = copy in (Copy.PRIMARY, Copy.LOST)
            self.keep(item, asked_at, _HOLDS[copy], confirmed, trusted=copy is not Copy.REPLICA)
        return copy, item or None, loaded_after

    def current(self, entry: Entry) -> Entry | None:
        """The value in force now."""
        if entry.staged or entry.flags & (HARD | SOFTENED | OUTDATED) == HARD:
            gap = (entry.staged.as_of if entry.staged else entry.expires_at) - self.clock.now()
            if abs(gap) < CUTOVER_GUARD:
                time.sleep(gap + CUTOVER_GUARD)
        return entry.at(self.clock.now())

    def cut_over(self, old: Item, asked_at: float) -> Item | None:
        """Switch to a staged value that the local cache already holds, if its time has come."""
        entry = self.current(old.entry)
        unheard = self.local.subscribed and asked_at >= self.local.alive_until
        if unheard or not entry or entry is old.entry or self.clock.now() >= entry.expires_at:
            return None
        try:
            item = self.item(old.text, entry)
        except InvalidValue:
            return None
        item.stood_at = self.local.stood_until(old, asked_at)
        self.keep(
            item, asked_at, old.checked_until - asked_at, confirmed=False, trusted=old.subscription >= 0
        )
        return item

    def item(self, text: str, entry: Entry) -> Item:
        """Raises InvalidValue if the payload cannot be read."""
        old, tags = self.local.items.get(text), self.bound.tags(text) if self.local.settings else []
        if entry.dependencies or entry.staged:
            tags += tags_needed(entry)
        if entry.flags & ABSENT:
            return Item(text, entry, _nothing, 0, tags)
        if old and old.found and old.entry.payload == entry.payload:
            return Item(text, entry, old.copy, old.size, tags)
        if self.local.settings:
            return Item(text, entry, *self.codec.copier(entry.payload), tags)
        return Item(text, entry, _decoded_once(self.codec.decode, entry.payload), 0, [])

    def keep(
        self,
        item: Item,
        asked_at: float,
        hold: float = math.inf,
        confirmed: bool = True,
        trusted: bool = True,
    ) -> None:
        """Put an item in the local cache, until `hold` passes or the refresh margin begins."""
        if not self.local.settings:
            return
        entry = item.entry
        if not entry.staged:
            ahead = freshness.reload_at(self.settings, entry) - self.clock.now()
            hold = min(hold, ahead if ahead > 0 else min(entry.margin / 4, 1.0))
        changed = None
        if entry.dependencies or (entry.staged and tags_needed(entry)):
            self.dependents.enlist(self)
            changed = partial(self.dependents.changed_since, asked_at, entry)
        self.local.put(item, asked_at, self.clock.offset, hold, confirmed, trusted, changed)

    def call_async(self, function: Callable[[], Any]) -> Any:
        """For a blocking handle of an async function."""
        return self.bound.origins.runner.call(function, self.settings.origin)

    def apply(self, change: Change) -> None:
        if change.kind == "tagged":
            if self.settings.tags:
                self.apply_to_tags(change, change.names)
                tags, flying = set(change.names), self.flights.texts()
                self.flights.detach([text for text in flying if not tags.isdisjoint(self.bound.tags(text))])
        elif change.kind == "changed":
            self.local.recheck(change.names)
        else:
            texts = None if change.kind == "cleared" else change.names
            if change.grace:
                self.local.mark(
                    change.grace.mark(self.clock.now()), self.settings.stale_while_revalidate, texts
                )
            elif texts is None:
                self.local.drop_all()
            else:
                self.local.drop(texts)
            self.flights.detach(self.flights.texts() if texts is None else texts)

    def apply_to_tags(self, change: Change, tags: list[str]) -> None:
        if change.kind == "changed":
            self.local.recheck(tags=tags)
        elif change.grace:
            self.local.mark(
                change.grace.mark(self.clock.now()), self.settings.stale_while_revalidate, tags=tags
            )
        else:
            self.local.drop(tags=tags)

    def is_unfollowed(self, texts: Iterable[str], entries: list[Entry]) -> bool:
        """Whether a feed that these values rely on is so far behind that they count as stale."""
        feeds, since = self._store.feeds, self.clock.now() - following.BEHIND
        # A new value may be built on old ones.
        old = [entry for entry in entries if entry.loaded_at < since or caches_of(tags_needed(entry))]
        if feeds.current is None or not old:
            return False
        tags = {tag for entry in old for tag in tags_needed(entry)}
        subjects = self._reliance.subjects(tags.union(*map(self.bound.tags, texts)))
        return min(feeds.current_at(subjects), self.followed_at()) < since

    def followed_at(self) -> float:
        """Up to when its own feed is known to be current; 0 if it never was."""
        own = (
            [following.subject_of(self.settings, self.bound.shards.definition)]
            if self.settings.follow
            else []
        )
        return self._store.feeds.current_at(own)

    @cached_property
    def _reliance(self) -> following.Reliance:
        return following.Reliance(self.bound.schedule)

    def rests(self, entry: Entry) -> bool:
        """Whether an outdated value is too new to be reloaded yet."""
        rest = grace.rest(self.bound.load_time) if entry.outdated else 0.0
        return bool(rest) and self.clock.now() < min(
            entry.loaded_at + rest, entry.expires_at + entry.margin / 2
        )

    def prefetch(self, texts: Iterable[str]) -> None:
        asked_at, pending = time.monotonic(), self.bound.entries.pending
        for text, entry in self.reads.fetch([text for text in texts if not pending(text)]).items():
            if entry:
                self._fill(text, entry, asked_at)

    def collect(self) -> tuple[dict[str, int], Counter[Use]]:
        """Reads since the last call: by tier, and by value."""
        hits, uses = self.local.collect()
        logged = Counter([self.read_log.popleft() for _ in range(len(self.read_log))])
        for read, count in logged.items():
            use = (read, self.read_as_of.pop(read, 0.0), 0) if isinstance(read, str) else read
            uses[use] = uses.get(use, 0) + count
        tally = self.tally.copy()
        for name, count in tally.items():
            self.tally[name] -= count
        tally["local"] += hits
        if self.settings.follow and self.followed_at() < self.clock.now() - following.BEHIND:
            tally["stale"] = max(tally["stale"], tally["local"] + tally["redis"])  # no hit stops to ask
        tally["unreadable"], self.reads.unreadable = self.reads.unreadable, 0
        return tally, uses

    def _may_have_missed_news(self, copy: Copy, held: Item) -> bool:
        """Whether Redis was taking invalidations at a time when this process would not have heard of one."""
        if copy is Copy.UNCONFIRMED:
            return self.local.vouched_until(held) < self.reads.away_since(held.text)
        return copy is Copy.LOST and self.local.spans_a_gap(held)

    def _linger(self, outcome: Outcome) -> float:
        if outcome.kind is Kind.UNSTORED and self.settings.local:
            # A read may have missed the local cache just before the fill, and no lease would stop its load.
            return 0.1
        if outcome.kind is not Kind.FAILED or self.settings.in_caller:
            return 0.0
        return self._store.shares_failures_for * (
            not self.settings.function or outcome.failure is Failure.OUTAGE
        )

    def _landed(self, flight: Flight, outcome: Outcome) -> None:
        if outcome.kind is Kind.FAILED:
            self._failed(flight, outcome.failure)
        if flight.loaded_after == NONE_WILL_DO and outcome.kind in (Kind.STORED, Kind.FENCED, Kind.UNSTORED):
            return self._refreshed(flight.text, outcome.kind)
        if not outcome.entry or outcome.kind not in (Kind.FOUND, Kind.STORED, Kind.UNSTORED):
            return
        entry, asked_at = outcome.entry, flight.asked_at
        if outcome.kind is Kind.UNSTORED:
            # Redis knows which keys a cutover concerns. Without it, any may be one.
            for upcoming in self._store.fleet.upcoming:
                if upcoming.cutover and upcoming.cache == self.name and upcoming.at > entry.as_of:
                    entry = entry.ending_at(upcoming.at)
        self._fill(flight.text, entry, asked_at, in_redis=outcome.kind is not Kind.UNSTORED)

    def _refreshed(self, text: str, kind: Kind) -> None:
        """As after a `set`: if Redis did not take the value, the key is invalidated."""
        if kind is Kind.UNSTORED:
            self.bound.invalidate([text])
        self._announce(Change("dropped", self.name, [text]))

    def _failed(self, flight: Flight, failure: Failure) -> None:
        function = self.settings.function
        if (
            function
            and failure is Failure.ANSWER
            and (flight.loaded_after or flight.text in self.local.items)
        ):
            self._announce(Change("dropped", self.name, [flight.text]))
        elif function and self.bound.health.awaits_caller and not self.wants_trial:
            self.wants_trial = True
            self.local.recheck_all()

    def _fill(self, text: str, entry: Entry, asked_at: float, in_redis: bool = True) -> None:
        if self.local.settings and (current := entry.at(self.clock.now())):
            try:
                item = self.item(text, current)
            except InvalidValue:
                return  # the read that meets it deals with it
            item.stood_at = asked_at * in_redis
            self.keep(item, asked_at)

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
