"""A merchant changes every kept product in one statement, under traffic."""

import statistics
import time
from collections.abc import Sequence

from benchmarks.report import Row, alone, at_most, require, versus
from drills import figures
from drills.query_log import most_at_once
from drills.shop import Shop, product, reprice
from drills.stage import Stage
from drills.traffic import Stream

_READERS = 2
_STEP = 50  # one product in this many is being read
_BURST = 1.05  # of `rate`, which one second may hold


def _reloaded_after(shop: Shop, keys: Sequence[int], committed: float) -> list[float]:
    """Taken as soon as all are in, since a key's routine reload would later overwrite its time."""
    shop.wait_until_warm(keys, price=1)
    return [each.loaded_at - committed for each in shop.stored(keys).values()]


def bulk(size: int = 100_000, rate: int = 1000, lead_in: float = 12.0) -> list[Row]:
    stream = Stream("product", "product", size // _STEP, rate / _READERS, step=_STEP)
    with Stage(plain=False) as stage:
        shop = Shop(stage, size)
        log = shop.log_queries()
        shop.open({"product": product(keep={"sql": "SELECT id FROM products"})})
        shop.wait_until_warm(range(size))
        stage.start_readers(each=[[stream]] * _READERS)
        began = time.time()
        time.sleep(lead_in)  # readers report their popular keys every ten seconds
        committed = reprice(shop.db, "true", 1)
        read = _reloaded_after(shop, stream.among, committed)
        rest = _reloaded_after(shop, [key for key in range(size) if key % _STEP], committed)
        time.sleep(1)
        reads, calls = stage.stop_readers(began), log.calls(committed)
        origin = stage.runtime.schedule.origins["db"]

    after = [read for read in reads if read.began > committed]
    require(len(after) >= rate, f"only {len(after)} reads followed the commit")
    require(sum(call.keys for call in calls) >= size, "PostgreSQL's log lacks some of the reloads")
    last_old = max((read.ended - committed for read in after if read.price == 0), default=0.0)
    busiest = figures.busiest_second(call.began for call in calls)
    median, last = statistics.median, max
    return [
        alone(f"Failed reads, of {len(reads):,}", figures.count(reads, figures.failed), "reads", at_most(0)),
        alone("The origin's busiest second", busiest, "calls", at_most(_BURST * origin.rate)),
        alone("Most calls at once", most_at_once(calls), "calls", at_most(origin.concurrency)),
        versus(
            "Keys being read are reloaded: median", median(read), "The rest", median(rest), "s", at_most(1)
        ),
        versus("Keys being read are reloaded: the last", last(read), "The rest", last(rest), "s", at_most(1)),
        alone("The last read that gave an old price", last_old, "s"),
        alone("Reads that waited for the origin", figures.count(after, figures.waited), "reads"),
        alone("The slowest read after the commit", figures.latency(after, 1), "ms"),
    ]
