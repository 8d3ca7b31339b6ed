"""Plays an access trace through beat, a worker and a reader, and through cache-aside beside them.

The trace is an xz file of big-endian 32-bit keys. It has no times, so its reads are spread evenly
over 30 ttls. Both caches start empty. The origin is SQLite, which counts the queries itself.
"""

import argparse
import contextlib
import json
import sqlite3
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import warmer
from benchmarks.traces import read_trace
from tasks.demo import meter
from tasks.demo.aside import CacheAside
from tests.support import Fleet, RedisServer

TTLS = 30
TARGET = 0.25

Read = Callable[[int], tuple[bool, bool]]
"""Whether the read of a key waited for the origin, and whether its value was stale."""


def create_origin(path: Path, keys: list[int]) -> None:
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT)")
        database.executemany("INSERT INTO products VALUES (?, ?)", ((k, f"Product {k}") for k in set(keys)))


def play(keys: list[int], read: Read, ttl: float, stop: threading.Event) -> Counter[str]:
    counts: Counter[str] = Counter()
    start = time.monotonic()
    for n, key in enumerate(keys):
        early = start + TTLS * ttl * n / len(keys) - time.monotonic()
        if early < -ttl:
            sys.exit("The replay is more than a ttl late, so it would measure this machine (raise --ttl).")
        if stop.wait(max(0.0, early)):
            break
        waited, stale = read(key)
        counts.update(waited=waited, stale=stale)
    return counts


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("trace", type=read_trace, help="the path of the trace")
    parser.add_argument("--hot", type=int, default=5000, help="how many keys to keep (default 5000)")
    parser.add_argument("--ttl", type=float, default=5.0, help="in seconds (default 5)")
    return parser


def main() -> int:
    options = make_parser("replay", __doc__).parse_args()
    keys = options.trace

    with RedisServer() as redis:
        database, path = redis.folder / "origin.db", redis.folder / "schedule.yaml"
        create_origin(database, keys)
        cache = {"origin": "db", "key": {"id": "int"}, "ttl": options.ttl, "keep": {"hot": options.hot}}
        schedule = {
            "redis": redis.url,
            "setup": "tasks.demo.meter:install",
            "origins": {"db": {"url": f"sqlite:///{database}"}},
            "caches": {"product": cache | {"sql": "SELECT id, name FROM products WHERE id IN :keys"}},
        }
        path.write_text(json.dumps(schedule))
        log = meter.Log(redis.folder / "queries")
        with warmer.Reader(path) as reader, Fleet(path), ThreadPoolExecutor() as pool:
            products = reader.cache("product")
            # Jitter would only shorten its ttl, and so add to its misses.
            aside = CacheAside(reader.schedule.caches["product"], redis.client(), database, jitter=False)

            def read(key: int) -> tuple[bool, bool]:
                result = products.lookup(key)
                return result.source is warmer.Source.ORIGIN, result.stale

            sides: dict[str, Read] = {meter.WARMER: read, meter.ASIDE: lambda k: (aside.read(k)[1], False)}
            stop = threading.Event()
            plays = {name: pool.submit(play, keys, each, options.ttl, stop) for name, each in sides.items()}
            try:
                counts = {name: each.result() for name, each in plays.items()}
            finally:
                stop.set()
        for query in log.news():
            counts[query.side].update(calls=1, loaded=query.keys)

    print(f"{len(keys):,} reads of {len(set(keys)):,} keys over {TTLS} ttls of {options.ttl:g} s\n")
    print("| | Reads that waited | Reads served stale | Origin calls | Keys loaded |\n|---|--:|--:|--:|--:|")
    for name, count in counts.items():
        label = f"warmer, `hot: {options.hot}`" if name == meter.WARMER else name
        shares = " | ".join(f"{count[kind] / len(keys):.1%}" for kind in ("waited", "stale"))
        print(f"| {label} | {shares} | {count['calls']:,} | {count['loaded']:,} |")
    met = counts[meter.WARMER]["waited"] <= TARGET * len(keys)
    print(f"\nTarget (at most {TARGET:.0%} of reads wait): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
