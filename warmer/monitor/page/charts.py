"""Figures as shapes, in a box of 100 by 100 with y downwards."""

from collections.abc import Sequence
from typing import NamedTuple

from warmer.monitor.snapshot import PERIOD, OriginStatus

_HEADROOM = 1.25
_SMALL_LOAD = 0.05
_LEAST_BAR = 2.0


class Load(NamedTuple):
    line: str
    budget: float | None  # None: it is far above the box
    peak: float


def load(origin: OriginStatus) -> Load:
    rates = [calls / PERIOD for calls in origin.history[:-1]]  # the last period has only begun
    peak = max(rates)
    # Against a budget that dwarfs it, the load would be a flat line.
    dwarfed = 0 < peak < _SMALL_LOAD * origin.rate
    top = _HEADROOM * (1.5 * peak if dwarfed else max(peak, origin.rate))
    step = 100 / (len(rates) - 1)
    line = " ".join(
        f"{place * step:.2f},{100 - 100 * rate / top:.1f}"
        for place, rate in enumerate(rates)
        if rates[max(0, place - 1) : place + 2] != [rate] * 3  # a level stretch needs only its ends
    )
    return Load(line, None if dwarfed else 100 - 100 * origin.rate / top, peak)


def bars(values: Sequence[float | None], top: float) -> str:
    """A path with a bar for each value. One that is not zero is always tall enough to see."""
    step = 100 / len(values)
    return "".join(
        f"M{place * step:.2f},100v-{max(_LEAST_BAR, 100 * value / top):.1f}h{0.8 * step:.2f}V100z"
        for place, value in enumerate(values)
        if value
    )


def width(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.1%}"
