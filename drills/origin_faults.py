"""Drills in which the origin fails, or is asked for what it does not have."""

import math
import socket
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
