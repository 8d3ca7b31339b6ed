"""The sandbox's store: entries in a dict, with the same leases and fences as in Redis."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from warmer.config import EventSettings, Schedule
from warmer.policy.failures import Failure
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
    leases: set[bytes] = field(default_factory=set)


@dataclass
class Memory:
    """Outlives the readers that use it, as Redis does."""

    records: dict[tuple[str, str], dict[str, StoredKey]] = field(
        default_factory=dict
    )  # by namespace and cache
    # For loads in a transaction that began earlier: the monotonic time and namespace of each.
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

    def entries(self, shards: Shards) -> "MemoryEntries":
        with self._memory.lock:
            records = self._memory.records.setdefault((self._namespace, shards.cache.name), {})
        return MemoryEntries(shards, self._namespace, self.clock, self._memory, records)

    def invalidate(self, change: Change) -> bool:
        with self._memory.lock:
            self._memory.invalidations.append((time.monotonic(), self._namespace, change))
            for (namespace, cache), records in self._memory.records.items():
                if namespace == self._namespace and change.cache in ("", cache):
                    self._apply(change, records)
        return not self._memory.outages

    def queue_invalidation(self, change: Change) -> None:
        self.invalidate(change)

    def trigger(self, event: EventSettings) -> bool:
        self._memory.triggered.append(event.name)
        return not self._memory.outages

    def _apply(self, change: Change, records: dict[str, StoredKey]) -> None:
        names = set(change.names)
        for text, record in list(records.items()):
            if change.kind == "softened" and text in names:
                softened = {owner: entry.soften(self.clock.now()) for owner, entry in record.entries.items()}
                records[text] = StoredKey(
                    record.tags, {owner: entry for owner, entry in softened.items() if entry}
                )
            elif _reaches(change, text, record.tags):
                del records[text]


def _reaches(change: Change, text: str, tags: list[str]) -> bool:
    names = tags if change.kind == "tagged" else [text]
    return change.kind == "cleared" or any(name in change.names for name in names)


class MemoryEntries:
    """No other process can hold a lease, so a key is never busy."""

    def __init__(
        self, shards: Shards, namespace: str, clock: Clock, memory: Memory, records: dict[str, StoredKey]
    ) -> None:
        self._namespace = namespace
        self._name = shards.cache.name
        self._definition = shards.definition
        self._tags = shards.tags
        self._is_function = shards.cache.function is not None
        self._clock = clock
        self._memory = memory
        self._records = records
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
                    leases.add(lease.token)
                    lease.stamps[text] = b""
        return others

    def look(self, loaded_after: Mapping[str, float], asked_at: Mapping[str, float]) -> dict[str, Outcome]:
        return self.lease(loaded_after, None)

    def commit(self, lease: Lease, loaded: Mapping[str, Entry]) -> dict[str, Outcome]:
        outcomes = {}
        with self._memory.lock:
            for text, entry in loaded.items():
                record = self._record(text)
                valid = lease.token in record.leases and not self._invalidated_since(lease.snapshot_at, text)
                outcomes[text] = Outcome(Kind.STORED if valid else Kind.FENCED, entry)
                if valid:
                    if lease.insist is Insist.TAKE:
                        record.entries.clear()
                    record.entries[self._definition] = entry
                    record.leases.clear()
        return outcomes

    def release(self, lease: Lease, errors: Mapping[str, tuple[str, Failure]]) -> dict[str, int]:
        with self._memory.lock:
            for text, (_, failure) in errors.items():
                record = self._record(text)
                if self._is_function and failure is Failure.ANSWER and lease.token in record.leases:
                    del self._records[text]
                record.leases.discard(lease.token)
        return dict.fromkeys(errors, 1)

    def set(self, text: str, entry: Entry) -> bool:
        with self._memory.lock:
            self._records[text] = StoredKey(self._tags(text), {self._definition: entry})
        return not self._memory.outages

    def end(self, lease: Lease) -> None:
        pass

    def pending(self, text: str) -> bool:
        return False

    def good_keys(self) -> list[str]:
        return []

    def _invalidated_since(self, instant: float | None, text: str) -> bool:
        return instant is not None and any(
            at + self._clock.offset >= instant
            and namespace == self._namespace
            and change.cache in ("", self._name)
            and _reaches(change, text, self._tags(text))
            for at, namespace, change in self._memory.invalidations
        )

    def _record(self, text: str) -> StoredKey:
        return self._records.get(text) or self._records.setdefault(text, StoredKey(self._tags(text)))
