"""Drills in which the origin fails, or is asked for what it does not have."""

import contextlib
import math
import socket
import sqlite3
import time

from drills.figures import count, failed, latency, peak
from drills.stage import READERS, answer, cache, parse, seconds_until, sleep_until
from drills.traffic import Stream
from drills.verdict import NONE, Measure, at_most, proof, under
from tests.support import RedisServer


def _refuses(origin):
    with socket.socket() as trial:
        return trial.connect_ex((origin.host, origin.port)) != 0


def origin(stage):
    """The origin refuses connections for three ttls, then hangs for three."""
    server, ttl, keys = stage.use(RedisServer()), 4, 100
    caches = cache("item", ttl, keep=keys) | cache("bare", ttl, keep=keys, local=False)
    caches |= cache("unread", ttl, keep=keys)
    stage.plan(server, caches, {"api": {"rate": 500, "breaker": {"recovery": 2}}})
    stage.start_fleet()
    stage.start_readers(Stream("item", "item", keys, rate=100), Stream("bare", "bare", keys, rate=100))
    time.sleep(1)
    refused_at, stage.origin.mode = time.time(), "refuse"
    sleep_until(refused_at + 3 * ttl)
    refused = _refuses(stage.origin)
    hung_at, stage.origin.mode = time.time(), "hang"
    sleep_until(hung_at + 3 * ttl)
    mended_at, stage.origin.mode = time.time(), "ok"
    recovery = []
    if not stage.plain:
        took = seconds_until(lambda: all(stage.fresh(name, keys) == keys for name in caches), mended_at, 30)
        recovery = [Measure("Every kept key fresh again after", took, at_most(30), "s")]
    reads = stage.stop_readers(refused_at, mended_at)
    expired = [read for read in reads if read.began > read.made + ttl]
    served = {(r.stream, r.key) for r in reads if hung_at < r.ended < mended_at and not failed(r)}
    return [
        Measure("Failed reads", count(reads, failed), NONE),
        Measure("Keys never served during the hang, of 200", 2 * keys - len(served), NONE),
        Measure("Expired values not marked stale", count(expired, lambda read: not read.stale), NONE),
        Measure(
            "p99 while it refuses", latency([r for r in reads if r.due < hung_at], 0.99), under(100), "ms"
        ),
        Measure(
            "p99 while it hangs", latency([r for r in reads if r.due >= hung_at], 0.99), under(100), "ms"
        ),
        *recovery,
        proof("Trial connections refused", int(refused)),
        proof("Calls that hung", sum(call.mode == "hang" for call in stage.calls())),
        *([] if stage.plain else [proof("Reads of expired values", count(expired), 10_000)]),
        proof("Reads", count(reads), 14_000),
    ]


