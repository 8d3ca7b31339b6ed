"""The record of a read, and the figures that drills draw from many."""

import math
from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from drills.verdict import Measure


class Read(NamedTuple):
    """Times are `time.time()`. At full speed, one record stands for `times` like reads."""

    stream: str
    key: int
    due: float  # when it should have begun, so that a stall delays every read behind it
    began: float
    ended: float
    source: str  # as in `warmer.Source`, or "failed"
    stale: bool = False
    made: float = math.nan  # when the origin gave this value, by its own account
    price: int = 0
    times: int = 1


def count(reads, condition=None):
    return sum(read.times for read in reads if condition is None or condition(read))


def failed(read):
    return read.source in ("failed", "default")


def waited(read):
    return read.source == "origin"


def latency(reads, quantile):
    """In milliseconds, for paced reads."""
    spans = sorted(read.ended - read.due for read in reads)
    return 1000 * spans[math.ceil(quantile * len(spans)) - 1] if spans else math.nan


def percent(reads, condition):
    return 100 * count(reads, condition) / count(reads) if reads else math.nan


def busiest_second(times):
    """The most calls in any one second, wherever that second starts."""
    times = sorted(times)
    return max((bisect_left(times, at + 1.0) - place for place, at in enumerate(times)), default=0)


def peak(times, target=None, what="Origin calls in the busiest second"):
    return Measure(what, busiest_second(times), target)


def troubles(reads, since):
    """Lines that say when the slow and failed reads were, for whoever looks into a miss."""
    groups = defaultdict(list)
    for read in reads:
        if failed(read) or read.ended - read.due > 0.05:
            groups[int((read.due - since) * 2) / 2, read.stream, read.source].append(read)
    for (at, stream, source), group in sorted(groups.items()):
        inside = max(read.ended - read.began for read in group) * 1000
        slowest = f"up to {latency(group, 1):.0f} ms, {inside:.0f} of them in the call"
        yield f"+{at}s {stream} {source}: {count(group)}, {slowest}"
