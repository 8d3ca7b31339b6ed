"""One cache's queues of due keys, the reasons for which keys are kept, and its read counts."""

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warmer.config import EventSettings
from warmer.errors import RedisUnavailable
from warmer.policy import timing
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.layout import PAGE, Layout
from warmer.store.shards import Shards

DUE, URGENT, WANTED = "due", "urgent", "wanted"
CLAIM = 5.0
"""Seconds after which the keys of a worker that has died fall due again."""

_MOST_WANTED = 10_000


def stage_queue(instant: float) -> str:
    return f"stage:{instant:.17g}"


def staged_for(queue: str) -> float | None:
    return float(queue[6:]) if queue.startswith("stage:") else None


class Queue(NamedTuple):
    first: float
    due: int
    size: int


class KeySource(NamedTuple):
    """A reason to keep keys: `keep`, `hot`, or one occurrence of an event."""

    name: str
    expires_at: float = 0.0
    cuts: tuple[float, ...] = ()


@dataclass
class ShardState:
    now: float
    kept: int
    queues: dict[str, Queue]
    notes: dict[str, str]
    sources: dict[str, KeySource]
    voided_at: float
    reads: int  # keys that were read more than once

    def number(self, note: str) -> float:
        return float(self.notes.get(note, 0))


@dataclass
class Claim:
    """Keys taken from one queue, with the due times that they had. `mark` is their due time now."""

    queue: str
    mark: float
    due: dict[str, float] = field(default_factory=dict)


