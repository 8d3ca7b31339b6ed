"""Whether warming a cache pays: what it saved its readers over the last day, and what it cost."""

import time
import weakref
from collections import defaultdict
from dataclasses import dataclass

from warmer.errors import RedisUnavailable
from warmer.loading.runtime import Runtime
from warmer.monitor.words import plural
from warmer.store import memory
from warmer.store.ledger_reads import Counts, LedgerReads

_DAY = 86400.0
_SCAN_LASTS = 60.0
_WORTH = 10
"""The most origin calls that a saved wait is taken to be worth."""

_scans: weakref.WeakKeyDictionary[Runtime, tuple[float, memory.Scan | None]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Report:
    """A reload is a stored load of one key that no read had asked for."""

    cache: str
    since: float | None  # None if nothing has been counted
    reads: int
    waits: int  # reads that waited for the origin
    waits_saved: int  # against cache-aside with the same ttl; below zero if that would have had fewer
    reloads: int
    reload_calls: int  # the origin calls that made them
    unread_reloads: int
    unchanged_reloads: int
    memory_bytes: int | None  # None if Redis does not tell
    sampled_share: float  # the least share of the keys that the estimates rest on
    pays: bool | None  # None if there is nothing to judge yet
    verdict: str
    estimated: tuple[str, ...] = ("waits_saved", "unread_reloads", "memory_bytes")


def report(runtime: Runtime, cache: str) -> Report:
    """The reports of one runtime share a look at Redis's memory for a minute."""
    now = runtime.clock.now()
    stored = LedgerReads(runtime.store.link, runtime.store.layout, cache).hours()
    hours = sorted((each for each in stored if each["start"] > now - _DAY), key=lambda each: each["start"])
    day = defaultdict[str, float](float)
    for hour in hours:
        for name, amount in hour.items():
            day[name] += amount
    since = min((hour["since"] for hour in hours), default=None)
    ttl = hours[-1]["ttl"] if hours else 0.0
    reads, reloads, calls = int(day["reads"]), int(day["reloads"]), int(day["reload_calls"])
    saved = round(_waits_saved(day, ttl)) if reads else 0
    early = since is not None and now - since < min(2 * ttl, _DAY - 3600)
    pays, verdict = _verdict(reads, int(day["waits"]), saved, calls, early)
    return Report(
        cache,
        since,
        reads,
        int(day["waits"]),
        saved,
        reloads,
        calls,
        unread_reloads=round(min(max(reloads - day["reloads_read"], 0), reloads)),
        unchanged_reloads=int(day["unchanged"]),
        memory_bytes=_memory(runtime, cache),
        sampled_share=1 / max([1.0, *(hour.get("weight", 1.0) for hour in hours)]),
        pays=pays,
        verdict=verdict,
    )


def _waits_saved(day: Counts, ttl: float) -> float:
    """The reads that begin loads, and then those that arrive during a load and have to wait too.

    The latter are mostly of the few hottest keys, so they come from the totals and not from the sample.
    Both sides' loads come from the same sample, whose errors then cancel where warming changes nothing.
    """
    load_time = day["seconds"] / day["loads"] if day["loads"] else 0.0
    theirs = max(0.0, day["reads"] - day["aside_misses"]) * load_time / (ttl + load_time)
    ours = max(0.0, day["waits"] - max(day["asked_for"], day["waited_for"]))
    return min(day["aside_misses"] - day["waited_for"] + theirs - ours, day["reads"] - day["waits"])


def _verdict(reads: int, waits: int, saved: int, calls: int, early: bool) -> tuple[bool | None, str]:
    cost = plural(calls, "origin call")
    if not calls:
        return None, "Nothing was loaded ahead of a read." if reads else "Nothing was read or reloaded."
    if saved > 0 and saved * _WORTH >= calls:
        share = f"{saved / (saved + waits):.0%}"
        return True, f"Warming pays: {cost} saved about {plural(saved, 'wait')}, {share} of cache-aside's."
    if early:
        return None, "It is too early to say whether warming pays."
    if not reads:
        return False, f"Warming does not pay: it made {cost}, and nobody read the cache."
    gain = f"only about {plural(saved, 'wait')}" if saved > 0 else "no waits"
    return False, f"Warming does not pay: {cost} saved {gain}."


def _memory(runtime: Runtime, cache: str) -> int | None:
    link, layout = runtime.store.link, runtime.store.layout
    again_at, scan = _scans.get(runtime, (0.0, None))
    try:
        if time.monotonic() >= again_at:
            _scans[runtime] = time.monotonic() + _SCAN_LASTS, None
            scan = memory.scan(link, layout)
            _scans[runtime] = time.monotonic() + _SCAN_LASTS, scan
        return memory.memory(link, layout, cache, scan) if scan else None
    except RedisUnavailable:
        return None
