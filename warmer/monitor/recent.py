"""How a cache's reads and loads have gone of late. Totals since Redis began would hide today's trouble."""

from collections import Counter
from collections.abc import Mapping

from warmer.monitor.snapshot import SOURCES, CacheStatus, Recent
from warmer.store.fleet import Run

_STILL_FAILING = 60.0


def add_recent(status: CacheStatus, reads: Counter[str], runs: Mapping[str, Run], now: float) -> None:
    status.recent = Recent(
        reads=sum(reads[source] for source in SOURCES),
        hits=reads["local"] + reads["redis"],
        stale=reads["stale"],
        failed=reads["default"] + reads["unavailable"],
    )
    if failed := runs.get("failed"):
        status.failing_since = failed.first
        status.recovering = "succeeded" in runs and runs["succeeded"].last > failed.last
    if (unserved := runs.get("unserved")) and unserved.last > now - _STILL_FAILING:
        status.reads_failing_since = unserved.first
