"""The record of a read, and the figures that drills draw from many."""

import math
from bisect import bisect_left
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
