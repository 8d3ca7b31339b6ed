"""Holds a sample of a cache's fresh values against its origin.

One difference proves nothing, since its invalidation may be on its way. A value is wrong if it differs from a
load, is still fresh and in place some time after that load, and differs from a second one.
"""

import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from warmer.config import SqlLoader
from warmer.config.statement import sql_dialect
from warmer.errors import InvalidValue, RedisUnavailable
from warmer.loading.background_load import BackgroundLoad, Requester
from warmer.loading.bound import BoundCache
from warmer.loading.load import Outcomes
from warmer.monitor.equality import same
from warmer.policy.budget import Priority
from warmer.policy.failures import Failure
from warmer.policy.freshness import Verdict, judge
from warmer.store.entry import Entry
from warmer.store.layout import pages
from warmer.store.outcomes import Outcome
from warmer.store.scan import Scan
from warmer.store.survey import Survey
from warmer.warming.reload import reload

CATCH_UP = 2.0
"""Seconds that a feed or an invalidation gets, between two looks."""

_MOST_LOOKS = 3
_LEAST_STEPS = 1000


@dataclass
class Findings:
    right: int = 0
    wrong: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # each key's error
    changing: int = 0  # marked stale, dropped or replaced before they could be judged
    need_callers: int = 0  # stored keys that were met, which cannot be loaded from their text
    cut_short: bool = False  # Redis is too large to look through for more


class DryLoad(BackgroundLoad):
    """Takes no lease, and so stores nothing and keeps nobody waiting."""

    def take_lease(self) -> Outcomes:
        self.lease.taken_at = self.cache.clock.now()
        return {}


class Audit:
    """`progress` is told the number of keys in the sample, and how many of those have been loaded."""

    def __init__(self, cache: BoundCache, progress: Callable[[int, int], object] = lambda *_: None) -> None:
        self._cache = cache
        self._progress = progress
        self._findings = Findings()
        self._any_order = False
        if isinstance(loader := cache.settings.loader, SqlLoader) and loader.many:
            from warmer.queries import is_ordered

            self._any_order = not is_ordered(loader.query, sql_dialect(cache.settings.origin))

    def run(self, size: int) -> Findings:
        """Raises RedisUnavailable."""
        sample = self._sample(size)
        suspects = self._look(sample, {})
        for _ in range(_MOST_LOOKS - 1):
            if suspects:
                time.sleep(CATCH_UP + self._cache.settings.origin.lag)
                suspects = self._look(list(suspects), suspects)
        self._findings.changing += len(suspects)
        return self._findings

    def _sample(self, size: int) -> list[str]:
        sample: list[str] = []
        met: set[str] = set()
        for page in self._candidates(size):
            new = set(page) - met
            met |= new
            loadable = list(self._cache.parse(new))
            self._findings.need_callers += len(new) - len(loadable) if self._cache.settings.function else 0
            random.shuffle(loadable)
            for texts in pages(loadable, 100):
                sample += self._fresh(texts)
                if len(sample) >= size:
                    return sample[:size]
        return sample

    def _candidates(self, size: int) -> Iterator[list[str]]:
        cache = self._cache
        if not cache.settings.key.names and not cache.settings.function:
            yield [cache.settings.key.text(())]
            return
        yield from (scan := Scan(cache.shards, max(_LEAST_STEPS, size)))
        if not scan.complete:
            # A small cache in a large Redis: at least its kept keys are listed somewhere.
            kept = {shard: state.kept for shard, state in cache.index.poll(repair=False).items()}
            yield Survey(cache.shards, cache.index).sample(None, kept)
            self._findings.cut_short = True

    def _fresh(self, texts: list[str]) -> dict[str, Entry]:
        found, now = self._cache.entries.reads.fetch(texts), self._cache.clock.now()
        if len(found) < len(texts):
            raise RedisUnavailable(f"Redis did not give the values of {self._cache.name}")
        present = {text: entry and entry.at(now) for text, entry in found.items()}
        return {text: entry for text, entry in present.items() if entry and self._is_fresh(entry, now)}

    def _is_fresh(self, entry: Entry, now: float) -> bool:
        return judge(self._cache.settings, entry, now) in (Verdict.FRESH, Verdict.DUE)

    def _look(self, texts: list[str], before: dict[str, float]) -> dict[str, float]:
        """Returns when each value was loaded that differs for the first time. `before` is the last look's."""
        findings, suspects, done = self._findings, {}, 0
        for page in pages(texts):
            stored = self._fresh(page)  # before the loads, or a newer value could be taken for a wrong one
            findings.changing += len(page) - len(stored)
            for text, outcome in self._load(stored):
                if problem := self._problem(outcome):
                    findings.failed[text] = problem
                elif self._agree(stored[text], outcome.entry):
                    findings.right += 1
                elif before.get(text) == stored[text].loaded_at:
                    findings.wrong.append(text)
                else:
                    suspects[text] = stored[text].loaded_at
                self._progress(len(texts), done := done + 1)
        return suspects

    def _load(self, texts: Iterable[str]) -> Iterator[tuple[str, Outcome]]:
        make = partial(DryLoad, requester=Requester())
        for outcomes in reload(self._cache, self._cache.parse(list(texts)), 0.0, Priority.ROUTINE, make):
            yield from outcomes.items()

    def _problem(self, outcome: Outcome) -> str | None:
        """Why a load says nothing of the stored value."""
        cache, entry = self._cache, outcome.entry
        if outcome.error:
            # A function's answer, such as "not found", would have dropped its value.
            answered = cache.settings.function and outcome.failure is Failure.ANSWER
            return None if answered else cache.describe(outcome.error)
        if not entry or not (entry.absent or self._is_fresh(entry, entry.loaded_at)):
            return "the loaded value is stale itself, as when it is built on a stale one"
        return None

    def _agree(self, stored: Entry, loaded: Entry | None) -> bool:
        if not loaded or loaded.absent or stored.absent:
            return stored.absent and (not loaded or loaded.absent)
        if stored.payload == loaded.payload:
            return True
        try:
            values = [self._cache.codec.decode(entry.payload) for entry in (stored, loaded)]
        except InvalidValue:
            return False
        if self._any_order and all(isinstance(value, list) for value in values):
            values = [sorted(rows, key=repr) for rows in values]
        return same(*values)