def contained(stage):
    """Beside a healthy cache: a broken query, 20 s reports, a hot key, and unknown ids."""
    server, keys, calm, troubled = stage.use(RedisServer()), 200, 15, 25
    trouble_at, hot_loads = math.inf, []

    def respond(path):
        (name, key, _), began = parse(path), time.time()
        time.sleep({"report": 20 if began > trouble_at else 0, "hot": 0.3}.get(name, 0.02))
        if name == "hot":
            hot_loads.append((began, time.time()))
        if name == "item" and key >= keys and key % 10 == 0 and began > trouble_at:
            raise KeyError(path)
        # Cache-aside asks the origin for every cache, that of the query too.
        return b"no such column" if name == "stock" and began > trouble_at else answer(path)

    stage.origin.values = respond
    db = stage.use(contextlib.closing(sqlite3.connect(stage.folder / "stock.db", isolation_level=None)))
    db.execute("CREATE TABLE stock AS SELECT 1 AS id, 100 AS price")
    caches = cache("item", 20, keep=keys) | cache("report", 600, keep=48) | cache("hot", 600)
    stage.plan(
        server,
        caches | cache("stock", 600, python="drills.loaders:stock"),
        {"api": {"rate": 1000, "timeout": 30}},
    )
    stage.start_fleet()
    stage.start_readers(
        Stream("held", "item", keys, rate=40),
        Stream("new", "item", rate=10, preload=False, may_be_absent=True),
        Stream("stock", "stock", rate=10, preload=False),
        Stream("hot", "hot", 1, rate=10),
    )
    writer, began = stage.writer(), time.time() + 1
    sleep_until(began + calm)
    trouble_at = time.time()
    db.execute("ALTER TABLE stock DROP COLUMN price")
    writer.cache("report").invalidate_many(range(48))
    for write in range(100 * troubled):
        sleep_until(trouble_at + write / 100)
        writer.cache("hot").invalidate_many([0])
    reads = stage.stop_readers(began, trouble_at + troubled)
    healthy = [read for read in reads if read.stream in ("held", "new")]
    usual = latency([read for read in healthy if read.due < trouble_at], 0.99)
    beside = latency([read for read in healthy if read.due >= trouble_at], 0.99)
    at_once = max(
        sum(first <= at < last for first, last in hot_loads) for at, _ in hot_loads if at > trouble_at
    )
    return [
        Measure("Failed reads of the healthy cache", count(healthy, failed), NONE),
        Measure("Its p99 beside the trouble, over its usual", beside / usual, at_most(2)),
        Measure("Its usual p99", usual, unit="ms"),
        Measure("Failed reads of the hot key", count(reads, lambda r: r.stream == "hot" and failed(r)), NONE),
        Measure("Most loads of the hot key at once", at_once, at_most(2)),
        proof(
            "Failed reads of the broken query", count(reads, lambda r: r.stream == "stock" and failed(r)), 700
        ),
        *([] if stage.plain else [proof("Reports begun", len(stage.calls("report", trouble_at)), 12)]),
        proof("Reads of unknown ids", count(healthy, lambda read: read.source == "absent"), 70),
        proof("Reads of the healthy cache", count(healthy), 5800),
    ]


def flood(stage):
    """A flood of distinct absent keys, through the cache that holds the kept ones."""
    server, rate, ttl, keys, half = stage.use(RedisServer()), 200, 6, 100, 8

    def only_kept(path):
        if parse(path)[1] >= keys:
            raise KeyError(path)
        return answer(path)

    stage.origin.values = only_kept
    # A small local cache, so that its room for absences is full long before the second half.
    stage.plan(server, cache("item", ttl, keep=keys, local={"size": 1000}), {"api": {"rate": rate}})
    stage.start_fleet()
    absent = Stream("absent", "item", rate=20, preload=False, together=100)
    stage.start_readers(Stream("kept", "item", keys // 2, rate=100), absent)
    began, lapsed, stored = time.time() + 1, 0, []
    for second in range(2 * half):
        ends_at = began + second + 1
        while time.time() < ends_at:
            lapsed = 0 if stage.plain else max(lapsed, keys - stage.fresh("item", keys))
            time.sleep(0.1)
        stage.count_objects()
        stored.append(server.admin.dbsize())
    time.sleep(0.5)
    reads = stage.stop_readers(began, ends_at)
    kept = [read for read in reads if read.stream == "kept"]
    asked = (count(reads) - count(kept)) * absent.together
    # The queue for the origin fills and empties every `wait`, so it is the peaks that can be compared.
    growth = max(max(counts[half:], default=math.inf) - max(counts[:half]) for counts in stage.objects)
    calls = stage.call_times("", began, ends_at)
    not_fresh = count(kept, lambda read: read.stale or read.source not in ("local", "redis"))
    return [
        Measure("Origin calls a second", round(len(calls) / (2 * half)), at_most(rate)),
        peak(calls, at_most(1.1 * rate)),
        Measure("Reads of kept keys that were not fresh hits", not_fresh, NONE),
        *([] if stage.plain else [Measure("Most kept keys expired in Redis at once", lapsed, NONE)]),
        Measure(
            "Objects a reader gains per absent key, second half", growth / (asked / 2 / READERS), under(0.5)
        ),
        Measure("Redis keys", max(stored), at_most(rate * ttl + 2 * keys)),
        proof("Absent keys asked for", asked, 20 * rate * 2 * half),
        proof("Origin calls", len(calls), rate * half),
    ]
