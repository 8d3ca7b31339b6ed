"""Drills in which Redis dies, freezes, forgets, or moves."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import redis

from drills.figures import count, failed, latency, peak, percent, waited
from drills.stage import answer, cache, longest_stall, seconds_until, sleep_until
from drills.traffic import Stream
from drills.verdict import NONE, Measure, at_most, proof, under
from tests.support import Cluster, Proxy, RedisServer, SentinelGroup, free_port

# `bare` has no local cache, so that each of its reads needs Redis. Only workers load `unread`.
_CACHES = cache("item", 30, keep=300) | cache("bare", 30, keep=300, local=False) | cache("unread", 5, keep=50)
_STREAMS = Stream("item", "item", 300, rate=250), Stream("bare", "bare", 300, rate=250)


def _resumed(stage, since):
    if stage.plain:
        return []
    took = seconds_until(lambda: stage.fresh("unread", 50, loaded_since=since) == 50, since, 30)
    return [Measure("Unread kept keys all refreshed again after", took, at_most(30), "s")]


def sentinel(stage):
    """The Sentinel primary, which is the broker too, is killed."""
    group = stage.use(SentinelGroup())
    stage.plan(group, _CACHES, {"api": {"rate": 500}})
    stage.start_fleet()
    stage.start_readers(*_STREAMS)
    time.sleep(1)
    old, killed_at = group.primary(), time.time()
    stall = stage.use(ThreadPoolExecutor(1)).submit(longest_stall, killed_at + 10)
    new = group.failover(kill=True)
    resumed = _resumed(stage, killed_at)
    sleep_until(killed_at + 10)
    served = new.admin.info("stats")["keyspace_hits"]
    reads = stage.stop_readers(killed_at, killed_at + 10)
    return [
        Measure("Failed reads", count(reads, failed), NONE),
        Measure("Reads slower than 50 ms", percent(reads, lambda r: r.ended - r.due > 0.05), under(0.1), "%"),
        Measure("Longest stall of the machine itself", stall.result(), unit="ms"),
        *resumed,
        peak(stage.call_times(since=killed_at)),
        proof("Primaries killed and replaced", int(new is not old and not old.process.running)),
        proof("Hits on the new primary", served, 1000),
        proof("Reads", count(reads), 14_000),
    ]


def moved(stage):
    """One URL moves to the promoted replica, as a managed Redis's does. Old connections stay open."""
    old, keys, price = stage.use(RedisServer()), 100, 100
    new = stage.use(RedisServer(config={"replicaof": f"{old.host} {old.port}"}))
    new.wait_for_sync()
    endpoint = stage.use(Proxy(old))
    stage.origin.values = lambda path: answer(path, price)
    caches = cache("item", 3600, keep=keys) | cache("bare", 3600, keep=keys, local=False)
    stage.plan(endpoint, caches | cache("unread", 5, keep=50), {"api": {"rate": 500}})
    stage.start_fleet()
    stage.start_readers(Stream("item", "item", keys, rate=100), Stream("bare", "bare", keys, rate=50))
    writer = stage.writer()
    writer.cache("item").lookup(0)
    time.sleep(2)
    new.admin.replicaof("NO", "ONE")
    endpoint.target, left_open, moved_at = new, len(endpoint.links), time.time()
    old.admin.replicaof(old.host, free_port())  # it goes on answering reads, and hears of nothing
    price = 200
    for name in caches:
        writer.cache(name).invalidate_many(range(keys))
    resumed = []
    if not stage.plain:
        taken = seconds_until(lambda: writer.cache("item").invalidate(keys), moved_at, 30)
        refreshing = seconds_until(lambda: stage.fresh("unread", 50, loaded_since=moved_at), moved_at, 30)
        resumed = [
            Measure("Invalidations resume after", taken, at_most(5), "s"),
            Measure("Refreshes resume after", refreshing, at_most(5), "s"),
            *_resumed(stage, moved_at),
        ]
    sleep_until(moved_at + 12)
    reads = stage.stop_readers(moved_at, moved_at + 12)
    wrong = [read.began - moved_at for read in reads if read.price == 100 and not read.stale]
    return [
        *resumed,
        Measure("Old values marked fresh, from 5 s on", sum(after > 5 for after in wrong), NONE),
        Measure("The last old value marked fresh, after", max(wrong, default=0.0), unit="s"),
        Measure("Failed reads", count(reads, failed), NONE),
        proof("Connections left with the old primary", left_open, 3),
        proof("Reads", count(reads), 5000),
    ]


def _answers(server):
    try:
        return server.client(socket_timeout=0.2, socket_connect_timeout=0.2).ping()
    except redis.TimeoutError:
        return False


