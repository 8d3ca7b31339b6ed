"""One cache's queues of due keys, and the reasons for which keys are kept."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from warmer.config import PythonLoader, Schedule
from warmer.errors import InvalidKey, RedisUnavailable
from warmer.policy import revisions, timing
from warmer.policy.dependencies import ANY_TAG
from warmer.policy.windows import CLOSES_EARLY, Shift
from warmer.store.connection import scripts
from warmer.store.connection.scripts import Command
from warmer.store.hot_keys import HotKeys
from warmer.store.index_state import KeySource, ShardState, read_state
from warmer.store.layout import PAGE, pages
from warmer.store.shards import Shards

DUE, URGENT, WANTED = "due", "urgent", "wanted"
CLAIM = 5.0
"""Seconds after which the keys of a worker that has died fall due again."""

_MOST_WANTED = 10_000


def stage_queue(instant: float) -> str:
    return f"stage:{instant:.17g}"


def staged_for(queue: str) -> float | None:
    return float(queue[6:]) if queue.startswith("stage:") else None


@dataclass
class Claim:
    """Keys taken from one queue, with the due times that they had. `mark` is their due time now."""

    queue: str
    mark: float
    due: dict[str, float] = field(default_factory=dict)


class Kept(NamedTuple):
    unanswered: set[int]  # shards
    dependents: list[str]  # keys that are new to the index and have dependencies
    unpublished: list[str]  # those whose values were stored before the cache had `publish`


class Edit(NamedTuple):
    """Keys that are new to a row of an event, or have changed in it."""

    marks: Mapping[str, str]
    outdated_before: float  # their staged values go if they were loaded earlier


class Index:
    """The index of this process's revision of a cache. Other revisions have theirs; see `_indexes.lua`."""

    def __init__(self, shards: Shards, schedule: Schedule) -> None:
        self._shards = shards
        self._schedule = schedule
        self._link = shards.link
        self._cache = shards.cache
        self.hot = HotKeys(shards)
        self.deployed_at = 0.0  # of the schedule: where revisions differ on events, the latest is followed
        self._polls: dict[bool, tuple[tuple[str, float], list[Command]]] = {}

    @cached_property
    def calendar(self) -> str:
        return revisions.calendar_of(self._schedule, self._cache.name)

    @cached_property
    def _terms(self) -> str:
        return revisions.terms_of(self._cache, self.calendar)

    @cached_property
    def last_call(self) -> float | None:
        """With `refresh: events`: how long before their end values are reloaded, if they are at all."""
        events = [event for event in self._schedule.events.values() if self._cache.name in event.warm]
        return (
            timing.last_call(self._cache) if any(e.cron or e.on_change or e.table for e in events) else None
        )

    @property
    def revision(self) -> str:
        return self._shards.definition.hex() + self._terms

    def call(self, script: str, shard: int, **arguments: Any) -> Command:
        return self._shards.call(script, shard, **{"revision": self.revision} | arguments)

    def plan_poll(self, repair: bool) -> list[Command]:
        made_for = self.revision, self.deployed_at
        if repair not in self._polls or self._polls[repair][0] != made_for:
            life, shards = timing.shortest_lifetime(self._cache), self._shards.layout.shards
            terms = {"repair": True, "since": self.deployed_at, "life": life, "calendar": self.calendar}
            asked = {"tags": bool(self._cache.tags), "app": self._shards.salt}
            asked["may_depend"] = isinstance(self._cache.loader, PythonLoader)
            calls = [self.call("poll", at, **asked, **terms if repair else {}) for at in shards]
            self._polls[repair] = made_for, calls
        # Packed again, since a poll may have asked for more keys.
        return [each.call.command() for each in self._polls[repair][1] if each.call]

    def polled(self, replies: Sequence[Any]) -> dict[int, ShardState]:
        """The state of each shard that answered."""
        return {at: read_state(r) for at, r in enumerate(replies) if not isinstance(r, RedisUnavailable)}

    def poll(self, repair: bool = True) -> dict[int, ShardState]:
        return self.polled(self._link.run(self.plan_poll(repair)))

    def note(self, states: Mapping[int, ShardState], fields: Mapping[str, object]) -> None:
        texts = {name: str(value) for name, value in fields.items()}
        self._link.run(
            [self.call("note", at, index=s.notes.get("index", ""), fields=texts) for at, s in states.items()]
        )

    def keep(
        self,
        texts: Iterable[str],
        began: float,
        routine: bool,
        source: KeySource | None = None,
        round_id: int = 0,
        queues: Sequence[tuple[Any, ...]] = (),
        edit: Edit | None = None,
    ) -> Kept:
        """Keep keys for `source`; with none, only audit them."""
        shards, length = self._shards, timing.cycle(self._cache)
        split = shards.split(texts)
        calls = [
            self.call(
                "keep",
                shard,
                texts=page,
                slots=[timing.next_slot(text, length, began) if routine else timing.NEVER for text in page],
                tags=shards.tags_of(page),
                margin=self._cache.refresh_ahead if routine else self.last_call,
                missing_ttl=self._cache.missing_ttl,
                began=began,
                half_life=self.hot.idle,
                never=timing.NEVER,
                source=source and source.name,
                round=round_id,
                record=source and (source.expires_at, source.cuts, source.lead, source.terms),
                queues=queues,
                publishes=bool(self._cache.publish),
                marks=edit and [edit.marks[text] for text in page],
                outdated_before=edit and edit.outdated_before,
            )
            for shard, page in split
        ]
        # One at a time: Redis would run a pipeline of them without serving a read in between.
        replies = [(call.shard, self._link.run([call])[0]) for call in calls]
        results = [reply for _, reply in replies if isinstance(reply, list)]
        return Kept(
            {shard for shard, reply in replies if isinstance(reply, RedisUnavailable)},
            [text.decode() for dependents, _ in results for text in dependents],
            [text.decode() for _, unpublished in results for text in unpublished],
        )

    def shift(self, shards: Iterable[int], shift: Shift) -> None:
        """Raises RedisUnavailable."""
        starts_at, ends_at, _ = shift.closure
        after = shift.stage == "after"
        terms = {"from": 0 if after else starts_at - CLOSES_EARLY, "to": ends_at, "size": PAGE}
        terms |= {"begins_at": shift.begins_at, "ends_at": shift.ends_at}
        margin = self._cache.refresh_ahead if after else None
        for shard in shards:
            while self._link.one(self.call("shift", shard, margin=margin, **terms)):
                pass

    def sweep(self, shard: int, source: str, round_id: int | None) -> int:
        """Drop the keys that `round_id` did not name. Returns how many are left."""
        return self._release("sweep", shard, source=source, round=round_id)

    def withdraw(
        self, shard: int, source: KeySource, false_start: float | None, of_row: bool = False
    ) -> None:
        """Take back an occurrence, of any revision: its hold on keys, and what it staged."""
        terms = {"source": source.name, "terms": source.terms, "false_start": false_start}
        self._release("withdraw", shard, revision=source.revision, of_row=of_row, **terms)

    def leave(self, source: str, texts: Iterable[str]) -> None:
        """Withdraw only these keys of a row."""
        for shard, page in self._shards.split(texts):
            self._release("withdraw", shard, source=source, texts=page, of_row=True)

    def marks(self, shard: int, source: str) -> dict[str, str]:
        """A row's keys, with the marks that they were kept with."""
        cursor, found = b"0", dict[str, str]()
        while True:
            call = self.call("members", shard, source=source, cursor=cursor, count=PAGE, marks=True)
            cursor, flat, _ = self._link.one(call)
            found.update(zip(map(bytes.decode, flat[::2]), map(bytes.decode, flat[1::2]), strict=True))
            if cursor == b"0":
                return found

    def members(self, shard: int, source: str | None, revision: str | None = None) -> Iterator[list[str]]:
        """Pages of a source's keys, or of all kept keys."""
        cursor, owner = b"0", self.revision if revision is None else revision
        while True:
            call = self.call("members", shard, revision=owner, source=source, cursor=cursor, count=PAGE)
            cursor, texts, _ = self._link.one(call)
            yield [text.decode() for text in texts]
            if cursor == b"0":
                return

    def voided(self, shard: int, since: float) -> Iterator[list[str]]:
        """Pages of the kept keys whose tags were invalidated since then."""
        for tags in self._voided_tags(shard, since):
            yield from self._tagged(shard, tags)

    def dependents(self, shard: int, since: float) -> Iterator[list[str]]:
        """Pages of the kept keys, of any shard, that were built on what this one has invalidated since."""
        for tags in self._voided_tags(shard, since):
            for at, prefix in enumerate(self._shards.prefixes):
                # The log names ANY_TAG for its own ends, and `ShardState.voided_at` tells when that is meant.
                cursors = {f"{prefix}needs:".encode() + tag: b"0" for tag in tags if tag != ANY_TAG.encode()}
                while cursors:
                    scans = [
                        scripts.command(at, "ZSCAN", key, cursor, "COUNT", PAGE)
                        for key, cursor in cursors.items()
                    ]
                    replies = self._link.require(scans)
                    cursors = {
                        key: reply[0] for key, reply in zip(cursors, replies, strict=True) if reply[0] != b"0"
                    }
                    yield from pages(list({text.decode() for reply in replies for text in reply[1][::2]}))

    def _voided_tags(self, shard: int, since: float) -> Iterator[list[bytes]]:
        log, start = self._shards.layout.prefixes[shard] + "@voided:tags", repr(since).encode()
        while True:
            # One script logs a page of tags at most, so twice that always gets past a time that they share.
            words = "ZRANGEBYSCORE", log, start, "+inf", "WITHSCORES", "LIMIT", 0, 2 * PAGE
            flat = self._link.one(scripts.command(shard, *words))
            yield from pages(flat[::2])
            if len(flat) < 4 * PAGE:
                return
            start = flat[-1]

    def claim(self, queue: str, limits: Mapping[int, int], horizon: float, now: float) -> Claim:
        """Take up to `limits[shard]` keys that are due by `horizon`."""
        claim = Claim(queue, pinned(now + CLAIM))
        calls = [
            self.call(
                "claim", shard, queue=queue, limit=min(limit - taken, PAGE), horizon=horizon, mark=claim.mark
            )
            for shard, limit in limits.items()
            for taken in range(0, limit, PAGE)
        ]
        for reply in self._link.run(calls):
            if not isinstance(reply, RedisUnavailable):
                claim.due.update(zip(map(bytes.decode, reply[0]), map(float, reply[1]), strict=True))
        return claim

    def settle(self, *moves: tuple[Claim, Mapping[str, float | None]]) -> None:
        """Give claimed keys their next due times; None takes a key out of the queue."""
        self._link.run(
            [
                self.call(
                    "settle",
                    shard,
                    queue=claim.queue,
                    mark=claim.mark,
                    texts=page,
                    times=["" if (at := times[text]) is None else repr(at) for text in page],
                )
                for claim, times in moves
                for shard, page in self._shards.split(times)
            ]
        )

    def end_backoffs(self) -> int:
        """Make due the keys of every revision that rest after a failure. Raises RedisUnavailable."""
        ended = 0
        for shard in self._shards.layout.shards:
            start = b"0"
            while start:
                start, count = self._link.one(self.call("retry", shard, start=start, size=PAGE))
                ended += count
        return ended

    def want(self, texts: Iterable[str]) -> dict[str, str]:
        """Ask the workers for keys. Returns, for those not taken, the reason."""
        split = self._shards.split(texts)
        replies = self._link.run(
            [self._shards.call("want", at, texts=page, most=_MOST_WANTED) for at, page in split]
        )
        return {
            text: "budget" if reply is False else "redis"
            for (_, page), reply in zip(split, replies, strict=True)
            if reply is not True
            for text in page
        }

    def _tagged(self, shard: int, tags: list[bytes]) -> Iterator[list[str]]:
        after = None
        while tags:
            texts, done, after = self._link.one(self.call("tagged", shard, tags=tags, after=after, size=PAGE))
            tags = tags[done:]
            yield [text.decode() for text in texts]

    def _release(self, script: str, shard: int, **arguments: Any) -> int:
        """Take a script through a source, step by step."""
        cursor = b"0"
        while True:
            cursor, left, released = self._link.one(self.call(script, shard, cursor=cursor, **arguments))
            if self._cache.tags:
                self._untag(shard, [text.decode() for text in released])
            if cursor == b"0":
                return int(left)

    def _untag(self, shard: int, texts: list[str]) -> None:
        tags = {}
        for text in texts:
            with contextlib.suppress(InvalidKey):  # another revision's, with other key fields
                tags[text] = self._shards.tags(text)
        if tags:
            self._link.one(self.call("untag", shard, texts=list(tags), tags=list(tags.values())))


def pinned(instant: float) -> float:
    """A due time that is never taken early, as for a claim or a back-off. Scripts ask `is_pinned`."""
    return math.ceil(instant * 1024) / 1024
