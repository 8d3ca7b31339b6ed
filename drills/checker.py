"""Finds breaches of two promises in a recorded history: invalidations hold, and old values are marked.

Every value is unique, and says when the origin gave it or which `set` wrote it. A write *outdates* each
value that was complete before the write began. Where the two overlap either order is right, so a breach
that is reported is certain. An outdated value must not be

- given to a read that the writer's process began after the write returned, whatever it returned;
- in Redis after the write returned True;
- given to another process 2 s after that, or 2 s after that process could reach Redis again.

A write that returned False is only queued. It counts as taken 2 s after its process could reach Redis
again. After a soft invalidation an outdated value may still be seen, marked stale. So it may during
a stall of Redis, which is also not counted in the 2 s.
"""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

WITHIN = 2.0
DEFAULT, JUNK = "default", "junk"
LOST = "a good value left Redis though nobody invalidated it"


class Write(NamedTuple):
    process: int
    kind: str  # set, hard, soft, tag or clear
    cache: str
    keys: tuple[int, ...]
    began: float
    ended: float
    taken: bool
    value: str | None = None


class Sight(NamedTuple):
    """A read, or with the source "store", a look straight into Redis."""

    process: int
    cache: str
    key: int
    began: float
    ended: float
    source: str
    value: str | None  # its unique name, DEFAULT or JUNK; None for nothing
    made: float | None = None  # when the origin gave it; None if it was `set`
    stale: bool = False


class Partition(NamedTuple):
    """A time in which a process could not reach Redis at all. Being `frozen` excuses none of its reads."""

    process: int
    began: float
    ended: float
    frozen: bool = False


class Stall(NamedTuple):
    """A moment in which nobody could reach Redis, and those who noticed had not yet tried it again."""

    began: float
    ended: float


class Breach(NamedTuple):
    promise: str  # "fenced" or "honest"
    rule: str
    sight: Sight
    write: Write | None = None


def check(sights, writes, partitions, ttls, stalls=()):
    """At most one breach of each promise for each sight."""
    history = _History(sights, writes, partitions, ttls, stalls)
    return [breach for sight in sights for breach in (history.fenced(sight), history.honest(sight)) if breach]


class _History:
    def __init__(self, sights, writes, partitions, ttls, stalls):
        self._ttls, self._stalls = ttls, stalls
        self._partitions = sorted(partitions, key=lambda partition: partition.began)
        self._sets = {write.value: write.ended for write in writes if write.value}
        self._writes = defaultdict(list)
        for write in sorted(writes, key=lambda write: write.began):
            for key in write.keys:
                self._writes[write.cache, key].append(write)
        self._first_stored = {}
        for sight in sorted(sights, key=lambda sight: sight.ended):
            if sight.source == "store" and self._complete_at(sight) is not None:
                self._first_stored.setdefault((sight.cache, sight.key), sight.ended)

    def fenced(self, sight):
        if (complete := self._complete_at(sight)) is None:
            return None
        writes = self._writes.get((sight.cache, sight.key), [])
        for place in range(bisect_right(writes, complete, key=lambda write: write.began), len(writes)):
            write = writes[place]
            if write.began >= sight.began:
                break
            if not (write.kind == "soft" and sight.stale) and (rule := self._forbids(write, sight)):
                return Breach("fenced", rule, sight, write)
        return None

    def honest(self, sight):
        rule = self._dishonesty(sight)
        return rule and Breach("honest", rule, sight)

    def _complete_at(self, sight):
        return self._sets.get(sight.value) if sight.made is None else sight.made

    def _forbids(self, write, sight):
        taken_at = write.ended if write.taken else self._settled(write.process, write.ended)
        if sight.source == "store":
            return sight.began > taken_at and "an outdated value is in Redis"
        if sight.process == write.process:
            return sight.began > write.ended and "the writer read an outdated value"
        cut_off = any(
            each.process == sight.process and each.began < sight.ended and sight.began < each.ended + WITHIN
            for each in self._partitions
            if not each.frozen
        )
        stalled = sum(
            s.ended - s.began for s in self._stalls if s.began < sight.ended and sight.began < s.ended
        )
        late = sight.began > taken_at + WITHIN + stalled and not cut_off and not (stalled and sight.stale)
        return late and "another process read an outdated value after 2 s"

    def _settled(self, process, instant):
        """When the process has next been able to reach Redis for 2 s on end."""
        for each in self._partitions:
            if each.process == process and each.began < instant + WITHIN:
                instant = max(instant, each.ended)
        return instant + WITHIN

    def _dishonesty(self, sight):
        if (sight.value == DEFAULT) != (sight.source == "default"):
            return "a default is stored, or wrongly marked"
        if sight.source in ("default", "failed"):
            return None
        if sight.value is None and sight.source == "store":
            place = sight.cache, sight.key
            lost = place not in self._writes and sight.began > self._first_stored.get(place, sight.began)
            return lost and LOST
        if (complete := self._complete_at(sight)) is None:
            return "a value came from no good load and no `set`"
        expired = sight.source != "store" and sight.began > complete + self._ttls[sight.cache]
        return expired and not sight.stale and "a value past its ttl is not marked stale"