def frozen(stage):
    """Redis is frozen for 30 s."""
    server, rate, small_rate = stage.use(RedisServer()), 200, 50
    # `item` stays within its budget, so a read's whole time bounds its wait for Redis. `search` does not.
    caches = cache("item", 12, keep=100) | cache("search", 12, origin="small")
    stage.plan(server, caches, {"api": {"rate": rate}, "small": {"rate": small_rate}})
    stage.start_fleet()
    stage.start_readers(
        Stream("held", "item", 100, rate=200),
        Stream("new", "item", rate=5, preload=False),
        Stream("search", "search", rate=25, preload=False),
    )
    time.sleep(2)
    frozen_at, silent = time.time(), 0
    server.freeze()
    for second in range(30):
        silent += not _answers(server)
        sleep_until(frozen_at + second + 1)
    server.thaw()
    time.sleep(2)
    reads = stage.stop_readers(frozen_at)
    held = [read for read in reads if read.stream == "held"]
    timed = [read for read in reads if read.stream != "search" and read.due < frozen_at + 30]
    items, searches = stage.call_times("item", frozen_at - 1), stage.call_times("search", frozen_at - 1)
    return [
        Measure("Failed reads of keys held locally", count(held, failed), NONE),
        Measure("Slowest read in the freeze, held or new key", latency(timed, 1.0), at_most(300), "ms"),
        Measure("Median read", latency(timed, 0.5), unit="ms"),
        peak(items, at_most(1.1 * rate), f"Busiest second, origin of {rate}/s"),
        peak(searches, at_most(1.1 * small_rate), f"Busiest second, origin of {small_rate}/s asked for 75/s"),
        proof("Pings unanswered, one a second", silent, 30),
        proof("Origin calls during the freeze", len(stage.calls("", frozen_at + 1, frozen_at + 30)), 500),
        proof("Reads", count(reads), 20_000),
    ]


def restart(stage):
    """Redis restarts empty, with 10,000 kept keys."""
    server, keys, rate = stage.use(RedisServer()), 10_000, 500
    caches = cache("item", 3600)
    caches["item"]["keep"] = {"python": "drills.loaders:ten_thousand"}
    stage.plan(server, caches, {"api": {"rate": rate}})
    stage.start_fleet()

    def warm(since, calls_before):
        # Redis is asked only at the end: decoding 10,000 entries would delay the origin's clock readings.
        return len(stage.origin.calls) >= calls_before + keys and stage.fresh("item", keys, since) == keys

    if not stage.plain and seconds_until(lambda: warm(0.0, 0), time.time(), 60) > 60:
        raise TimeoutError("the first warm-up did not finish")
    stage.start_readers(Stream("item", "item", 2000, rate=300))
    time.sleep(1)
    before, calls_before, killed_at = server.admin.dbsize(), len(stage.origin.calls), time.time()
    server.restart()
    after = server.admin.dbsize()
    if stage.plain:
        time.sleep(5)
        rewarmed = []
    else:
        took = seconds_until(lambda: warm(killed_at, calls_before), killed_at, 60)
        rewarmed = [Measure("All 10,000 keys warm again after", took, at_most(5 + keys / rate), "s")]
    reads = stage.stop_readers(killed_at)
    return [
        *rewarmed,
        peak(stage.call_times(since=killed_at), at_most(1.1 * rate)),
        Measure("Reads that waited for the origin", count(reads, waited)),
        Measure("Failed reads", count(reads, failed)),
        proof("Redis keys lost", before - after, 1900 if stage.plain else keys - 100),
        proof("Reads", count(reads), 4000),
    ]


def cluster(stage):
    """Eight slots move, and then a Cluster shard's primary is killed."""
    group, broker = stage.use(Cluster(replicas=1)), stage.use(RedisServer())
    stage.plan(group, _CACHES, {"api": {"rate": 500}}, broker=broker.url)
    stage.start_fleet()
    stage.start_readers(*_STREAMS)
    source, victim = group.servers[:2]
    began = time.time()
    slots = Counter(map(group.slot, source.client().scan_iter(count=1000))).most_common(8)
    for slot, _ in slots:
        group.move_slot(slot, victim, midway=lambda: time.sleep(0.3))
    moved = sum(victim.admin.execute_command("CLUSTER", "COUNTKEYSINSLOT", slot) for slot, _ in slots)
    time.sleep(1)
    killed_at = time.time()
    victim.kill()
    promoted = seconds_until(lambda: group.owner(slots[0][0]) is not victim, killed_at, 20) < 20
    resumed = _resumed(stage, killed_at)
    sleep_until(killed_at + 8)
    reads = stage.stop_readers(began)
    return [
        Measure("Failed reads", count(reads, failed), NONE),
        Measure("p99 of reads", latency(reads, 0.99), unit="ms"),
        *resumed,
        peak(stage.call_times(since=began)),
        proof("Redis keys moved", moved, 100),
        proof("Primaries killed and replaced", int(promoted)),
        proof("Reads", count(reads), 14_000),
    ]
