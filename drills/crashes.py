"""The drill in which beat and workers are killed."""

import itertools
import random
import time
from collections import defaultdict

from drills.figures import count, failed, percent, waited
from drills.stage import cache, seconds_until
from drills.traffic import Stream
from drills.verdict import NONE, Measure, proof
from tests.support import RedisServer

_KEYS, _READ, _TTL = 500, 100, 8


def kills(stage):
    """Workers and beat are killed at random, 20 times."""
    server = stage.use(RedisServer())
    stage.origin.delay = 0.05  # so that a worker dies with claims and leases in hand
    caches = cache("item", _TTL, keep=_KEYS)
    caches["item"]["keep"]["every"] = "1h"  # resolving the set again would put lost keys back
    stage.plan(server, caches, {"api": {"rate": 500}})
    stage.start_fleet(workers=2)
    stage.start_readers(Stream("item", "item", _READ, rate=100))
    began = time.time()
    if stage.plain:  # it has nothing to kill
        time.sleep(_TTL + 1)
        schedule = []
    else:
        schedule = _kill(stage, began)
    reads = stage.stop_readers(began)
    return [
        *schedule,
        Measure("Failed reads", count(reads, failed)),
        Measure("Reads that waited for the origin", percent(reads, waited), unit="%"),
        proof("Reads", count(reads), 2000),
    ]


def _kill(stage, began):
    fleet, killed = stage.fleet, set()
    parts = [("worker", process) for process in fleet.workers] + [("beat", fleet.beats[0])]
    for role, process in random.sample(parts * 7, 20):
        process.wait_for_log(f"{role} is ready")
        time.sleep(random.uniform(0.2, 0.8))
        if process.running:
            killed.add(process.pid)
        process.restart()
    ended = time.time()
    seconds_until(lambda: stage.fresh("item", _KEYS, loaded_since=ended) == _KEYS, ended, 3 * _TTL)
    behind = _KEYS - stage.fresh("item", _KEYS, loaded_since=ended)
    return [
        Measure("Keys lost from the schedule", len(set(range(_KEYS)) - stage.scheduled("item")), NONE),
        Measure("Keys not refreshed after the last kill", behind, NONE),
        proof("Processes killed", len(killed), 20),
        proof("Refreshes that a kill delayed past the ttl", _disturbed(stage.calls("item", began - _TTL))),
    ]


def _disturbed(calls):
    """Undisturbed, a key's loads are one cycle apart."""
    times = defaultdict(list)
    for call in calls:
        times[call.path].append(call.at)
    gaps = [later - earlier for each in times.values() for earlier, later in itertools.pairwise(each)]
    return sum(gap > _TTL for gap in gaps)
