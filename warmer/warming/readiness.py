"""Whether this version of a schedule is running and warm, as `warmer wait` asks. It only looks."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from warmer.config import CacheSettings
from warmer.loading.runtime import Runtime
from warmer.policy import following
from warmer.store.schedules import Schedules, version_of
from warmer.store.survey import SAMPLE, KeyState, Survey
from warmer.warming.agenda import Agenda
from warmer.warming.occurrences import States
from warmer.warming.row_occurrences import RowOccurrence

_LAST_REPORT = 0.7


class Finding(NamedTuple):
    subject: str
    ready: bool
    account: str


class Readiness:
    """`share` of each cache's kept keys must be fresh."""

    def __init__(self, runtime: Runtime, share: float) -> None:
        self._runtime = runtime
        self._caches = [_Cache(runtime, cache, share) for cache in runtime.schedule.caches.values()]

    def look(self) -> list[Finding]:
        """Raises RedisUnavailable."""
        store = self._runtime.store
        store.heartbeat()
        store.feeds.refresh()
        version = version_of({each.cache.name: each.cache.index.revision for each in self._caches})
        running = {
            "worker of this version": Schedules(store.link, store.layout).has_worker(
                version, store.clock.now()
            ),
            "beat": store.fleet.alive["beat"],
        }
        missing = [part for part, runs in running.items() if not runs]
        idle = (
            [Finding("the schedule", False, f"no {' and no '.join(missing)} is running")] if missing else []
        )
        findings = idle + [cache.estimate() for cache in self._caches]
        if all(finding.ready for finding in findings):
            return [
                cache.count() if cache.kept > SAMPLE else found
                for cache, found in zip(self._caches, findings, strict=True)
            ]
        return findings


class _Cache:
    def __init__(self, runtime: Runtime, settings: CacheSettings, share: float) -> None:
        self.cache = cache = runtime.bind(settings)
        self.kept = 0
        self._runtime = runtime
        self._settings = settings
        self._share = share
        self._began = time.monotonic()
        self._agenda = Agenda(runtime.schedule, cache)
        self._survey = Survey(cache.shards, cache.index)

    def estimate(self) -> Finding:
        index = self.cache.index
        states = index.polled(self._runtime.store.link.require(index.plan_poll(repair=False)))
        if obstacle := self._obstacle(states):
            return self._short(obstacle)
        self.kept = sum(state.kept for state in states.values())
        return self._judge([self._survey.sample(None, {at: s.kept for at, s in states.items()})])

    def count(self) -> Finding:
        """Every kept key, since a sample can miss the few that are cold."""
        shards = self.cache.shards.layout.shards
        return self._judge(page for shard in shards for page in self.cache.index.members(shard, None))

    def _obstacle(self, states: States) -> str | None:
        """Why the kept keys, or their freshness, say nothing yet."""
        cache, keep, now = self.cache, self._settings.keep, self._runtime.clock.now()
        if any(state.revision != cache.index.revision for state in states.values()):
            return "this version of it is not running"
        jobs = {"keep": self._agenda.keep_note} if keep.declared else {}
        if keep.hot and any(state.reads for state in states.values()):
            jobs["hot"] = self._agenda.hot_note
        for job, note in jobs.items():
            if (error := _error(states, job)) or not all(state.number(note) for state in states.values()):
                return f"its {'hot' if job == 'hot' else 'kept'} keys are not resolved{error}"
        if unopened := self._unopened_event(states, now):
            return unopened
        if self._settings.follow:
            # A feed that broke just before the wait began must not pass on its last report.
            lag = min(time.monotonic() - self._began + _LAST_REPORT, following.BEHIND)
            subject = following.subject_of(self._settings, cache.shards.definition)
            if self._runtime.store.feeds.current_at([subject]) < now - lag:
                return f"the changes of {self._settings.origin.name} are not being followed"
        return None

    def _unopened_event(self, states: States, now: float) -> str | None:
        for event, listing in self._agenda.rows(states).listings.items():
            if listing is None:
                return f"the table of event {event} has not been read (see `warmer status`)"
        jobs = self._agenda.due_or_resting(states, now)
        for cutoff in jobs.cutoffs:
            return (
                f"a cutover of event {cutoff.event.name} was not opened, and its values are yet to be ended"
            )
        for occurrence in jobs.events:
            # A row's keys are resolved again and again while it is open.
            if not isinstance(occurrence, RowOccurrence) or occurrence.is_new:
                error = _error(states, f"event:{occurrence.event}")
                return f"the keys of event {occurrence.event} are not resolved{error}"
        return None

    def _judge(self, pages: Iterable[list[str]]) -> Finding:
        seen = fresh = 0
        failed: KeyState | None = None
        for page in pages:
            keys, now = self._survey.inspect(self.cache.parse(page)), self._runtime.clock.now()
            cold = [key for key in keys if not key.fresh(now)]
            seen, fresh = seen + len(keys), fresh + len(keys) - len(cold)
            failed = failed or next((key for key in cold if key.failure), None)
        if not self.kept:
            return Finding(self.cache.name, True, "keeps no keys at present")
        about = "about " if seen < self.kept else ""
        account = f"{about}{self.kept * fresh // max(1, seen):,} of {self.kept:,} kept keys are fresh"
        if seen and fresh >= self._share * seen - 1e-9:
            return Finding(self.cache.name, True, account)
        cause = f"; loads fail with {failed.failure.error}" if failed and failed.failure else ""
        return self._short(f"{account}, which is under {100 * self._share:g}%{cause}")

    def _short(self, account: str) -> Finding:
        runtime, origin = self._runtime, self._settings.origin
        now = runtime.clock.now()
        if runtime.fleet.paused_until(self.cache.name, origin.name) > now:
            account += "; it is paused"
        state = runtime.store.budget(origin, self.cache.app).state(now)
        if state.blocked_until(self.cache.health.name) > now:
            asked = state.throttled_until > now
            account += f"; origin {origin.name} asked for a pause" if asked else "; a breaker is open"
        return Finding(self.cache.name, False, account)


def _error(states: States, job: str) -> str:
    error = next(filter(None, (state.notes.get(f"error:{job}") for state in states.values())), None)
    return f": {error}" if error else ""
