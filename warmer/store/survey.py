"""Looks at a cache's keys for those who only watch. Nothing here writes, or reads a value."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from warmer.store.commits import SHARE_FAILURE
from warmer.store.connection import scripts
from warmer.store.entry import STAGED
from warmer.store.index import CLAIM, DUE, URGENT, WANTED, Index
from warmer.store.layout import pages
from warmer.store.shards import Shards

SAMPLE = 1000
"""Sets up to this size are looked at whole. Of larger ones, this many keys are drawn at random."""

_PAGE = 125


class Slot(NamedTuple):
    flags: int
    loaded_at: float
    as_of: float
    expires_at: float
    size: int


class Failure(NamedTuple):
    at: float
    attempts: int
    error: str


class KeyState(NamedTuple):
    slots: list[Slot]
    due_at: float | None
    urgent: bool  # an event's reload is still to come
    leased: bool
    failure: Failure | None  # of the latest load
    sources: list[str]
    superseded: bool  # it has a value from before a `clear` or a tag's invalidation with `within`

    def slot_at(self, instant: float) -> Slot | None:
        """The value in force at `instant`."""
        visible = [slot for slot in self.slots if not (slot.flags & STAGED and slot.as_of > instant)]
        return max(visible, key=lambda slot: slot.as_of, default=None)

    def fresh(self, now: float) -> bool:
        slot = self.slot_at(now)
        return slot is not None and now < slot.expires_at


class Backlog(NamedTuple):
    overdue: dict[str, int]  # by queue
    taken: bool  # a worker has keys of this cache in hand


class Survey:
    """Every method raises RedisUnavailable."""

    def __init__(self, shards: Shards, index: Index) -> None:
        self._index = index
        self._shards = shards
        self._link = shards.link

    def backlog(self, before: float) -> Backlog:
        queues = (DUE, URGENT, WANTED)
        replies = self._link.require(
            [
                self._index.call("backlog", shard, queues=queues, before=before, claim=CLAIM)
                for shard in self._shards.layout.shards
            ]
        )
        overdue = {queue: sum(counts[place] for counts, _ in replies) for place, queue in enumerate(queues)}
        return Backlog(overdue, any(taken for _, taken in replies))

    def sample(self, source: str | None, sizes: Mapping[int, int]) -> list[str]:
        """Keys of a source, or kept keys, drawn from each shard in proportion to its size."""
        share = min(1.0, SAMPLE / max(1, sum(sizes.values())))
        # One more, for the marker that each collection holds.
        calls = [
            self._index.call("members", at, source=source, count=math.ceil(size * share) + 1)
            for at, size in sizes.items()
            if size
        ]
        return [text.decode() for _, texts, _ in self._link.require(calls) for text in texts]

    def sizes(self, source: str) -> dict[int, int]:
        """How many keys a source has in each shard."""
        calls = [self._index.call("members", at, source=source, count=1) for at in self._shards.layout.shards]
        return {shard: size for shard, (_, _, size) in enumerate(self._link.require(calls))}

    def inspect(self, texts: Iterable[str], reasons: bool = False) -> list[KeyState]:
        shards = self._shards
        calls = [
            self._index.call("inspect", shard, texts=page, tags=shards.tags_of(page), reasons=reasons)
            for shard, group in shards.split(texts)
            for page in pages(group, _PAGE)
        ]
        # One at a time, so that Redis serves reads in between.
        return [_key_state(*row) for call in calls for row in self._link.one(call)]


def _key_state(
    slots: Any, due_at: Any, urgent: Any, leased: Any, record: Any, sources: Any, superseded: Any
) -> KeyState:
    failure = None
    if record:
        shared_until, attempts, error = scripts.decode(record)
        failure = Failure(shared_until - SHARE_FAILURE, attempts, error.decode())
    return KeyState(
        [Slot(*slot) for slot in slots],
        None if due_at is False else due_at,
        bool(urgent),
        bool(leased),
        failure,
        sorted(name.decode() for name in sources),
        bool(superseded),
    )
