"""Plays an access trace as `benchmarks.replay` does, and holds `warmer report` against exact counts.

Four readers take the reads in turn. Every so often a row changes. The loader logs each value that it returns,
and a read's `age` tells which of those it got, so the exact counts owe nothing to the report's own.
"""

import argparse
import contextlib
import itertools
import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import warmer
from benchmarks.replay import TTLS, create_origin, make_parser, play
from tasks.demo import meter
from tasks.demo.aside import CacheAside
from tests.support import Fleet, RedisServer, apart
from tests.support.fleet import WARMER, environment

TARGET = 0.1
READERS = 4
THREADS = 7  # on each side, so that one slow miss does not hold up the replay
CHANGE_EVERY = 20  # reads
_FOLDER = "ANSWERS_FOLDER"


def load(ids: list[int]) -> dict[int, str]:
    folder = Path(os.environ[_FOLDER])
    with contextlib.closing(sqlite3.connect(folder / "origin.db")) as database:
        marks = ",".join("?" * len(ids))
        rows = dict(database.execute(f"SELECT id, name FROM products WHERE id IN ({marks})", ids))
    with (folder / "loads").open("ab", buffering=0) as log:
        log.write(json.dumps([warmer.context().as_of.timestamp(), [*rows.items()]]).encode() + b"\n")
    return rows


def write_schedule(redis: RedisServer, options: argparse.Namespace) -> Path:
    cache = {"origin": "db", "key": {"id": "int"}, "ttl": options.ttl}
    schedule = {
        "redis": redis.url,
        "origins": {"db": {"url": f"sqlite:///{redis.folder}/origin.db", "rate": "2000/s"}},
        "caches": {
            "product": cache
            | {"python": "benchmarks.answers:load", "batch": 500, "keep": {"hot": options.hot}},
            "aside": cache | {"sql": "SELECT id, name FROM products WHERE id IN :keys"},
        },
    }
    (path := redis.folder / "schedule.yaml").write_text(json.dumps(schedule))
    return path


def exact_reloads(log: Path, reads: list[tuple[int, float, bool]]) -> Counter[str]:
    """Each read is its key, when its value's load began, and whether it waited."""
    loads: dict[int, list[tuple[float, str]]] = defaultdict(list)
    for at, rows in sorted(map(json.loads, log.read_text().splitlines())):
        for key, value in rows:
            loads[key].append((at, value))
    read, waited_for = set(), set()
    for key, loaded_at, waited in reads:
        which = key, min(loads[key], key=lambda each: abs(each[0] - loaded_at))[0]
        (waited_for if waited else read).add(which)
    counts: Counter[str] = Counter()
    for key, values in loads.items():
        for (_, before), (at, value) in itertools.pairwise([(0.0, None), *values]):
            if (key, at) not in waited_for:
                counts.update(
                    reloads=1, unread_reloads=(key, at) not in read, unchanged_reloads=value == before
                )
    return counts


def replay(redis: RedisServer, path: Path, options: argparse.Namespace) -> Counter[str]:
    keys, database, reads = options.trace, redis.folder / "origin.db", list[tuple[int, float, bool]]()
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(apart(warmer.Reader(path))) for _ in range(READERS)]
        stack.enter_context(Fleet(path))
        writer = stack.enter_context(contextlib.closing(sqlite3.connect(database, check_same_thread=False)))
        writer.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        caches, writing = [reader.cache("product") for reader in readers], threading.Lock()

        def read(turn: int) -> tuple[bool, bool]:
            cache, key = caches[turn % READERS], keys[turn]
            result = cache.lookup(key)
            reads.append((key, time.time() - result.age, waited := result.source is warmer.Source.ORIGIN))
            if turn % CHANGE_EVERY == 0:
                with writing, writer:
                    writer.execute("UPDATE products SET name = ? WHERE id = ?", (f"Version {turn}", key))
                if options.invalidate:
                    cache.invalidate(key, within=options.ttl if options.invalidate == "within" else None)
            return waited, result.stale

        settings = readers[0].schedule.caches["aside"]
        asides = [CacheAside(settings, redis.client(), database, jitter=False) for _ in range(THREADS)]

        def read_aside(turn: int) -> tuple[bool, bool]:
            aside, key = asides[turn % THREADS], keys[turn]
            waited = aside.read(key)[1]
            if turn % CHANGE_EVERY == 0 and options.invalidate:
                aside.invalidate(range(key, key + 1))
            return waited, False

        stop, pool = threading.Event(), stack.enter_context(ThreadPoolExecutor(2 * THREADS))
        stack.callback(stop.set)
        pace, turns = options.ttl * options.ttls / TTLS, list(range(len(keys)))
        sides = [
            [pool.submit(play, turns[first::THREADS], side, pace, stop) for first in range(THREADS)]
            for side in (read, read_aside)
        ]
        ours, theirs = (sum(each.result()["waited"] for each in side) for side in sides)
    counts = exact_reloads(redis.folder / "loads", reads)
    counts["waits_saved"] = theirs - ours
    return counts


def main() -> int:
    parser = make_parser("answers", __doc__)
    parser.add_argument("--ttls", type=int, default=TTLS, help=f"how many the trace lasts (default {TTLS})")
    parser.add_argument("--invalidate", choices=["drop", "within"], help="tell both caches of each change")
    options = parser.parse_args()

    with RedisServer() as redis:
        os.environ[_FOLDER] = str(redis.folder)
        meter.Log(redis.folder / "queries")  # which cache-aside writes to
        create_origin(redis.folder / "origin.db", options.trace)
        exact = replay(redis, path := write_schedule(redis, options), options)
        command = [*WARMER, "report", "product", "--json", "--schedule", str(path)]
        (report,) = json.loads(subprocess.check_output(command, env=environment()))["caches"]
        size = sum(redis.admin.memory_usage(key) or 0 for key in redis.admin.keys("*:ledger:*"))

    print(f"{len(options.trace):,} reads over {options.ttls} ttls of {options.ttl:g} s")
    print(
        f"Sampled at least {report['sampled_share']:.0%} of the keys; the counts take {size / 1000:.0f} KB\n"
    )
    print("| | `warmer report` | Exact | Error |\n|---|--:|--:|--:|")
    errors = []
    for name in "waits_saved", "reloads", "unread_reloads", "unchanged_reloads":
        errors.append((report[name] - exact[name]) / max(1, abs(exact[name])))
        print(f"| {name} | {report[name]:,} | {exact[name]:,} | {errors[-1]:+.1%} |")
    met = max(map(abs, errors)) <= TARGET
    print(f"\nTarget (each within {TARGET:.0%}): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
