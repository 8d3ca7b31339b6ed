"""What a cache's reads and loads came to, for `warmer top`, `warmer report` and the Caches page.

A process collects it in memory and sends it now and then. What Redis does not take is dropped: after a
timeout nobody can tell whether it was counted.
"""

import bisect
import random
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from warmer.store import sample, tops
from warmer.store.clock import Clock
from warmer.store.entry import Entry
from warmer.store.sample import Sample, Use
from warmer.store.shards import Shards
from warmer.store.tops import ADDS_UP, Top

LOAD_TIMES = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
"""The upper bounds of the buckets in which calls are counted. One more bucket has the longer ones."""

BUCKETS = (*(f"le{bound:g}" for bound in LOAD_TIMES), "leinf")
READ_SOURCES = ("local", "redis", "origin", "default", "unavailable")
_HOUR = 3600.0


def bucket_of(seconds: float) -> str:
    return BUCKETS[bisect.bisect_left(LOAD_TIMES, seconds)]


class Ledger:
    """One cache's, in one process."""

    def __init__(self, shards: Shards, clock: Clock) -> None:
        self._shards = shards
        self._clock = clock
        self._lock = threading.Lock()
        self._hour = defaultdict[str, float](float)
        self._day = defaultdict[str, float](float)
        self._tops = {measure: Top(measure) for measure in ADDS_UP}
        self._sample = Sample(shards)
        # Often within a ttl, so that the reads of different processes arrive nearly in order.
        self._every = min(shards.cache.ttl / 20, 10.0)
        self._send_at = time.monotonic() + self._every * random.random()
        self._unsent = False

    def read(self, tally: Mapping[str, int], uses: Mapping[Use, int], over: float) -> None:
        """The reads of the last `over` seconds, by tier and by use."""
        reads, now = sum(tally[source] for source in READ_SOURCES), self._clock.now()
        with self._lock:
            self._add(self._hour, reads=reads, stale=tally["stale"])
            self._add(self._day, reads=reads, waits=tally["origin"])
            self._tops["reads"].add([(use[0], count) for use, count in uses.items()])
            self._sample.add(uses.items(), now - over, now)

    def called(self, entries: Mapping[str, Entry], took: float, bucket: str, asked_for: bool) -> None:
        """A call of the origin has succeeded. The keys of a batch share its time.

        Values that a read has asked for are no reloads.
        """
        with self._lock:
            hour, day, self._unsent = self._hour, self._day, True
            hour["calls"] += 1
            hour["seconds"] += took
            hour[bucket] += 1
            hour["slowest"] = max(hour["slowest"], took)
            day["loads"] += len(entries)
            day["seconds"] += took
            self._took(entries, took)
            if asked_for:
                day["asked_for"] += len(entries)
                kind, now = sample.ASKED_FOR, self._clock.now()
                uses = [((text, e.as_of, kind | e.flags & sample.ABSENT), 1) for text, e in entries.items()]
                self._sample.add(uses, now, now)

    def reloaded(self, keys: int, unchanged: int) -> None:
        """One call has stored values that no read was waiting for."""
        with self._lock:
            self._add(self._day, reloads=keys, unchanged=unchanged, reload_calls=1)

    def sized(self, texts: Iterable[str], sizes: list[int]) -> None:
        top = self._tops["bytes"]
        if max(sizes, default=0) > top.floor:
            with self._lock:
                self._unsent = True
                top.add(zip(texts, sizes, strict=True))

    def failed(self, texts: Collection[str], took: float) -> None:
        with self._lock:
            self._add(self._hour, failures=len(texts))
            self._tops["failures"].add([(text, 1) for text in texts])
            self._took(texts, took)

    def send(self, only_if_due: bool = False) -> None:
        """Raises RedisUnavailable."""
        if not self._unsent or (only_if_due and time.monotonic() < self._send_at):
            return
        shards = self._shards
        with self._lock:
            self._send_at, self._unsent = time.monotonic() + self._every, False
            hour, day, self._hour, self._day = self._hour, self._day, defaultdict(float), defaultdict(float)
            leaders = {measure: top.take() for measure, top in self._tops.items()}
            uses, share = self._sample.take()
        # A value's size and load time are news only once in a ttl.
        longer = max(_HOUR, shards.cache.ttl)
        listed = [
            (measure, ADDS_UP[measure], _HOUR if ADDS_UP[measure] else longer, [*top], [*top.values()])
            for measure, top in leaders.items()
            if top
        ]
        home = shards.layout.shard(shards.cache.name)
        terms = {"tops": listed, "measures": [top[0] for top in listed], "size": tops.SIZE}
        shards.link.one(shards.call("ledger", home, hour=hour, day=day, **terms))
        self._sample.send(uses, share)

    def _add(self, counts: dict[str, float], **amounts: float) -> None:
        self._unsent = True
        for name, amount in amounts.items():
            if amount:
                counts[name] += amount

    def _took(self, texts: Collection[str], took: float) -> None:
        top = self._tops["time"]
        if texts and (each := took / len(texts)) > top.floor:
            top.add([(text, each) for text in texts])
