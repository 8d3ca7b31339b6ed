"""What the demo shows: a live panel, a line for logs, and the summary."""

import math
import statistics
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from tasks import seed
from tasks.demo import updates
from tasks.demo.traffic import BEFORE, DURING, PHASES, Side, Timeline
from tasks.demo.updates import Price

_BARS = " ▁▂▃▄▅▆▇█"
_COLOURS = ("green", "yellow")
_CHART_ROWS = 2
_CHART_WIDTH = 60
_PHASE_NAMES = ("Before the start", "During the sale", "After the end")


def _table(sides: Sequence[Side], title: str, rows: dict[str, Callable[[Side], str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column(title, min_width=26)
    for side, colour in zip(sides, _COLOURS, strict=True):
        table.add_column(side.name, justify="right", header_style=f"bold {colour}", min_width=22)
    for name, cell in rows.items():
        table.add_row(name, *map(cell, sides))
    return table


def _waited(side: Side) -> str:
    return f"{side.waited:,} ({side.waited / max(side.reads, 1):.1%})"


def _peak(side: Side) -> int:
    return max(side.queries.values(), default=0)


def _totals(sides: Sequence[Side], most: int | None = None) -> Table:
    rows: dict[str, Callable[[Side], str]] = {
        "Reads": lambda side: f"{side.reads:,}",
        "Reads that waited": _waited,
        "Peak queries a second": lambda side: f"{_peak(side):,}",
        "Queries": lambda side: f"{side.queries.total():,}",
        "Keys loaded": lambda side: f"{side.keys_loaded:,}",
        "Polls for changes": lambda side: f"{side.polls:,}",
    }
    return _table(sides, "The whole shop", dict(list(rows.items())[:most]))


def _sale(sides: Sequence[Side]) -> Table:
    def cell(phase: int) -> Callable[[Side], str]:
        return lambda side: "{0.reads:>7,}{0.wrong:>7,}{0.waited:>8,}".format(side.sale[phase])

    table = _table(
        sides, f"The sale's {len(seed.ON_SALE)} prices", {_PHASE_NAMES[p]: cell(p) for p in PHASES}
    )
    for column in table.columns[1:]:
        column.header = "reads  wrong  waited"
    return table


def _updates(sides: Sequence[Side], made: Sequence[Price]) -> Table:
    def delay(side: Side, pick: Callable[[list[float]], float]) -> str:
        if not made:
            return ""
        seconds = pick(updates.delays(made, side.updated_prices))
        return "not yet" if seconds == math.inf else f"{1000 * seconds:,.0f} ms"

    rows: dict[str, Callable[[Side], str]] = {
        "New price read, median": lambda side: delay(side, statistics.median_low),
        "New price read, slowest": lambda side: delay(side, max),
        "Reads of an old price": lambda side: f"{updates.old_reads(made, side.updated_prices):,}",
    }
    return _table(sides, f"Raw UPDATEs of a price: {len(made)}", rows)


def _chart(sides: Sequence[Side], timeline: Timeline, now: float) -> Text:
    """Queries in each second, on one scale for both sides."""
    passed = int(min(now, timeline.closes) - timeline.opens)
    seconds = range(max(0, passed - _CHART_WIDTH), passed)
    top, steps = max(1, *map(_peak, sides)), len(_BARS) - 1
    chart = Text(f"Queries a second, from 0 to {top}\n", no_wrap=True)
    for side, colour in zip(sides, _COLOURS, strict=True):
        heights = [math.ceil(side.queries[second] / top * steps * _CHART_ROWS) for second in seconds]
        for row in reversed(range(_CHART_ROWS)):
            bars = "".join(_BARS[max(0, min(height - row * steps, steps))] for height in heights)
            chart.append(f"{'' if row else side.name:<13}{bars}\n", colour)
    sale = "".join("=" if timeline.phase(timeline.opens + s + 0.999) == DURING else " " for s in seconds)
    return chart.append(f"{'flash sale':<13}{sale}", "magenta")


def _headline(timeline: Timeline, now: float) -> str:
    phase = timeline.phase(now)
    if phase == BEFORE:
        return f"The flash sale starts in {math.ceil(timeline.sale_starts - now)} s"
    if phase == DURING:
        return f"Half price for {math.ceil(timeline.sale_ends - now)} s more"
    return f"The sale is over; closing in {max(0, math.ceil(timeline.closes - now))} s"


def panel(sides: Sequence[Side], made: Sequence[Price], timeline: Timeline, now: float) -> Group:
    """Fits a terminal of 24 lines."""
    headline, chart = Text(_headline(timeline, now), "bold magenta"), _chart(sides, timeline, now)
    return Group(headline, chart, "", _totals(sides, 2), "", _sale(sides), "", _updates(sides, made))


def summary(sides: Sequence[Side], made: Sequence[Price], timeline: Timeline, now: float) -> Group:
    return Group(
        "", _chart(sides, timeline, now), "", _totals(sides), "", _sale(sides), "", _updates(sides, made)
    )


def line(sides: Sequence[Side], timeline: Timeline, now: float) -> str:
    waits = ", ".join(f"{side.name} {_waited(side)}" for side in sides)
    return f"{_headline(timeline, now)}. Reads that waited: {waits}"
