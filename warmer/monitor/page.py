"""The content of the Caches page. The templates escape every value, so keys and errors stay text."""

from pathlib import Path
from typing import NamedTuple

from tornado.template import Loader

from warmer.config import Schedule, format_duration
from warmer.monitor import words
from warmer.monitor.snapshot import PERIOD, CacheStatus, OriginStatus, Snapshot

TEMPLATES = Path(__file__).parent / "templates"

_loader = Loader(str(TEMPLATES), autoescape="xhtml_escape")
_HEADROOM = 1.25
_SMALL_LOAD = 0.05


class Chart(NamedTuple):
    """In a box of 100 by 100, with y downwards."""

    line: str
    budget: float | None  # None: it is far above the box
    peak: float


def chart(origin: OriginStatus) -> Chart:
    rates = [calls / PERIOD for calls in origin.history[:-1]]  # the last period has only begun
    peak = max(rates)
    # Against a budget that dwarfs it, the load would be a flat line.
    dwarfed = 0 < peak < _SMALL_LOAD * origin.rate
    top = _HEADROOM * (1.5 * peak if dwarfed else max(peak, origin.rate))
    step = 100 / (len(rates) - 1)
    line = " ".join(f"{place * step:.2f},{100 - 100 * rate / top:.1f}" for place, rate in enumerate(rates))
    return Chart(line, None if dwarfed else 100 - 100 * origin.rate / top, peak)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _tiers(cache: CacheStatus) -> dict[str, int]:
    reads = dict(cache.reads)
    reads["failed"] = reads.pop("default") + reads.pop("unavailable")
    return reads


def render(snapshot: Snapshot, schedule: Schedule) -> str:
    html = _loader.load("snapshot.html").generate(
        snapshot=snapshot,
        schedule=schedule,
        now=snapshot.at,
        words=words,
        duration=format_duration,
        chart=chart,
        share=_share,
        tiers=_tiers,
    )
    return html.decode()
