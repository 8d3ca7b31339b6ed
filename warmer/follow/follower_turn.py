"""One worker's turn at a feed: poll, turn rows into keys, invalidate, and only then delete the rows.

So a worker may die at any point. The next one reads the same rows, and marks the same keys again.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager

from warmer.errors import RedisUnavailable
from warmer.follow.subjects import Subjects
from warmer.loading.permits import permitted
from warmer.loading.runtime import Runtime
from warmer.policy import revisions
from warmer.policy.budget import Priority
from warmer.policy.dependencies import ANY_TAG, of_user
from warmer.policy.following import TAGS
from warmer.policy.grace import Grace
from warmer.rows import Gap, TableChange
from warmer.store.changes import Change
from warmer.store.feeds import Report
from warmer.store.layout import pages

log = logging.getLogger("warmer")

REPORT_EVERY = 0.5
_INSPECT_EVERY = 1.0
_BUDGET_PATIENCE = 1.0  # then the whole cache is marked, so that a change is still seen within 2 s


class Turn:
    def __init__(
        self,
        runtime: Runtime,
        subjects: Subjects,
        identity: str,
        marked: Callable[[Collection[str]], None],
        empty: Collection[str] = (),
    ) -> None:
        """`empty` are caches with no value of their definition, for which following begins with no gap."""
        from warmer.origins.feeds import open_feed  # imports SQLAlchemy, which beat never needs

        self._runtime = runtime
        self._subjects = subjects
        self._origin = subjects.origin
        self._identity = identity
        self._marked = marked
        self._empty = empty
        self._feeds = runtime.store.feeds
        runtime.origins(runtime.schedule).setup()
        self._feed = open_feed(self._origin)
        # An emptied Redis is a new consumer, and so begins with a gap.
        self._consumer = revisions.digest(identity) + subjects.feed
        self._report = Report(identity)
        self._position = 0
        self._unprompted: set[str] = set()
        self._covers: list[str] = []
        self._schema: object = None
        self._unrecorded: dict[str, str] = {}  # by table
        self._inspect_at = 0.0

    def begin(self) -> None:
        self._inspect()

    def step(self) -> tuple[bool, bool]:
        """Apply one batch. Returns whether it had anything, and whether it had everything."""
        if time.monotonic() >= self._inspect_at:
            self._inspect()
        asked_at = self._runtime.clock.now()
        batch = self._feed.poll(self._consumer)
        for gap in batch.gaps:
            self._bridge(gap, self._readers_of(gap.table))
        if batch.changes:
            marks = self._plan.marks(batch.changes, self._permit)
            self._mark(marks.keys, marks.whole, [ANY_TAG] if marks.all_tags else map(of_user, marks.tags))
            self._report.rows += sum(change.size for change in batch.changes)
        if batch.position != self._position:
            self._advance(batch.position)
        self._feed.ack(batch)
        if batch.caught_up:
            self._report.current_at = asked_at
            # Not before: reloads would slow the marking of a backlog, and beat starts them anyway.
            if self._unprompted:
                self._marked(self._unprompted)
                self._unprompted = set()
        return bool(batch.changes or batch.gaps), batch.caught_up

    def report(self) -> bool:
        """Whether this turn goes on."""
        report, subjects = self._report, self._subjects
        self._advance(self._position)
        broken = {name for table in self._unrecorded for name in self._readers_of(table)} | self._plan.blind
        sound = [name for name in subjects.by_name if name not in broken] if report.current_at else []
        report.current = [subjects.by_name[name] for name in sound] + [name for name in sound if name != TAGS]
        report.current += self._covers
        report.faults = {**self._plan.faults, **self._unrecorded}
        identity = self._feeds.lead(subjects.feed, self._origin.name, report)
        report.gaps, report.rows = [], 0
        return identity == self._identity and Subjects(self._runtime, self._origin).feed == subjects.feed

    def close(self) -> None:
        self._feed.close()

    def _inspect(self) -> None:
        """Follow the schema, and count the changes that the feed has missed."""
        if (schema := self._feed.schema_version()) != self._schema:
            self._join()
            self._schema = schema
        before, self._unrecorded = self._unrecorded, self._feed.faults(self._plan.needs)
        for table in self._unrecorded.keys() - before.keys():
            extra = {"event": "feed_broken", "origin": self._origin.name}
            log.warning("Cannot follow %s: %s", table, self._unrecorded[table], extra=extra)
        for name, cache in self._subjects.caches.items():
            missed = self._feeds.take_missed(cache.shards, self._report.current_at)
            cache.count(missed=missed * (name in self._plan.steady))
        self._inspect_at = time.monotonic() + _INSPECT_EVERY

    def _join(self) -> None:
        from warmer.follow.plan import make_plan

        runtime, first = self._runtime, self._schema is None
        self._plan = make_plan(runtime.schedule, self._origin, runtime.origins(runtime.schedule))
        # Another Redis's follower does nothing for this one. A replaced view changes values with no write.
        covers = {
            f"{self._identity}:{subject}:{self._plan.signatures.get(name)}": name
            for name, subject in self._subjects.by_name.items()
        }
        joined = self._feed.join(self._consumer, covers, self._plan.needs)
        spared, self._covers = self._empty if first else (), list(covers)
        # Redis hears of a cover only once its gap is marked, so a worker that dies in between loses none.
        self._feeds.refresh()
        whole = {cover for cover in joined.continuous if self._feeds.current_at([cover])}
        new = [name for cover, name in covers.items() if cover not in whole and name not in spared]
        if joined.first and not self._was_followed():
            # No gap, since nothing relied on the feed. But a stored value or a running load may predate it.
            self._mark_all(new)
            extra = {"event": "feed_started", "origin": self._origin.name}
            log.info("Following %s for the first time", self._origin.name, extra=extra)
        elif new:
            why = "following began anew: a new cache or definition, or a Redis that lost its data"
            named = ", ".join("the tags" if name == TAGS else name for name in new[:5]) + ", ..." * (
                len(new) > 5
            )
            self._bridge(
                Gap(f"{why if first else 'a table, view, function or policy has changed'} ({named})"), new
            )
        self._position = joined.position
        self._advance(joined.position)

    def _was_followed(self) -> bool:
        """As Redis remembers it. The database forgets when its triggers are removed."""
        by_name = self._subjects.by_name
        return any(self._feeds.current_at([subject]) for subject in (*by_name, *by_name.values()))

    def _advance(self, position: int) -> None:
        if not self._feeds.advance(self._consumer, position, after=self._position):
            if self._feeds.lead(self._subjects.feed, self._origin.name) != self._identity:
                raise RedisUnavailable("Redis has lost its data")  # the next turn begins with that gap
            self._bridge(Gap("Redis has lost writes"), self._subjects.by_name)
            self._feeds.advance(self._consumer, position)
        self._position = position

    def _readers_of(self, table: str | None) -> list[str]:
        return [
            name for name in self._subjects.by_name if not table or table in self._plan.tables.get(name, ())
        ]

    def _bridge(self, gap: Gap, names: Collection[str]) -> None:
        self._mark_all(names, gap.table)
        self._feeds.lead(
            self._subjects.feed,
            self._origin.name,
            Report(self._identity, faults=self._report.faults, gaps=[gap.reason]),
        )
        extra = {"event": "feed_gap", "origin": self._origin.name}
        log.warning("A gap in the feed of %s: %s", self._origin.name, gap.reason, extra=extra)

    def _mark_all(self, names: Collection[str], table: str | None = None) -> None:
        """Any of their values may be wrong. Of the tags, only those of `table`, if it is given."""
        tags: Iterable[str] = [ANY_TAG] if TAGS in names else []
        if tags and table:
            marks = self._plan.marks([TableChange(table, None)], self._permit)
            tags = tags if marks.all_tags else [*map(of_user, marks.tags)]
        self._mark({}, set(names) - {TAGS}, tags)

    def _mark(self, keys: dict[str, set[str]], whole: set[str], tags: Iterable[str]) -> None:
        caches, changes = self._subjects.caches, []
        for name in (keys.keys() | whole) & caches.keys():
            follow = caches[name].settings.follow
            assert follow
            grace = Grace(soft=True, within=follow.within)
            if name in whole:
                changes.append(Change("cleared", name, [], grace))
            else:
                # A page at a time: Redis would run a pipeline of them without serving a read in between.
                changes += [Change("dropped", name, page, grace) for page in pages(list(keys[name]))]
        assert self._origin.follow
        grace = Grace(soft=True, within=self._origin.follow.within)
        changes += [Change("tagged", "", page, grace) for page in pages(list(tags))]
        taken = [self._runtime.store.invalidate(change) for change in changes]  # or else queued
        if not all(taken):
            raise RedisUnavailable("Redis did not take the feed's changes")
        self._unprompted |= {change.cache for change in changes}

    def _permit(self, cache: str) -> AbstractContextManager[object]:
        return permitted(self._subjects.caches[cache], Priority.NESTED, _BUDGET_PATIENCE)
