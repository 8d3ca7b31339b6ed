"""A snapshot as the terminal shows it."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from warmer.cli.common import printable
from warmer.monitor import words
from warmer.monitor.incidents import incidents
from warmer.monitor.snapshot import Snapshot

_STYLES = {"good": "green", "busy": "cyan", "quiet": "dim", "warn": "yellow", "bad": "bold red"}
_NUMBERS = {
    "Kept",
    "Fresh",
    "Overdue",
    "Reads in 5m",
    "Stale",
    "Failed",
    "Hits",
    "Load",
    "Budget",
    "At once",
    "Lag",
    "Rows",
    "Gaps",
    "Missed",
}
_MOST_NAMED = 8


def render(snapshot: Snapshot) -> Group:
    """Problems come first, so that a short terminal cuts off only detail."""
    parts: list[RenderableType] = [_line(each.line(snapshot.at), "bold red") for each in incidents(snapshot)]
    if not parts:
        verdict = words.verdict(snapshot)
        parts.append(_line(f"{verdict.text}.", f"bold {_STYLES[verdict.tone]}"))
    if snapshot.reachable:
        for section in _sections(snapshot):
            parts += ["", section]
    return Group(*parts)


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _sections(snapshot: Snapshot) -> Iterator[RenderableType]:
    now = snapshot.at
    if snapshot.caches:
        yield _table(
            ("Cache", "State", "Kept", "Fresh", "Overdue", "Reads in 5m", "Hits", "Stale", "Failed"),
            (
                (
                    cache.name,
                    words.cache_label(cache, snapshot),
                    f"{cache.kept:,}",
                    words.about(cache.fresh, cache.estimated),
                    f"{cache.overdue:,}",
                    f"{cache.recent.reads:,}",
                    words.share(cache.recent.hits, cache.recent.reads),
                    words.share(cache.recent.stale, cache.recent.reads),
                    words.share(cache.recent.failed, cache.recent.reads),
                )
                for cache in snapshot.caches
            ),
        )
    if snapshot.private_loads:
        counts = ", ".join(f"{name} {count:,}" for name, count in snapshot.private_loads.items())
        yield _line(
            f"Private loads, which their callers' transactions kept from being stored: {counts}", "dim"
        )
    if snapshot.origins:
        yield _table(
            ("Origin", "State", "Load", "Budget", "At once", "Breaker"),
            (
                (
                    origin.name,
                    words.origin_label(origin, snapshot),
                    words.rate(origin.calls_per_second),
                    words.rate(origin.rate),
                    f"{origin.in_flight} of {origin.concurrency}",
                    origin.breaker,
                )
                for origin in snapshot.origins
            ),
        )
    if errors := [
        _line(f"Last error of {origin.name}, {words.relative(origin.error_at, now)}: {origin.error}", "dim")
        for origin in snapshot.origins
        if origin.error_at
    ]:
        yield Group(*errors)
    if snapshot.feeds:
        yield from _feeds(snapshot)
    if snapshot.events:
        yield _table(
            ("Event", "State", "When", "Keys"),
            (
                (
                    event.name,
                    words.event_label(event),
                    words.countdown(event, now),
                    words.readiness(event, now),
                )
                for event in snapshot.events
            ),
        )
    yield _table(
        ("Role", "Alive", "Processes"),
        (
            (role, str(len(names)), ", ".join(names[:_MOST_NAMED]) + (", ..." if names[_MOST_NAMED:] else ""))
            for role, names in sorted(snapshot.alive.items())
        ),
    )


def _feeds(snapshot: Snapshot) -> Iterator[RenderableType]:
    yield _table(
        ("Feed", "State", "Lag", "Rows", "Gaps", "Missed", "Read by"),
        (
            (
                feed.origin,
                words.feed_label(feed, snapshot),
                words.lag(feed),
                f"{feed.rows:,}",
                f"{feed.gaps_total:,}",
                f"{sum(snapshot.missed_changes(feed).values()):,}",
                feed.reader or "nobody",
            )
            for feed in snapshot.feeds
        ),
    )
    notes = []
    for feed in snapshot.feeds:
        notes += [
            _line(
                f"Gap in the feed of {feed.origin}, {words.ago(gap.at, snapshot.at)}: {gap.reason}",
                "dim",
            )
            for gap in feed.gaps
        ]
        if missed := words.missed_changes(feed, snapshot):
            notes.append(_line(missed, "yellow"))
    if notes:
        yield Group(*notes)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str | words.Label]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in _NUMBERS else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_line(c) if isinstance(c, str) else _line(c.text, _STYLES[c.tone]) for c in row))
    return table
