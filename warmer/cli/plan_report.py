"""A forecast, for people and for programs."""

import math
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Any

from warmer.cli import chart
from warmer.cli.tools import counted
from warmer.config import format_duration
from warmer.monitor.forecast import advice
from warmer.monitor.forecast.advice import format_rate
from warmer.monitor.forecast.facts import Count
from warmer.monitor.forecast.planner import Forecast, OriginLoad, Planner, Run
from warmer.policy import windows
from warmer.policy.event_rows import parent_of

_SHOWN = 3
"""Occurrences of one event in the table, besides its worst."""
_MARGIN = 12


class PlanReport:
    def __init__(self, planner: Planner, forecast: Forecast, timed: list[Run], triggered: list[Run]) -> None:
        self._planner, self._forecast, self._timed, self._triggered = planner, forecast, timed, triggered
        self._schedule, self._facts = planner.schedule, planner.facts
        self._worst = advice.worst_runs(timed + triggered)
        self._warnings = [str(each) for each in advice.warnings(planner, forecast, timed + triggered)]

    def as_json(self) -> dict[str, Any]:
        remedies = {name: advice.remedy(self._planner, run) for name, run in self._worst.items()}

        def event(run: Run) -> dict[str, Any]:
            name = run.event.name
            return {
                "name": name,
                "row_of": parent_of(name) if parent_of(name) != name else None,
                "fits": run.fits,
                "lead": run.event.lead,
                "hold": run.event.hold,
                "on_change": (query := run.event.on_change)
                and {"origin": query.origin.name, "every": query.every},
                "keys": {cache: _count(self._facts.warmed[name, cache]) for cache in run.event.warm},
                "calls": run.calls,
                "warm_up": None if run.warm_up == math.inf else round(run.warm_up, 3),
                "unknown": run.unknown or None,
                "would_fit": vars(remedies[parent_of(name)]) if run.fits is False else None,
            }

        return {
            "from": _iso(self._forecast.since),
            "until": _iso(self._forecast.until),
            "events": [event(run) | {"starts_at": _iso(run.occurrence.starts_at)} for run in self._timed],
            "triggered": [event(run) for run in self._triggered],
            "origins": [_origin_json(load, self._forecast) for load in self._forecast.origins.values()],
            "caches": [
                {
                    "name": name,
                    "kept": _count(self._facts.kept[name]),
                    "load_time": self._facts.load_times.get(name),
                    "value_size": self._facts.sizes.get(name),
                    **dict(zip(("memory", "peak_memory"), self._planner.memory(cache), strict=True)),
                }
                for name, cache in self._schedule.caches.items()
            ],
            "tables": {
                name: {"known": table.events is not None, "notes": table.notes}
                for name, table in self._facts.tables.items()
            },
            "unmeasured": self._facts.unmeasured or None,
            "warnings": self._warnings,
        }

    def as_text(self) -> str:
        width = min(max(shutil.get_terminal_size().columns, 60), 120)
        zone, forecast = self._schedule.timezone, self._forecast
        lines = [f"From {_local(forecast.since, zone)} until {_local(forecast.until, zone)} ({zone})", ""]
        lines += self._events()
        for load in forecast.origins.values():
            lines += ["", *self._origin(load, width)]
        lines += ["", *self._caches()]
        for label, texts in (("note", self._notes()), ("warning", self._warnings)):
            for text in texts:
                lines += ["", *textwrap.wrap(f"{label}: {text}", width, **_WRAPPING)]
        return "\n".join(line.rstrip() for line in lines)

    def _events(self) -> list[str]:
        rows, seen, hidden = [], Counter[str](), Counter[str]()
        for run in self._timed + self._triggered:
            event, start = run.event, run.occurrence.starts_at
            seen[event.name] += 1
            if seen[event.name] > _SHOWN and run is not self._worst.get(event.name):
                hidden[event.name] += 1
                continue
            counts = [self._facts.warmed[event.name, cache] for cache in event.warm]
            timed = advice.is_timed(event)
            untimed = "from a table" if event.table else "on a change" if event.on_change else "on a trigger"
            takes = "never" if run.warm_up == math.inf else format_duration(run.warm_up)
            rows.append(
                (
                    event.name,
                    _local(start, event.timezone, "%Z") if timed else untimed,
                    _local(start, UTC) if timed else "",
                    format_duration(event.lead) if event.lead else "none",
                    _keys(counts),
                    takes if not run.unknown else f"≥ {takes}" if run.fits is False else "?",
                    {True: "yes", False: "NO", None: "unknown"}[run.fits],
                )
            )
        if not rows:
            return ["No event starts in this period."]
        more = [f"  and {name} {counted(number, 'more time')}" for name, number in hidden.items()]
        return _table(("Event", "Starts", "UTC", "Lead", "Keys", "Takes", "Fits"), rows) + more

    def _origin(self, load: OriginLoad, width: int) -> Iterator[str]:
        origin, since, until = load.origin, self._forecast.since, self._forecast.until
        summary = (
            f"Origin {origin.name}: {'at least ' if load.unknown else ''}"
            f"{counted(round(load.calls), 'call')}, "
            f"{format_rate(load.routine_rate)} between events, peak {format_rate(load.peak_rate)} "
            f"({load.peak_rate / origin.rate:.0%} of its rate)"
        )
        yield from textwrap.wrap(summary, width, **_WRAPPING)
        for starts_at, _, window in _windows(load, self._forecast)[: 2 * _SHOWN]:
            terms = f"rate {format_rate(window.rate)}" if window.rate else "closed"
            start = _local(starts_at, window.timezone, "%Z")
            yield f"  {terms} from {start} for {format_duration(window.length)}"
        if not load.calls:
            return
        columns = width - _MARGIN - 2
        charts = [(2, origin.rate, 5, format_rate(origin.rate), "calls")]
        if load.peak_concurrency:
            charts.append((3, origin.concurrency, 3, str(origin.concurrency), "at once"))
        for field, top, height, limit, name in charts:
            values = chart.peaks(
                ((s.begins_at, s.ends_at, s[field]) for s in load.steps), since, until, columns
            )
            labels = [f"limit {limit}" if len(limit) < 7 else limit, name, *[""] * height]
            for label, row in zip(labels, chart.bars(values, top, height), strict=False):
                yield f"{label:>{_MARGIN}} │{row}"
            yield f"{'0':>{_MARGIN}} └{'─' * columns}"
        form = "%H:%M:%S" if until - since < 3600 else "%b %d %H:%M"
        instants = (since, (since + until) / 2, until)
        times = [datetime.fromtimestamp(at, self._schedule.timezone).strftime(form) for at in instants]
        yield " " * (_MARGIN + 2) + chart.axis(times, columns)

    def _caches(self) -> list[str]:
        rows: list[tuple[str, ...]] = []
        facts, totals, whole = self._facts, [0, 0], True
        for name, cache in self._schedule.caches.items():
            count, memory = facts.kept[name], self._planner.memory(cache)
            totals = [total + part for total, part in zip(totals, memory, strict=True)]
            counts = [count, *(each for (_, target), each in facts.warmed.items() if target == name)]
            known = (name in facts.sizes or not memory[1]) and all(c.basis != "unknown" for c in counts)
            whole &= known
            rows.append(
                (
                    name,
                    _keys([count]),
                    count.basis if count.basis in ("measured", "counted") else "",
                    format_duration(self._planner.costs[name].cycle)
                    if cache.refresh == "routine"
                    else "events",
                    format_duration(facts.load_times[name]) if name in facts.load_times else "?",
                    _size(memory[0], known or (count.basis != "unknown" and not count.keys)),
                    _size(memory[1], known),
                )
            )
        rows.append(("all", "", "", "", "", *(_size(total, whole) for total in totals)))
        return _table(("Cache", "Kept", "", "Cycle", "A call", "Redis", "In events"), rows)

    def _notes(self) -> Iterator[str]:
        facts = self._facts
        if untimed := [name for load in self._forecast.origins.values() for name in load.unmeasured]:
            why = f" ({facts.unmeasured})" if facts.unmeasured else ""
            yield (
                f"No load of {', '.join(untimed)} has been measured{why}, so slow calls would make these "
                "figures worse. `warmer warm` measures them."
            )
        for name, event in self._schedule.events.items():
            if query := event.on_change:
                yield (
                    f"{name} asks {query.origin.name} for a change every {format_duration(query.every)}. "
                    "The charts leave out that query, and the reloads that changes cause."
                )
        for table in facts.tables.values():
            yield from table.notes
        for name, count in facts.kept.items():
            if count.problem:
                yield f"The kept keys of {name} are not counted: {count.problem}"
        for unknown in dict.fromkeys(run.unknown for run in self._timed + self._triggered if run.unknown):
            yield unknown[0].upper() + unknown[1:]


