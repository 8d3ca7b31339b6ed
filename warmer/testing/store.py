"""The sandbox's store: entries in a dict, with the same leases and fences as in Redis."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from warmer.config import FOREVER, EventSettings, Schedule
from warmer.policy.dependencies import Dependency, of_cache, of_key
from warmer.policy.failures import Failure
from warmer.policy.grace import Grace, Mark, strictest
from warmer.store.changes import Change
from warmer.store.clock import Clock
from warmer.store.connection.topology import Topology
from warmer.store.entry import Entry
from warmer.store.interface import Fetched, Found, OnThread
from warmer.store.outcomes import Insist, Kind, Lease, Outcome
from warmer.store.shards import Shards
from warmer.store.store import Store


@dataclass
class StoredKey:
    tags: list[str]
    entries: dict[bytes, Entry] = field(default_factory=dict)  # by definition
    leases: dict[bytes, Mark | None] = field(default_factory=dict)  # with what `within` has left each
    revalidate: float = 0.0


@dataclass
class Memory:
    """Outlives the readers that use it, as Redis does."""

    records: dict[tuple[str, str], dict[str, StoredKey]] = field(
        default_factory=dict
    )  # by namespace and cache
    # For loads in a transaction that began earlier: the time and namespace of each.
    invalidations: list[tuple[float, str, Change]] = field(default_factory=list)
    triggered: list[str] = field(default_factory=list)
    outages: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)

    def forget(self, cache: str) -> None:
        with self.lock:
            for (_, name), records in self.records.items():
                if name == cache:
                    records.clear()

    def forget_all(self) -> None:
        with self.lock:
            for records in self.records.values():
                records.clear()


class MemoryStore(Store):
    """Its topology knows no server, so nothing connects."""

    has_workers = False
    shares_failures_for = 0.0

    def __init__(self, schedule: Schedule, clock: Clock, memory: Memory) -> None:
        super().__init__(schedule, "reader", clock, Topology(schedule.redis, schedule.redis_timeout))
        self._namespace = schedule.namespace
        self._memory = memory
        self.on_changed: Callable[[Change], None] = lambda change: None

    def entries(self, shards: Shards) -> "MemoryEntries":
        with self._memory.lock:
            records = self._memory.records.setdefault((self._namespace, shards.cache.name), {})
        return MemoryEntries(shards, self._namespace, self.clock, self._memory, records, self._changed)

    def invalidate(self, change: Change) -> bool:
        with self._memory.lock:
            self._memory.invalidations.append((self.clock.now(), self._namespace, change))
            for (namespace, cache), records in self._memory.records.items():
                if namespace == self._namespace:
                    self._apply(change, cache, records)
        return not self._memory.outages

    def send_ledgers(self, only_if_due: bool = False) -> None:
        pass

    def queue_invalidation(self, change: Change) -> None:
        self.invalidate(change)

    def trigger(self, event: EventSettings) -> bool:
        self._memory.triggered.append(event.name)
        return not self._memory.outages

    def _changed(self, change: Change) -> None:
        if change.kind != "changed":
            self.invalidate(change)
            return
        for (namespace, cache), records in self._memory.records.items():
            if namespace == self._namespace:
                self._apply(change._replace(grace=Grace(soft=True, within=FOREVER)), cache, records)
        self.on_changed(change)

    def _apply(self, change: Change, cache: str, records: dict[str, StoredKey]) -> None:
        ended, mark = set(change.tags()), change.grace and change.grace.mark(self.clock.now())
        if change.kind == "changed":
            ended.discard(of_key(change.cache))
        for text, record in list(records.items()):
            whole = change.kind != "changed" and not ended.isdisjoint(_tags_of(cache, text, record.tags))
            for owner, entry in list(record.entries.items()):
                if whole or any(each.tag in ended for each in entry.dependencies):
                    del record.entries[owner]
                    if mark:
                        record.entries[owner] = entry.marked(mark, record.revalidate)
            if whole and change.fences:
                record.leases.clear()
            elif whole:
                record.leases = {token: strictest([first, mark]) for token, first in record.leases.items()}


def _tags_of(cache: str, text: str, own: list[str]) -> list[str]:
    return [of_cache(cache), of_key(cache, text), *own]


class MemoryEntries:
    """No other process can hold a lease, so a key is never busy."""

    def __init__(
        self,
        shards: Shards,
        namespace: str,
        clock: Clock,
        memory: Memory,
        records: dict[str, StoredKey],
        changed: Callable[[Change], None],
    ) -> None:
        self._namespace = namespace
        self._name = shards.cache.name
        self._definition = shards.definition
        self._tags = shards.tags
        self._is_function = shards.cache.function is not None
        self._clock = clock
        self._memory = memory
        self._records = records
        self._changed = changed
        self._revalidate = shards.cache.stale_while_revalidate
        self.unreadable = 0

    @property
    def reads(self) -> Self:
        return self

    def read(self, texts: Collection[str], unvouched: Callable[[str], bool]) -> Fetched:
        return self.fetch(texts), False

    async def read_async(
        self, texts: Collection[str], unvouched: Callable[[str], bool], on_thread: OnThread
    ) -> Fetched:
        return self.fetch(texts), False

    def fetch(self, texts: Iterable[str]) -> Found:
        with self._memory.lock:
            return {text: self._record(text).entries.get(self._definition) for text in texts}

    def outdate_dependents(self, texts: Iterable[str]) -> int:
        return 0  # they were marked as their dependencies ended

    def primary_alone_answers(self) -> bool:
        return False

    def away_since(self, text: str) -> float:
        return 0.0

    def lease(
        self, loaded_after: Mapping[str, float], lease: Lease | None, want_old: bool = False
    ) -> dict[str, Outcome]:
        others = {}
        with self._memory.lock:
            for text, entry in self.fetch(loaded_after).items():
                if entry and entry.loaded_at > loaded_after[text] and self._clock.now() < entry.expires_at:
                    others[text] = Outcome(Kind.FOUND, entry)
                elif lease:
                    leases = self._record(text).leases
                    if lease.insist is Insist.TAKE:
                        leases.clear()
                    leases[lease.token] = None
                    lease.stamps[text] = b""
        return others

    def look(self, loaded_after: Mapping[str, float], asked_at: Mapping[str, float]) -> dict[str, Outcome]:
        return self.lease(loaded_after, None)

    def commit(self, lease: Lease, loaded: Mapping[str, Entry]) -> dict[str, Outcome]:
        with self._memory.lock:
            return {text: self._commit(lease, text, entry) for text, entry in loaded.items()}

    def release(self, lease: Lease, errors: Mapping[str, tuple[str, Failure]]) -> dict[str, int]:
        with self._memory.lock:
            for text, (_, failure) in errors.items():
                record = self._record(text)
                if self._is_function and failure is Failure.ANSWER and lease.token in record.leases:
                    self._changed(Change("dropped", self._name, [text]))
                record.leases.pop(lease.token, None)
        return dict.fromkeys(errors, 1)

    def publish(self, texts: list[str]) -> None:
        pass

    def set(self, text: str, entry: Entry) -> bool:
        with self._memory.lock:
            self._changed(Change("dropped", self._name, [text]))
            self._records[text] = StoredKey(self._tags(text), {self._definition: entry}, {}, self._revalidate)
        return not self._memory.outages

    def end(self, lease: Lease) -> None:
        pass

    def pending(self, text: str) -> bool:
        return False

    def good_keys(self) -> list[str]:
        return []

    def _commit(self, lease: Lease, text: str, entry: Entry) -> Outcome:
        record, inputs = self._record(text), filter(None, [lease.inputs, lease.inputs_of.get(text)])
        since = {tag: at for each in inputs for (_, tag), at in each.snapshot().items()}
        entry = entry._replace(dependencies=tuple(Dependency(0, tag) for tag in since))
        if lease.snapshot_at:
            since |= dict.fromkeys(_tags_of(self._name, text, record.tags), lease.snapshot_at)
        missed = [
            (at, change)
            for at, namespace, change in (self._memory.invalidations if since else ())
            if namespace == self._namespace and any(at > since.get(tag, at) for tag in change.tags())
        ]
        if lease.token not in record.leases or any(change.fences for _, change in missed):
            return Outcome(Kind.FENCED, entry)
        marks = [change.grace.mark(at) for at, change in missed if change.grace]
        if mark := strictest([record.leases[lease.token], *marks]):
            entry = entry.marked(mark, self._revalidate)
        old = record.entries.get(self._definition)
        if lease.insist is Insist.TAKE:
            self._changed(Change("dropped", self._name, [text]))
        elif old and old.payload != entry.payload and not (old.outdated or old.softened):
            self._changed(Change("changed", self._name, [text]))
        record.entries[self._definition] = entry
        record.leases.clear()
        return Outcome(Kind.STORED, entry, stored_at=self._clock.now(), tied_at=self._clock.now())

    def _record(self, text: str) -> StoredKey:
        return self._records.get(text) or self._records.setdefault(
            text, StoredKey(self._tags(text), revalidate=self._revalidate)
        )
