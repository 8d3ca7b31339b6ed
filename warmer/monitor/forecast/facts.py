"""What a forecast needs and a schedule does not say: how many keys there are, and what a load costs."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Literal

from warmer.config import CacheSettings, EventSettings, KeySet, Schedule, format_duration
from warmer.errors import RedisUnavailable, WarmerError
from warmer.loading import Runtime
from warmer.monitor.forecast.tables import TableFacts, table_facts, with_rows
from warmer.origins import Origins, describe
from warmer.policy import budget, calendar
from warmer.warming import keysets
from warmer.warming.agenda import Agenda

PATIENCE = 30.0
"""Seconds that one key set may take to run."""

Basis = Literal["listed", "counted", "measured", "at most", "unknown"]
_SUREST_FIRST: tuple[Basis, ...] = ("listed", "counted", "measured", "at most", "unknown")


@dataclass(frozen=True)
class Keys:
    """Keys known by their text, and `unnamed` more that are taken to be in no other set."""

    basis: Basis = "listed"
    named: frozenset[str] = field(default=frozenset(), repr=False)
    unnamed: int = 0
    problem: str = ""  # why the basis is "unknown"

    def __len__(self) -> int:
        return len(self.named) + self.unnamed

    def __or__(self, other: "Keys") -> "Keys":
        basis = max(self.basis, other.basis, key=_SUREST_FIRST.index)
        return Keys(
            basis, self.named | other.named, self.unnamed + other.unnamed, self.problem or other.problem
        )


@dataclass(frozen=True)
class Count:
    """For an unknown set, `keys` are those that are known. `extra` are not kept anyway."""

    keys: int
    basis: Basis = "listed"
    extra: int = 0
    problem: str = ""


@dataclass(frozen=True)
class Facts:
    kept: Mapping[str, Count]
    warmed: Mapping[tuple[str, str], Count]  # by event and cache
    load_times: Mapping[str, float] = field(default_factory=dict)  # of a call
    sizes: Mapping[str, float] = field(default_factory=dict)  # of a value
    workers: int = 1
    unmeasured: str = ""  # why Redis gave no measurements
    tables: Mapping[str, TableFacts] = field(default_factory=dict)  # by event


def gather(
    schedule: Schedule, now: float, *, redis: bool, origins: bool, until: float | None = None
) -> Facts:
    """Asks Redis and the origins only if allowed to, and does without either if it does not answer."""
    until = until or now + 86400
    with contextlib.ExitStack() as stack:
        asked = stack.enter_context(contextlib.closing(Origins(schedule))) if origins else None
        unmeasured = "Redis was not asked"
        if redis:
            runtime = stack.enter_context(contextlib.closing(Runtime.connect(schedule, "tool")))
            try:
                runtime.fleet.beat()
                return _Census(schedule, now, runtime, asked).facts(until)
            except RedisUnavailable as error:
                unmeasured = str(error)
        return replace(_Census(schedule, now, None, asked).facts(until), unmeasured=unmeasured)


class _Census:
    def __init__(
        self, schedule: Schedule, now: float, runtime: Runtime | None, origins: Origins | None
    ) -> None:
        self._schedule, self._now, self._runtime, self._origins = schedule, now, runtime, origins
        self._warmed = {name for event in schedule.events.values() for name in event.warm}

    def facts(self, until: float) -> Facts:
        caches, runtime = self._schedule.caches, self._runtime
        totals = runtime.fleet.counters() if runtime else {}
        load_times = {name: t.get("seconds", 0) / t["calls"] for name, t in totals.items() if t.get("calls")}
        sizes = {name: t.get("bytes", 0) / t["loaded"] for name, t in totals.items() if t.get("loaded")}
        declared = {name: self._declared(cache) for name, cache in caches.items()}
        counts = {name: len(keys) for name, keys in declared.items()}
        kept = {
            name: declared[name] | self._hot(cache, counts, load_times.get(name, 0.0))
            for name, cache in caches.items()
        }
        tables = {
            name: table_facts(self._schedule, event, (self._now, until), runtime, self._origins)
            for name, event in self._schedule.events.items()
            if event.table
        }
        warmed = {
            (event.name, name): self._of_event(event, caches[name], kept[name])
            for event in with_rows(self._schedule, tables).events.values()
            for name in event.warm
        }
        return Facts(
            {name: _count(caches[name], keys, 0) for name, keys in kept.items()},
            warmed,
            load_times,
            sizes,
            max(1, runtime.fleet.alive["worker"]) if runtime else 1,
            tables=tables,
        )

    def _declared(self, cache: CacheSettings) -> Keys:
        measured = self._measured(cache, "keep") if cache.keep.sql or cache.keep.python else None
        return self._run(cache, cache.keep, self._now) if measured is None else measured

    def _hot(self, cache: CacheSettings, declared: Mapping[str, int], load_time: float) -> Keys:
        if not cache.keep.hot:
            return Keys()
        if (measured := self._measured(cache, "hot")) is not None:
            return measured
        peers = [peer for peer in self._schedule.caches.values() if peer.origin.name == cache.origin.name]
        return Keys("at most", unnamed=budget.hot_allowance(cache, peers, declared, load_time))

    def _of_event(self, event: EventSettings, cache: CacheSettings, kept: Keys) -> Count:
        if event.table:
            return Count(0, "unknown", problem="its rows are not known")
        keyset = event.warm[cache.name]
        keys = self._measured(cache, f"event:{event.name}:") if keyset.sql or keyset.python else None
        if keys is not None:
            return _count(cache, keys, len(keys.named - kept.named))
        keys = self._run(cache, keyset, calendar.next_start(event, self._now) or self._now + event.lead)
        # The hottest keys of a set that includes the kept ones begin with those.
        if hot := max(0, keyset.hot - (cache.keep.hot if keyset.kept else 0)):
            keys |= Keys("at most", unnamed=hot)
        extra = len(keys.named - kept.named) + keys.unnamed
        return _count(cache, keys | kept if keyset.kept else keys, extra)

    def _measured(self, cache: CacheSettings, source: str) -> Keys | None:
        """What the workers last found for `keep`, `hot`, or an event's open occurrence."""
        if self._runtime is None:
            return None
        try:
            bound = self._runtime.bind(cache)
        except WarmerError:  # its type cannot be imported here
            return None
        states, agenda = bound.index.poll(repair=False), Agenda(self._schedule, bound)
        notes = {name: text for state in states.values() for name, text in state.notes.items()}
        # A count from before the set was edited says nothing about it, nor does one from before a failure.
        timer = {"keep": agenda.keep_note, "hot": agenda.hot_note}.get(source)
        found = [name for name in notes if name.startswith(f"count:{source}")]
        if not found or (timer and (timer not in notes or notes.get(f"error:{source}"))):
            return None
        if cache.name not in self._warmed:
            return Keys("measured", unnamed=int(notes[max(found)]))
        name = max(found).removeprefix("count:")
        shards = self._runtime.store.layout.shards
        return Keys("measured", _texts(page for at in shards for page in bound.index.members(at, name)))

    def _run(self, cache: CacheSettings, keyset: KeySet, at: float) -> Keys:
        listed = Keys("listed", frozenset(cache.key.texts(keyset.keys, at)))
        if not (keyset.sql or keyset.python):
            return listed
        if self._origins is None:
            return listed | Keys("unknown", problem="its key set was not run")
        answer: Future[frozenset[str]] = Future()

        def run() -> None:
            try:
                answer.set_result(_texts(self._pages(cache, keyset, at)))
            except BaseException as error:
                answer.set_exception(error)

        # Nothing else bounds a Python key set.
        threading.Thread(target=run, name="warmer-census", daemon=True).start()
        patience = max(PATIENCE, cache.origin.timeout)
        try:
            error = answer.exception(patience)
        except TimeoutError:
            return listed | Keys("unknown", problem=f"its key set took over {format_duration(patience)}")
        if error:
            return listed | Keys("unknown", problem=describe(error, self._schedule))
        return Keys("counted", answer.result())

    def _pages(self, cache: CacheSettings, keyset: KeySet, at: float) -> Iterator[Iterable[str]]:
        assert self._origins
        if runtime := self._runtime:  # within the fleet's budget
            return keysets.declared(runtime.bind(cache), keyset, at, budget.Priority.EVENT)
        return self._origins.keys(cache, keyset, at)


def _texts(pages: Iterable[Iterable[str]]) -> frozenset[str]:
    return frozenset(text for page in pages for text in page)


def _count(cache: CacheSettings, keys: Keys, extra: int) -> Count:
    most = len(keys) if cache.key.names else min(len(keys), 1)
    return Count(most, keys.basis, min(extra, most), keys.problem)
