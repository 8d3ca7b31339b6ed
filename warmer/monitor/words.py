"""Wording that the terminal and the page share."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Literal, NamedTuple

from warmer.config import FOREVER, format_duration
from warmer.monitor.snapshot import CacheStatus, EventStatus, FeedStatus, OriginStatus, ProblemKind, Snapshot
from warmer.policy.following import BEHIND

Tone = Literal["good", "busy", "quiet", "warn", "bad"]

_PHASE_TONES: dict[str, Tone] = {
    "warming": "busy",
    "ready": "good",
    "no keys": "warn",
    "running": "good",
    "not ready": "bad",
    "missed": "bad",
}


class Label(NamedTuple):
    text: str
    tone: Tone


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def span(seconds: float) -> str:
    return format_duration(max(1, round(seconds)))


def latency(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{seconds * 1000:.{1 if seconds < 0.1 else 0}f} ms"


def size(count: float) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "KB")):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} B"


def relative(instant: float, now: float) -> str:
    return f"in {span(instant - now)}" if instant > now else f"{span(now - instant)} ago"


def ago(instant: float, now: float) -> str:
    """For what has happened, even if another process's clock puts it a moment ahead."""
    return relative(min(instant, now), now)


def moment(instant: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(instant, zone).strftime("%Y-%m-%d %H:%M:%S %Z")


def about(count: int, estimated: bool) -> str:
    return f"{'~' if estimated else ''}{count:,}"


def percent(share: float | None) -> str:
    """Only a share that is whole reads as 100%, and only none as 0.0%."""
    if share is None:
        return "-"
    if 0 < share < 0.0005:
        return "<0.1%"
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def share(part: float, whole: float) -> str:
    return percent(part / whole if whole else None)


def rate(per_second: float) -> str:
    if 0 < per_second < 0.1:
        return f"{per_second * 60:.2g}/min"
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second:.2g}/s"


def pause(until: float, now: float, word: str = "paused") -> str:
    return word if until - now > FOREVER / 2 else f"{word} for {span(until - now)}"


def fleet(snapshot: Snapshot) -> str:
    return ", ".join(plural(len(snapshot.alive[role]), role) for role in ("beat", "worker", "reader"))


def verdict(snapshot: Snapshot) -> Label:
    """Of a snapshot without problems."""
    names = [cache.name for cache in snapshot.caches if cache.warming]
    if names:
        return Label(f"Warming {some(names)}", "busy")
    paused = [cache.name for cache in snapshot.caches if cache.paused_until and cache.fresh < cache.kept]
    return (
        Label(f"Paused, and not all fresh: {some(paused)}", "warn")
        if paused
        else Label("No problems", "good")
    )


def cache_label(cache: CacheStatus, snapshot: Snapshot) -> Label:
    kinds = snapshot.kinds(cache.name)
    if cache.paused_until:
        return Label(pause(cache.paused_until, snapshot.at), "warn")
    if ProblemKind.ORIGIN_FAILING in snapshot.kinds(cache.origin):
        return Label("origin failing", "bad")
    if ProblemKind.CACHE_FAILING in kinds:
        return Label("failing", "bad")
    if any(cache.name in feed.behind and (feed.lag or 0.0) > BEHIND for feed in snapshot.feeds):
        return Label("not followed", "bad")
    if cache.unresolved:
        return Label("keys unresolved", "bad")
    if kinds & {ProblemKind.OVERDUE, ProblemKind.BACKLOG}:
        return Label("overdue", "bad")
    if ProblemKind.READS_FAILING in kinds:
        return Label("reads failing", "bad")
    if cache.failing:
        text = f"{about(cache.failing, cache.estimated)} failing"
        return Label(text, "bad" if kinds & {ProblemKind.KEYS_FAILING, ProblemKind.COLD} else "warn")
    if ProblemKind.COLD in kinds:
        return Label("cold", "bad")
    if cache.warming:
        return Label("warming", "busy")
    return Label("warm", "good") if cache.kept else Label("no kept keys", "quiet")


def origin_label(origin: OriginStatus, snapshot: Snapshot) -> Label:
    if origin.closed_until:
        return Label(pause(origin.closed_until, snapshot.at, "closed"), "warn")
    if origin.paused_until:
        return Label(pause(origin.paused_until, snapshot.at), "warn")
    if ProblemKind.ORIGIN_FAILING in snapshot.kinds(origin.name):
        return Label("failing", "bad")
    if origin.throttled_until:
        return Label(f"throttled for {span(origin.throttled_until - snapshot.at)}", "warn")
    return Label("ok", "good") if origin.breaker == "closed" else Label("recovering", "warn")


def feed_label(feed: FeedStatus, snapshot: Snapshot) -> Label:
    kinds = snapshot.kinds(feed.origin)
    if feed.resting:
        return Label("resting", "warn")
    if ProblemKind.FEED_BROKEN in kinds:
        return Label("broken", "bad")
    if ProblemKind.FEED_BEHIND in kinds:
        return Label("behind" if feed.reader else "not read", "bad")
    return Label("starting", "busy") if feed.lag is None else Label("following", "good")


def lag(feed: FeedStatus) -> str:
    if feed.lag is None:
        return "-"
    return f"{feed.lag:.1f}s" if feed.lag < 10 else span(feed.lag)


def missed_changes(feed: FeedStatus, snapshot: Snapshot) -> str:
    counts = ", ".join(f"{name} {count:,}" for name, count in snapshot.missed_changes(feed).items())
    return counts and f"Changes that reloads found, and the feed of {feed.origin} had not announced: {counts}"


def event_label(event: EventStatus) -> Label:
    if event.paused and event.phase != "not ready":
        return Label("paused", "warn")
    if event.query_error:
        return Label("query failing", "bad")
    if event.at_risk:
        return Label("at risk", "bad")
    if event.row_faults:
        return Label("rows refused", "bad")
    return Label(event.phase, _PHASE_TONES.get(event.phase, "quiet"))


def countdown(event: EventStatus, now: float) -> str:
    if event.starts_at is None or event.ends_at is None:
        if event.every is None:
            return "when triggered"
        return f"checked {span(now - event.checked_at)} ago" if event.checked_at else "not checked yet"
    if event.starts_at > now:
        return f"starts {relative(event.starts_at, now)}"
    if event.ends_at > now:
        return f"ends {relative(event.ends_at, now)}"
    return f"started {relative(event.starts_at, now)}"


def readiness(event: EventStatus, now: float) -> str:
    empty = f"no keys of {', '.join(event.empty)} were found" if event.empty else ""
    if event.keys:
        ready = f"{about(event.ready, event.estimated)} of {plural(event.keys, 'key')} ready"
        return f"{ready}; {empty}" if empty else ready
    if empty:
        return empty
    if event.rows is not None:
        return f"{plural(event.rows, 'row')} running or to come"
    if event.unopened:
        return "no keys queued yet"
    if event.opens_at is not None and event.opens_at > now:
        return f"warming begins {relative(event.opens_at, now)}"
    return ""
