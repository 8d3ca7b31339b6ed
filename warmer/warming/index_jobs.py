"""A cache's index jobs. All of them come down to keeping some keys and letting others go."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from warmer.errors import RedisUnavailable, Unavailable
from warmer.loading.bound import BoundCache
from warmer.loading.runtime import Runtime
from warmer.origins import describe
from warmer.policy.budget import Priority
from warmer.policy.calendar import Occurrence
from warmer.store.fleet import Upcoming
from warmer.store.index import URGENT, KeySource, stage_queue
from warmer.store.layout import pages
from warmer.warming import keysets
from warmer.warming.agenda import Agenda, Triggered, held, source_name

log = logging.getLogger("warmer")

_RETRY = 3.0
_REST = 10
"""An index job rests this many times as long as it took, so that a large set does not hog its origin."""


class Round:
    """One pass over one slot's index jobs that are due. `report` says what it did."""

    def __init__(self, runtime: Runtime, cache: BoundCache, agenda: Agenda) -> None:
        self._runtime = runtime
        self._cache = cache
        self._agenda = agenda
        self._index = cache.index
        self._clock = runtime.clock
        self._states = cache.index.poll()
        self.report: dict[str, Any] = {"cache": cache.name}

    def run(self, slot: int) -> dict[str, Any]:
        agenda = self._agenda
        jobs = agenda.due(self._states, self._clock.now()).of_slot(slot)
        for occurrence in jobs.events:
            self._attempt(
                f"event:{occurrence.event}", f"next:event:{occurrence.event}", partial(self._open, occurrence)
            )
        if jobs.hot:
            self._attempt("hot", agenda.hot_note, self._keep_hot)
        if jobs.keep:
            self._attempt("keep", agenda.keep_note, self._keep_declared)
        if jobs.audit:
            self._attempt("audit", "next:audit", partial(self._audit, jobs.audit))
        for name in jobs.expired:
            with contextlib.suppress(RedisUnavailable):
                self.report["released"] = [*self.report.get("released", []), name]
                self._sweep(name, None)
                self._index.note(self._states, {f"count:{name}": ""})
        return self.report

    def _attempt(self, name: str, timer: str, job: Callable[[], tuple[float, dict[str, object]]]) -> None:
        """Do a job, which returns the least time until its next turn, and its notes."""
        began = time.monotonic()
        try:
            pause, notes = job()
            notes[f"error:{name}"] = ""
            pause = pause and max(pause, _REST * (time.monotonic() - began))
        except Exception as error:
            # The keys of the last good round stay.
            problem = self.report["error"] = describe(error, self._runtime.schedule)
            waiting = isinstance(error, Unavailable | RedisUnavailable)
            pause = 1.0 if waiting else max(_RETRY, min(_REST * (time.monotonic() - began), 30.0))
            notes = {f"error:{name}": problem}
            if not any(state.notes.get(f"error:{name}") for state in self._states.values()):
                extra = {"event": "resolve_failed", "cache": self._cache.name}
                log.warning("Cannot resolve %s of %s: %s", name, self._cache.name, problem, extra=extra)
        self._index.note(self._states, {**notes, timer: self._clock.now() + pause})

    def _keep_declared(self) -> tuple[float, dict[str, object]]:
        keep = self._cache.settings.keep
        found = keysets.declared(self._runtime, self._cache, keep, self._clock.now(), Priority.EVENT)
        with contextlib.closing(found):
            self.report["kept"] = count = self._replace(KeySource("keep"), found)
        return keep.every, {"count:keep": count}

    def _keep_hot(self) -> tuple[float, dict[str, object]]:
        settings = self._cache.settings
        self.report["hot"] = count = self._replace(
            KeySource("hot"), pages(keysets.hot(self._runtime, self._cache))
        )
        # A key must be taken on before the value that made it hot expires.
        return min(settings.keep.every, settings.ttl / 4), {"count:hot": count}

    def _audit(self, sources: set[str | None]) -> tuple[float, dict[str, object]]:
        """Find the kept keys that `clear`, a tag's invalidation or a cutover left without a value."""
        began, count = self._clock.now(), 0
        for shard, source in itertools.product(self._states, [None] if None in sources else sources):
            for page in self._index.members(shard, source):
                self._lose(self._index.keep(self._known(page), began, self._routine()))
                count += len(page)
        self.report["audited"] = count
        return 0.5, {"audited": began}

    def _open(self, occurrence: Occurrence) -> tuple[float, dict[str, object]]:
        """Queue an event's keys for a reload, keep them through its hold, and stage its cutovers."""
        cache, event = self._cache, self._agenda.events[occurrence.event]
        keyset, now = event.warm[cache.name], self._clock.now()
        instants = sorted({occurrence.starts_at, occurrence.ends_at})
        # Instants that have passed count too: after a late start, values from before them are outdated.
        cuts = tuple(instants) if keyset.cutover else ()
        # Kept a little past the end, so that a load that spans the last cutover still finds it.
        linger = cache.settings.origin.timeout + 1 if cuts else 0.0
        source = KeySource(
            source_name(occurrence), max(occurrence.ends_at, now if cuts else 0.0) + linger, cuts
        )
        queues: list[tuple[Any, ...]] = [(URGENT, occurrence.opens_at)]
        for cut in cuts:
            if cut > now:
                queues.append((stage_queue(cut), max(occurrence.opens_at, cut - event.lead), cut))

        found = keysets.everything(self._runtime, cache, keyset, occurrence.starts_at, Priority.EVENT)
        with contextlib.closing(found):
            count = self._replace(source, found, queues)
        for instant in cuts or instants[:1]:
            self._runtime.fleet.announce(Upcoming(cache.name, source.name, instant, keyset.cutover))
        self.report.setdefault("events", {})[event.name] = count
        extra = {"event": "event_opened", "name_of_event": event.name, "cache": cache.name, "keys": count}
        log.info("Event %s: warming %d keys of %s", event.name, count, cache.name, extra=extra)
        if isinstance(occurrence, Triggered):
            return 0.0, {
                f"triggered:{event.name}": repr(occurrence.opens_at),
                f"count:{source.name}": count or "",
            }
        return 0.0, {f"opened:{event.name}": repr(occurrence.starts_at), f"count:{source.name}": count or ""}

    def _replace(
        self, source: KeySource, found: Iterable[list[str]], queues: Sequence[tuple[Any, ...]] = ()
    ) -> int:
        """Make these the keys of a source. Returns how many they are."""
        began = self._clock.now()
        round_id = int(began * 100)
        routine = self._routine() or source.expires_at > began
        for page in found:
            self._lose(self._index.keep(self._known(page), began, routine, source, round_id, queues))
        return self._sweep(source.name, round_id)

    def _sweep(self, source: str, round_id: int | None) -> int:
        total = 0
        for shard in list(self._states):
            cursor, left = b"0", 0
            with contextlib.suppress(RedisUnavailable):
                while True:
                    cursor, left = self._index.sweep(shard, source, round_id, cursor)
                    if cursor == b"0":
                        break
            total += left
        return total

    def _known(self, page: list[str]) -> list[str]:
        return list(self._cache.parse(page)) if self._cache.settings.tags else page

    def _routine(self) -> bool:
        return self._cache.settings.refresh == "routine" or held(self._states, self._clock.now())

    def _lose(self, shards: set[int]) -> None:
        """A shard that missed a page must not be swept, nor note the job as done."""
        self._states = {shard: state for shard, state in self._states.items() if shard not in shards}
        if not self._states:
            raise RedisUnavailable("Redis did not take the keys")
