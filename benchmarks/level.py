"""Do keys that were loaded at one moment refresh together? `python -m benchmarks.level`

The origin is the function `load`, which logs each call. Its budget is set far above the need, so that
pacing cannot do the levelling.
"""

import argparse
import bisect
import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import warmer
from tasks.demo import meter
from tests.support import Fleet, RedisServer
from warmer.policy import timing

KEYS = range(10_000)
TTL = 20
CYCLES = 4
READS = 500  # a second
TARGET = 1.2


def load(key: int | list[int]) -> Any:
    """Takes a list only for the first load."""
    if isinstance(key, list):
        return {each: {"id": each} for each in key}
    meter.record(meter.WARMER, 1)
    return {"id": key}


def kept() -> range:
    return KEYS


def schedule(redis: str, **extra: Any) -> dict[str, Any]:
    cache = {"origin": "api", "key": {"id": "int"}, "python": "benchmarks.level:load", "ttl": TTL}
    return {
        "redis": redis,
        "origins": {"api": {"rate": "100000/s"}},
        "caches": {"item": cache | {"keep": {"python": "benchmarks.level:kept"}} | extra},
    }


def read_until(cache: warmer.Cache[Any], start: float, end: float) -> Counter[str]:
    """Goes round all the keys at an even pace."""
    counts: Counter[str] = Counter()
    for n in range(int((end - start) * READS)):
        time.sleep(max(0.0, start + n / READS - time.time()))
        result = cache.lookup(KEYS[n % len(KEYS)])
        counts.update(reads=1, stale=result.stale, waited=result.source is warmer.Source.ORIGIN)
    return counts


def busiest(calls: list[float], start: float, end: float, width: float) -> int:
    """The most calls in any window of this width that opens between `start` and `end`."""
    return max(
        (bisect.bisect_left(calls, at + width) - n for n, at in enumerate(calls) if start <= at < end),
        default=0,
    )


def main() -> int:
    argparse.ArgumentParser(prog="python -m benchmarks.level", description=__doc__).parse_args()
    with RedisServer() as redis:
        path = Path(redis.folder, "schedule.yaml")
        path.write_text(json.dumps(schedule(redis.url)))
        log = meter.Log(redis.folder / "calls")
        with Fleet(path, beats=0) as fleet, warmer.Reader(path) as reader:
            # Key by key, the first load would itself be spread over a good part of so short a cycle.
            # So the worker is held while a bulk import loads everything.
            fleet.workers[0].freeze()
            fleet.add_beat()
            with warmer.Reader(**schedule(redis.url, batch=1000, local=False)) as importer:
                began = time.time()
                importer.cache("item").get_many(KEYS)
            start, cycle = time.time(), timing.cycle(reader.schedule.caches["item"])
            fleet.workers[0].thaw()
            end = start + CYCLES * cycle
            reads = read_until(reader.cache("item"), start, end)
        calls = sorted(call.at for call in log.news() if call.at < end)

    print(f"{len(KEYS):,} keys loaded in {start - began:.2f} s; ttl {TTL} s, cycle {cycle:.1f} s\n")
    print("| Cycle | Origin calls | Busiest tenth | Against the mean tenth |\n|---|--:|--:|--:|")
    mean, ratios = len(calls) / CYCLES / 10, []
    for n in range(CYCLES):
        opens, closes = start + n * cycle, start + (n + 1) * cycle
        peak = busiest(calls, opens, closes, cycle / 10)
        ratios.append(peak / mean)
        print(f"| {n + 1} | {sum(opens <= at < closes for at in calls):,} | {peak:,} | {ratios[-1]:.0%} |")
    met = max(ratios) <= TARGET and not reads["stale"] and not reads["waited"]
    print(f"\nOf {reads['reads']:,} reads, {reads['stale']:,} were stale and {reads['waited']:,} waited.")
    print(f"Target (at most {TARGET:.0%}, no read stale or waiting): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