class Index:
    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._link = shards.link
        self._cache = cache = shards.cache
        self.idle = cache.keep.idle or 5 * cache.ttl
        self._polls: dict[bool, list[Command]] = {}

    def plan_poll(self, repair: bool) -> list[Command]:
        if repair not in self._polls:
            shards = self._shards
            self._polls[repair] = [
                shards.call("poll", shard, repair=repair) for shard in shards.layout.shards
            ]
        return self._polls[repair]

    def polled(self, replies: Sequence[Any]) -> dict[int, ShardState]:
        """The state of each shard that answered."""
        states = {}
        for shard, reply in enumerate(replies):
            if isinstance(reply, RedisUnavailable):
                continue
            now, kept, queues, notes, sources, tags_voided_at, reads = reply
            words = [word.decode() for word in notes]
            states[shard] = state = ShardState(
                now,
                kept,
                {name.decode(): Queue(*queue) for name, queue in dict(queues).items()},
                dict(zip(words[::2], words[1::2], strict=True)),
                {n.decode(): KeySource(n.decode(), s[0], tuple(s[1])) for n, s in dict(sources).items()},
                tags_voided_at if self._cache.tags else 0.0,
                reads,
            )
            state.voided_at = max(state.voided_at, state.number("voided"))
        return states

    def poll(self, repair: bool = True) -> dict[int, ShardState]:
        return self.polled(self._link.run(self.plan_poll(repair)))

    def note(self, states: Mapping[int, ShardState], fields: Mapping[str, object]) -> None:
        texts = {name: str(value) for name, value in fields.items()}
        self._link.run(
            [
                self._shards.call("note", at, index=s.notes.get("index", ""), fields=texts)
                for at, s in states.items()
            ]
        )

    def keep(
        self,
        texts: Iterable[str],
        began: float,
        routine: bool,
        source: KeySource | None = None,
        round_id: int = 0,
        queues: Sequence[tuple[Any, ...]] = (),
    ) -> set[int]:
        """Keep keys for `source`; with none, only audit them. Returns the shards that did not answer."""
        shards, length = self._shards, timing.cycle(self._cache)
        split = shards.split(texts)
        calls = [
            shards.call(
                "keep",
                shard,
                texts=page,
                slots=[timing.next_slot(text, length, began) if routine else timing.NEVER for text in page],
                tags=shards.tags_of(page),
                routine=routine,
                began=began,
                half_life=self.idle,
                never=timing.NEVER,
                source=source and source.name,
                round=round_id,
                expires=source and source.expires_at,
                cuts=source and source.cuts,
                queues=queues,
            )
            for shard, page in split
        ]
        # One at a time: Redis would run a pipeline of them without serving a read in between.
        return {call.shard for call in calls if isinstance(self._link.run([call])[0], RedisUnavailable)}

    def sweep(self, shard: int, source: str, round_id: int | None, cursor: bytes) -> tuple[bytes, int]:
        """One step of dropping what `round_id` did not name. Returns the next cursor and the keys left."""
        call = self._shards.call("sweep", shard, source=source, round=round_id, cursor=cursor)
        cursor, left = self._link.one(call)
        return cursor, left

    def members(self, shard: int, source: str | None) -> Iterable[list[str]]:
        """Pages of a source's keys, or of all kept keys."""
        prefix, cursor = self._shards.prefixes[shard], b"0"
        scan, key = ("HSCAN", f"{prefix}in:{source}") if source else ("ZSCAN", prefix + DUE)
        while True:
            cursor, flat = self._link.one(scripts.command(shard, scan, key, cursor, "COUNT", PAGE))
            yield [text.decode() for text in flat[::2] if text != b"\0"]
            if cursor == b"0":
                return

    def claim(self, queue: str, limits: Mapping[int, int], horizon: float, now: float) -> Claim:
        """Take up to `limits[shard]` keys that are due by `horizon`."""
        claim = Claim(queue, pinned(now + CLAIM))
        calls = [
            self._shards.call(
                "claim", shard, queue=queue, limit=min(limit - taken, PAGE), horizon=horizon, mark=claim.mark
            )
            for shard, limit in limits.items()
            for taken in range(0, limit, PAGE)
        ]
        for reply in self._link.run(calls):
            if not isinstance(reply, RedisUnavailable):
                claim.due.update(zip(map(bytes.decode, reply[0]), map(float, reply[1]), strict=True))
        return claim

    def settle(self, claim: Claim, times: Mapping[str, float | None]) -> None:
        """Give claimed keys their next due times; None takes a key out of the queue."""
        self._link.run(
            [
                self._shards.call(
                    "settle",
                    shard,
                    queue=claim.queue,
                    mark=claim.mark,
                    texts=page,
                    times=["" if (at := times[text]) is None else repr(at) for text in page],
                )
                for shard, page in self._shards.split(times)
            ]
        )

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

    def count(self, reads: Mapping[str, int], most: int, rewarm: bool = False) -> None:
        """Add read counts, of which the `most` hottest will be asked for."""
        size = self._per_shard(2 * most)
        for shard, page in self._shards.split(reads):
            counts = [reads[text] for text in page]
            self._link.run(
                [
                    self._shards.call(
                        "count",
                        shard,
                        texts=page,
                        counts=counts,
                        half_life=self.idle,
                        size=size,
                        rewarm=rewarm,
                    )
                ]
            )

    def hottest(self, most: int, idle: float | None = None) -> list[str]:
        scored: list[tuple[float, bytes]] = []
        for shard in self._shards.layout.shards:
            start, enough, more = 0, len(scored) + self._per_shard(most), most > 0
            while more and len(scored) < enough:
                call = self._shards.call("hottest", shard, start=start, size=PAGE, idle=idle or self.idle)
                reply = self._link.run([call])[0]
                if isinstance(reply, RedisUnavailable):
                    break
                more, start = reply[0], start + PAGE
                scored += zip(reply[2], reply[1], strict=True)
        return [text.decode() for _, text in heapq.nlargest(most, scored)]

    def _per_shard(self, total: int) -> int:
        shards = len(self._shards.layout.shards)
        return total if shards == 1 else math.ceil(1.5 * total / shards) + 20


def pinned(instant: float) -> float:
    """A due time that is never taken early, as for a claim or a back-off. Scripts ask `is_pinned`."""
    return math.ceil(instant * 1024) / 1024


def trigger(link: Link, layout: Layout, event: EventSettings, at: float) -> bool:
    """Ask for an occurrence of an event whose lead begins at `at`. Whether every shard took the request."""
    calls = [
        scripts.command(shard, "HSET", f"{prefix}{cache}:meta", f"trigger:{event.name}", repr(at))
        for cache in event.warm
        for shard, prefix in enumerate(layout.prefixes)
    ]
    return not any(isinstance(reply, RedisUnavailable) for reply in link.run(calls))
