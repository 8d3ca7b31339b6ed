"""Prometheus metrics. Labels are names from the schedule and fixed words: never a key, a host or an error."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from warmer.monitor.event_rows import without_rows
from warmer.monitor.snapshot import (
    SOURCES,
    CacheStatus,
    EventStatus,
    FeedStatus,
    OriginStatus,
    Phase,
    Snapshot,
)
from warmer.policy.breaker import State
from warmer.reader import AsyncReader, Reader
from warmer.store.ledger import BUCKETS, LOAD_TIMES

Row = tuple[tuple[str, ...], float | None]


def _family(name: str, text: str, labels: Iterable[str], rows: Iterable[Row], namespace: str) -> Metric:
    """A counter if the name says so. Rows without a value are left out."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    # Kubernetes scrapers set a `namespace` label of their own.
    family = kind(f"warmer_{name}", text, labels=["fleet", *labels])
    for values, value in rows:
        if value is not None:
            family.add_metric([namespace, *values], float(value))
    return family


class ReaderCollector(Collector):
    """One process's reads: `prometheus_client.REGISTRY.register(ReaderCollector(reader))`.

    It asks nothing of Redis, so it goes on counting through an outage.
    """

    def __init__(self, reader: Reader | AsyncReader) -> None:
        self._reader = reader

    def collect(self) -> Iterator[Metric]:
        stats, namespace = self._reader.stats(), self._reader.schedule.namespace
        rows = [((cache, source), stats[cache][source]) for cache in stats for source in SOURCES]
        yield _family("reader_reads_total", "This process's reads.", ("cache", "source"), rows, namespace)
        for name, count, text in (
            ("reader_stale_reads_total", "stale", "This process's reads that gave a stale value."),
            ("reader_unreadable_total", "unreadable", "Entries that this process could not read."),
        ):
            yield _family(name, text, ("cache",), [((c,), stats[c][count]) for c in stats], namespace)


_CACHE: dict[str, tuple[str, Callable[[CacheStatus], float | None]]] = {
    "kept_keys": ("Keys that the workers keep warm.", lambda c: c.kept),
    "fresh_keys": ("Kept keys with a fresh value; estimated in large caches.", lambda c: c.fresh),
    "failing_keys": ("Kept keys whose last two loads failed; estimated likewise.", lambda c: c.failing),
    "overdue_keys": ("Keys whose reload is overdue.", lambda c: c.overdue),
    "overdue_seconds": ("How long the oldest overdue key has been due.", lambda c: c.overdue_for),
    "paused": ("Whether the cache or its origin is paused.", lambda c: bool(c.paused_until)),
    "stale_reads_total": ("The fleet's reads that gave a stale value.", lambda c: c.stale_reads),
    "call_seconds_total": ("Time spent in origin calls that succeeded.", lambda c: c.call_seconds),
}
_ORIGIN: dict[str, tuple[str, Callable[[OriginStatus], float | None]]] = {
    "calls_per_second": ("The fleet's calls, over the last 10 to 20 seconds.", lambda o: o.calls_per_second),
    "rate_limit": ("Calls a second that the budget allows.", lambda o: o.rate),
    "calls_in_flight": ("Calls under way.", lambda o: o.in_flight),
    "concurrency_limit": ("Calls at once that the budget allows.", lambda o: o.concurrency),
    "throttled": ("Whether the origin has asked to be left alone.", lambda o: bool(o.throttled_until)),
    "paused": ("Whether the origin is paused.", lambda o: bool(o.paused_until)),
    "last_error_timestamp_seconds": ("When a call last failed.", lambda o: o.error_at),
}
_FEED: dict[str, tuple[str, Callable[[FeedStatus], float | None]]] = {
    "lag_seconds": ("How long ago the feed was last known to be current.", lambda f: f.lag),
    "rows_total": ("Changed rows that workers have read.", lambda f: f.rows),
    "gaps_total": (
        "Times that changes may have been lost, so that caches were marked.",
        lambda f: f.gaps_total,
    ),
}
_EVENT: dict[str, tuple[str, Callable[[EventStatus], float | None]]] = {
    "start_timestamp_seconds": ("The start of the occurrence under way, or the next.", lambda e: e.starts_at),
    "keys": ("Keys of the occurrence under way.", lambda e: e.keys),
    "ready_keys": ("Those of them that are reloaded, and staged for a cutover.", lambda e: e.ready),
}