_WRAPPING: dict[str, Any] = {"subsequent_indent": "  ", "break_long_words": False, "break_on_hyphens": False}


def _windows(load: OriginLoad, forecast: Forecast) -> list[windows.Span]:
    return windows.timetable(load.origin.windows).spans(forecast.since, forecast.until)


def _origin_json(load: OriginLoad, forecast: Forecast) -> dict[str, Any]:
    return {
        "name": load.origin.name,
        "rate": load.origin.rate,
        "concurrency": load.origin.concurrency,
        "calls": round(load.calls),
        "routine_rate": load.routine_rate,
        "peak_rate": load.peak_rate,
        "peak_concurrency": load.peak_concurrency,
        "uncounted": load.unknown,
        "unmeasured": load.unmeasured,
        "windows": [
            {"from": _iso(starts_at), "until": _iso(ends_at), "closed": window.closed, "rate": window.rate}
            for starts_at, ends_at, window in _windows(load, forecast)
        ],
        "load": [
            {"from": _iso(step.begins_at), "rate": step.rate, "concurrency": step.concurrency}
            for step in load.steps
        ],
    }


def _count(count: Count) -> dict[str, Any]:
    return {"count": None if count.basis == "unknown" else count.keys, "basis": count.basis}


def _keys(counts: Sequence[Count]) -> str:
    bases, total = {count.basis for count in counts}, sum(count.keys for count in counts)
    return "unknown" if "unknown" in bases else f"≤ {total:,}" if "at most" in bases else f"{total:,}"


def _size(size: int, known: bool) -> str:
    from rich.filesize import decimal

    return decimal(size) if known else f"≥ {decimal(size)}" if size else "?"


def _iso(at: float) -> str:
    return datetime.fromtimestamp(round(at, 3), UTC).isoformat().replace("+00:00", "Z")


def _local(at: float, zone: tzinfo, suffix: str = "") -> str:
    moment = datetime.fromtimestamp(at, zone)
    return moment.strftime(f"%Y-%m-%d %H:%M{':%S' if moment.second else ''} {suffix}").rstrip()


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        for row in (header, *rows)
    ]
