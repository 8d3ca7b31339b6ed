"""From a commit to the new value in another process's local cache."""

import contextlib
import math
import random
import statistics
import time
from functools import partial
from pathlib import Path

import warmer
from benchmarks.apart import apart, await_start
from benchmarks.report import Row, alone, at_most, require
from drills.shop import Shop, product, reprice, stored
from drills.stage import Stage, sleep_until
from warmer.loading.runtime import Runtime

RATE = 100
_LOOK_EVERY = 0.005
_PATIENCE = 10.0
_CASES = ("kept", "kept, unread meanwhile", "not kept")


def delay(writes: int = 1000) -> list[Row]:
    return [*measure(writes, sqlite=False), *measure(writes, sqlite=True)]


def measure(writes: int, sqlite: bool) -> list[Row]:
    rows = []
    with Stage(plain=False) as stage:
        shop = Shop(stage, len(_CASES) * writes, sqlite)
        shop.open({"product": product(keep={"sql": f"SELECT id FROM products WHERE id < {2 * writes}"})})
        shop.wait_until_warm(range(2 * writes))
        gaps = shop.feed().gaps_total
        for number, case in enumerate(_CASES):
            keys = random.Random(number).sample(range(number * writes, (number + 1) * writes), writes)
            delays = sorted(_delays(shop, keys, unread="unread" in case))
            judged, work = (
                not sqlite and case != "not kept",
                f"{'SQLite' if sqlite else 'PostgreSQL'}, {case}",
            )
            rows += [
                alone(f"{work}: median", statistics.median(delays), "ms", at_most(100) if judged else None),
                alone(
                    f"{work}: p99",
                    delays[math.ceil(0.99 * writes) - 1],
                    "ms",
                    at_most(500) if judged else None,
                ),
            ]
        require(shop.feed().gaps_total == gaps, f"the feed had a gap: {shop.feed().gaps}")
    return rows


def _delays(shop: Shop, keys: list[int], unread: bool) -> list[float]:
    with apart(partial(_watch, shop.stage.schedule, keys, unread)) as (start, [watching]):
        commits = {}
        for place, key in enumerate(keys):
            sleep_until(start + place / RATE)
            commits[key] = reprice(shop.db, f"id = {key}", 1)
        require(
            time.time() < start + len(keys) / RATE + 1, f"the writer fell short of {RATE} writes a second"
        )
        arrivals = watching.result()
    return [1000 * (arrivals.get(key, math.inf) - at) for key, at in commits.items()]


def _watch(schedule: Path, keys: list[int], unread: bool) -> dict[int, float]:
    """When each key first gave a local hit with its new price.

    A read of a marked key starts a reload. With `unread`, no read is made until Redis has the new price.
    """
    with (
        warmer.Reader(schedule) as reader,
        contextlib.closing(Runtime.connect(reader.schedule, "drill")) as runtime,
    ):
        cache, in_redis = reader.cache("product"), runtime.bind(reader.schedule.caches["product"])
        _hold_locally(cache, keys)
        arrivals: dict[int, float] = {}
        start = await_start()
        while len(arrivals) < len(keys) and time.time() < start + len(keys) / RATE + _PATIENCE:
            written = max(0, math.ceil((time.time() - start) * RATE))
            awaited = [key for key in keys[:written] if key not in arrivals]
            if unread:
                awaited = [key for key, found in stored(in_redis, awaited).items() if found.price]
            for key in awaited:
                # The first read brings the value from Redis, and the second finds it in the local cache.
                if (
                    cache.get(key)["price"]
                    and _is_local(result := cache.lookup(key))
                    and result.value["price"]
                ):
                    arrivals[key] = time.time()
            time.sleep(_LOOK_EVERY)
    return arrivals


def _hold_locally(cache: warmer.Cache[dict[str, int]], keys: list[int]) -> None:
    deadline = time.monotonic() + _PATIENCE
    cache.get_many(keys)
    while not all([_is_local(cache.lookup(key)) for key in keys]):  # noqa: C419 - each is to be read
        require(time.monotonic() < deadline, "the reader did not hold its keys locally")


def _is_local(result: warmer.Result[dict[str, int]]) -> bool:
    return result.source is warmer.Source.LOCAL and not result.stale
