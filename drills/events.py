"""Drills in which a sale opens while readers run at full speed."""

import math
import time

from drills import aside
from drills.figures import count, failed, peak, waited
from drills.stage import answer, cache, moment, parse, sleep_until
from drills.traffic import Stream
from drills.verdict import NONE, Measure, proof
from tests.support import RedisServer

_KEYS, _LEAD = 100, 4
_USUAL, _REDUCED = 100, 50


def _start(stage):
    """A whole second, far enough away for every process to be up before the lead."""
    return math.ceil(time.time()) + (3 if stage.plain else 5 + _LEAD)


def _event(start, hold, caches, **options):
    warm = {name: {"keys": list(range(_KEYS)), **options} for name in caches}
    return {"sale": {"at": moment(start), "lead": _LEAD, "hold": hold, "warm": warm}}


def sale(stage):
    """A midnight sale of 100 keys that nobody has read before. Its hold outlasts their ttl."""
    server, start, hold = stage.use(RedisServer()), _start(stage), 8
    stage.origin.delay = 0.02
    stage.plan(server, cache("item", 5), {"api": {"rate": 1000}}, events=_event(start, hold, ["item"]))
    stage.start_fleet()
    stage.start_readers(Stream("item", "item", _KEYS, preload=False, opens_at=start))
    sleep_until(start + hold)
    reads = stage.stop_readers(start, start + hold)
    return [
        Measure("Reads that waited for the origin", count(reads, waited), NONE),
        Measure("Failed reads", count(reads, failed), NONE),
        peak(stage.call_times(since=start)),
        proof("Reads in the first tenth of a second", count(reads, lambda read: read.began < start + 0.1)),
        proof("Origin calls during the hold", len(stage.calls("item", start, start + hold)), _KEYS),
        proof("Reads", count(reads), 10_000),
    ]


def cutover(stage):
    """100 prices change at the start of a sale, and again at the end of its hold."""
    server, start, hold = stage.use(RedisServer()), _start(stage), 5
    end = start + hold

    def priced(path):
        as_of = float(parse(path)[2] or time.time())
        return answer(path, _REDUCED if start <= as_of < end else _USUAL)

    stage.origin.values, stage.origin.delay = priced, 0.005
    loader = {"python": "drills.loaders:price"}
    caches = cache("price", 3600, **loader) | cache("bare", 3600, local=False, **loader)
    stage.plan(server, caches, {"api": {"rate": 1000}}, events=_event(start, hold, caches, cutover=True))
    stage.start_fleet()
    stage.start_readers(each=[[Stream(name, name, _KEYS)] for name in ("price", "price", "bare")])
    for instant in (start, end):
        sleep_until(instant)
        if stage.plain:  # the best that it can do
            server.admin.delete(*(aside.name_of(name, key) for name in caches for key in range(_KEYS)))
    sleep_until(end + 2)
    reads = stage.stop_readers(start - 2, end + 2)
    middle = start + hold // 2
    return [
        *_switch("Start", [read for read in reads if read.began < middle], start, _USUAL, _REDUCED),
        *_switch("End", [read for read in reads if read.began >= middle], end, _REDUCED, _USUAL),
        Measure("Failed reads", count(reads, failed), NONE),
        proof("Reads", count(reads), 10_000),
    ]


def _switch(name, reads, instant, old, new):
    early = count(reads, lambda read: read.ended < instant and read.price == new)
    late = count(reads, lambda read: read.began >= instant and read.price == old)
    before = count(reads, lambda read: instant - 0.1 <= read.began < instant and read.price == old)
    after = count(reads, lambda read: instant <= read.began < instant + 0.1 and read.price == new)
    return [
        Measure(f"{name}: reads before it with the new price", early, NONE),
        Measure(f"{name}: reads after it with the old price", late, NONE),
        Measure(f"{name}: reads that waited for the origin", count(reads, waited), NONE),
        proof(f"{name}: right prices within 0.1 s, on the thinner side", min(before, after)),
    ]
