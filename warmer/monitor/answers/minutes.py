"""A cache's last hour, by the minute."""

import itertools
from dataclasses import dataclass

from warmer.loading.runtime import Runtime
from warmer.store.ledger import BUCKETS, LOAD_TIMES
from warmer.store.ledger_reads import Counts, LedgerReads


@dataclass(frozen=True)
class Minute:
    """The times are of the origin calls that succeeded, in seconds, and None if there were none."""

    at: float  # its start
    reads: int
    stale_reads: int
    calls: int
    failures: int  # keys that failed to load
    mean_seconds: float | None
    p95_seconds: float | None  # estimated from buckets


def last_hour(runtime: Runtime, cache: str) -> list[Minute]:
    """Sixty minutes, the oldest first. The last is still under way."""
    stored = LedgerReads(runtime.store.link, runtime.store.layout, cache).minutes()
    by_start, present = {counts["start"]: counts for counts in stored}, runtime.clock.now() // 60 * 60
    return [_minute(at := present - 60 * back, by_start.get(at, {})) for back in range(59, -1, -1)]


def _minute(at: float, counts: Counts) -> Minute:
    reads, stale, calls, failures = (
        int(counts.get(name, 0)) for name in ("reads", "stale", "calls", "failures")
    )
    if not calls:
        return Minute(at, reads, stale, calls, failures, None, None)
    mean = counts.get("seconds", 0.0) / calls
    return Minute(at, reads, stale, calls, failures, mean, _time_at(0.95 * calls, counts))


def _time_at(rank: float, counts: Counts) -> float:
    slowest = counts["slowest"]
    for bucket, (low, high) in zip(BUCKETS, itertools.pairwise((0.0, *LOAD_TIMES, slowest)), strict=True):
        if rank <= (calls := counts.get(bucket, 0)):
            return low + (min(high, slowest) - low) * rank / calls
        rank -= calls
    return slowest
