"""The drill that records random reads and writes while connections are cut, and checks the record."""

import itertools
import os
import random
import signal
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

from drills.actor import KEYS, UNTOUCHED, child_of
from drills.checker import DEFAULT, LOST, Partition, Stall, check
from drills.stage import READERS, Stage, cache, parse
from drills.verdict import NONE, Measure, proof
from tests.support import Proxy, RedisServer

_TTLS = {"busy": 5, "calm": 60, "brief": 1}
_LONGEST_RUN = 120
_NEXT_PROBE = 0.2


@dataclass
class _Record:
    sights: list = field(default_factory=list)
    writes: list = field(default_factory=list)
    partitions: list = field(default_factory=list)
    cuts: int = 0
    stalls: list = field(default_factory=list)

    def breaches(self):
        return check(self.sights, self.writes, self.partitions, _TTLS, self.stalls)


def history(stage):
    """100,000 random reads, writes and invalidations, through cuts, stalls, freezes and forks."""
    operations = 20_000 if stage.plain else 100_000
    record = _play(stage, operations, fenced=True)
    breaches = record.breaches()
    for breach in [] if stage.plain else breaches[:10]:
        print(breach, file=sys.stderr)
    promises = Counter(breach.promise for breach in breaches if breach.rule != LOST)
    untouched = [s for s in record.sights if s.source == "store" and s.key >= KEYS["calm"] - UNTOUCHED]
    reads = [sight for sight in record.sights if sight.source != "store"]
    kinds = Counter(write.kind for write in record.writes)
    measures = [
        Measure("Outdated values stored or served", promises["fenced"], NONE),
        Measure("Expired, default or failed values passed as good", promises["honest"], NONE),
        proof("Operations", len(reads) + len(record.writes), operations),
        proof("Connections cut", record.cuts, operations // 2000),
        proof("Origin calls", len(stage.calls()), operations // 100),
    ]
    if stage.plain:
        return measures
    for process in stage.fleet.beats + stage.fleet.workers:
        process.kill()
    with Stage(plain=False) as second:
        found = _play(second, 20_000, fenced=False).breaches()
    return [
        *measures[:2],
        Measure("Values lost that nobody invalidated", sum(breach.rule == LOST for breach in breaches), NONE),
        *measures[2:],
        proof("Looks at keys that nobody invalidates", len(untouched), 500),
        proof("Stalls of Redis", len(record.stalls), 3),
        proof("Readers frozen", sum(each.frozen for each in record.partitions), 3),
        proof("Reads by forked children", sum(read.process < 0 for read in reads), 1000),
        proof("Writes that Redis did not take", sum(not write.taken for write in record.writes)),
        proof("Writes of the rarest kind", min(kinds[k] for k in ("set", "hard", "soft", "tag", "clear"))),
        proof("Stale reads", sum(read.stale for read in reads), 100),
        proof("Defaults", sum(read.value == DEFAULT for read in reads), 100),
        proof("Breaches with fencing taken out", sum(breach.promise == "fenced" for breach in found)),
    ]


def _answer(path):
    """Reads the value first and dawdles after, as a slow query does. Keys of `brief` take turns to fail."""
    name, key, _ = parse(path)
    value = {"id": key, "name": os.urandom(8).hex(), "made": time.time()}
    time.sleep(random.choices([0.001, 0.01, 0.1], [70, 27, 3])[0])
    if name == "brief" and (key == 0 or (key + int(time.time() / 2)) % 8 == 0):
        return random.choice([b"not JSON", {"spoilt": True}])
    return value


def _play(stage, operations, fenced):
    server, record = stage.use(RedisServer()), _Record()
    stage.origin.values = _answer
    caches = cache("busy", _TTLS["busy"], keep=KEYS["busy"] // 2, tags=["busy:{id}"])
    caches |= cache("calm", _TTLS["calm"], tags=["calm:{id}"])
    caches |= cache("brief", _TTLS["brief"], origin="shaky", default=DEFAULT, validate="drills.loaders:sound")
    stage.plan(server, caches, {"api": {"rate": 2000}, "shaky": {"rate": 2000, "breaker": {"recovery": 1}}})
    stage.start_fleet()
    proxies = [stage.use(Proxy(server)) for _ in range(READERS)]
    for number, proxy in enumerate(proxies):
        stage.spawn(
            "drills.actor",
            schedule=str(stage.write(f"proxied-{number}.yaml", stage.settings | {"redis": proxy.url})),
            direct=str(stage.schedule),
            operations=-(-operations // READERS),
            fenced=fenced,
            gevent=number == 0 and not stage.plain,
            forks=number < 2 and not stage.plain,
        )
    for process in stage.processes:
        process.wait_for_log("reader is ready")
    _disrupt(stage, server, proxies, record)
    for process in stage.processes:
        sights, writes = stage.record_of(process)
        record.sights += sights
        record.writes += writes
    if stage.plain:  # it lets a value go at its ttl, which the checker would take for a loss
        record.sights = [sight for sight in record.sights if sight.value or sight.source != "store"]
    return record


def _disrupt(stage, server, proxies, record):
    """Each process in turn is cut off for 1 s, or hears nothing for 3 s, and the next is frozen for 3 s.

    Between turns Redis stalls for 250 ms. All the while, the others lose connections.
    """
    limit = time.monotonic() + _LONGEST_RUN

    def cut_for(seconds, victims):
        for _ in range(seconds * 5):
            time.sleep(0.2)
            record.cuts += random.choice(victims).cut(
                random.choice([None, Proxy.subscribers, Proxy.commands])
            )

    for turn in itertools.count():
        if time.monotonic() > limit or not any(process.running for process in stage.processes):
            return
        number, whole = turn % len(proxies), turn % 2 == 0
        proxy, only = proxies[number], None if whole else Proxy.subscribers
        stalled_at = time.time()
        server.freeze()
        time.sleep(0.25)
        server.thaw()
        record.stalls.append(Stall(stalled_at, time.time() + _NEXT_PROBE))
        cut_for(1, proxies)
        sleeper = stage.processes[asleep := (number + 1) % len(proxies)]
        frozen_at = time.time()
        if freezes := not whole and sleeper.running:
            sleeper.send(signal.SIGSTOP)
        began = time.time()
        with proxy.black_hole(only):
            # A frozen reader keeps its connections, so that nothing but their silence can warn it.
            spared = {proxy, proxies[asleep]} if freezes else {proxy}
            cut_for(1 if whole else 3, [other for other in proxies if other not in spared])
            record.cuts += proxy.cut(only)  # TCP never carries on past lost bytes
        if freezes:
            sleeper.send(signal.SIGCONT)
            record.partitions.append(Partition(asleep, frozen_at, time.time(), frozen=True))
        if whole:
            record.partitions += [Partition(each, began, time.time()) for each in (number, child_of(number))]