class SnapshotCollector(Collector):
    """The whole fleet, as one snapshot saw it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        for name, text, labels, rows in self._families():
            yield _family(name, text, labels, rows, self._snapshot.namespace)
        yield self._load_times()

    def _load_times(self) -> Metric:
        text, bounds = "Durations of the origin calls that succeeded.", [*map(str, LOAD_TIMES), "+Inf"]
        family = HistogramMetricFamily("warmer_cache_load_seconds", text, labels=["fleet", "cache"])
        for cache in self._snapshot.caches:
            counts = itertools.accumulate(cache.call_buckets.get(bucket, 0) for bucket in BUCKETS)
            buckets = list(zip(bounds, counts, strict=True))
            family.add_metric([self._snapshot.namespace, cache.name], buckets, cache.call_seconds)
        return family

    def _families(self) -> Iterator[tuple[str, str, tuple[str, ...], Iterable[Row]]]:
        snapshot = self._snapshot
        caches, origins, events = snapshot.caches, snapshot.origins, list(without_rows(snapshot.events))
        yield "redis_up", "Whether Redis answers.", (), [((), snapshot.reachable)]
        problems = dict.fromkeys((problem.kind.value, problem.subject) for problem in snapshot.problems)
        yield "problem", "A problem that `warmer status` names.", ("kind", "name"), [(p, 1) for p in problems]
        yield "processes", "Live processes.", ("role",), [((r,), len(p)) for r, p in snapshot.alive.items()]
        for name, (text, of_cache) in _CACHE.items():
            yield f"cache_{name}", text, ("cache",), [((c.name,), of_cache(c)) for c in caches]
        for name, (text, of_origin) in _ORIGIN.items():
            yield f"origin_{name}", text, ("origin",), [((o.name,), of_origin(o)) for o in origins]
        for name, (text, of_feed) in _FEED.items():
            yield f"feed_{name}", text, ("origin",), [((f.origin,), of_feed(f)) for f in snapshot.feeds]
        followed = {name for feed in snapshot.feeds for name in feed.caches}
        missed = [((c.name,), c.missed_changes) for c in caches if c.name in followed]
        yield "cache_missed_changes_total", "Changes that its feed did not announce.", ("cache",), missed
        for name, (text, of_event) in _EVENT.items():
            yield f"event_{name}", text, ("event",), [((e.name,), of_event(e)) for e in events]

        reads = [((c.name, source), count) for c in caches for source, count in c.reads.items()]
        yield "cache_reads_total", "The fleet's reads.", ("cache", "source"), reads
        loads = [((c.name, result), count) for c in caches for result, count in c.loads.items()]
        yield "cache_loads_total", "Keys asked of the origin.", ("cache", "result"), loads
        calls = [
            ((c.name, c.origin, result), count)
            for c in caches
            for result, count in (("ok", c.calls), ("failed", c.failed_calls))
        ]
        yield "cache_calls_total", "Calls to the origin.", ("cache", "origin", "result"), calls
        breakers = [((o.name, state), o.breaker == state) for o in origins for state in get_args(State)]
        yield "origin_breaker", "1 for the breaker's state.", ("origin", "state"), breakers
        breakers = [((c.name, state), c.breaker == state) for c in caches for state in get_args(State)]
        yield "cache_breaker", "1 for the breaker's state.", ("cache", "state"), breakers
        private = [
            ((name,), count) for name, count in ({c.name: 0 for c in caches} | snapshot.private_loads).items()
        ]
        yield "cache_private_loads_total", "Loads that went to their callers alone.", ("cache",), private
        phases = [((e.name, phase), e.phase == phase) for e in events for phase in get_args(Phase)]
        yield "event_phase", "1 for the event's phase.", ("event", "phase"), phases
