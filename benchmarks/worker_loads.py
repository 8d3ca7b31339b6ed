"""How fast one worker, 20 ms from Redis, reloads keys from an origin that takes one key a call."""

import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import warmer
from benchmarks import data
from benchmarks.network import FAR, network, timed
from benchmarks.report import Row, alone, at_least, at_most, require, versus
from drills.query_log import Call, most_at_once
from tests.support import Fleet, RedisServer, wait_until

_LOAD = 0.01  # seconds
_CONCURRENCY = 16
_LOG = "WORKER_LOADS_LOG"


def load(id: int) -> data.Value:
    began = time.monotonic()
    time.sleep(_LOAD)
    with open(os.environ[_LOG], "ab", buffering=0) as log:
        log.write(f"{id} {began} {time.monotonic()}\n".encode())
    return data.row(id)


def _calls(log: Path, count: int) -> list[Call]:
    """Once the origin has been asked for every key."""
    wait_until(lambda: log.read_bytes().count(b"\n") >= count, 120, f"{count} loads")
    lines = [line.split() for line in log.read_text().splitlines()]
    require(sorted(int(id) for id, *_ in lines) == [*range(count)], "the keys were not loaded once each")
    return [Call("worker", float(began), float(ended), 1) for _, began, ended in lines]


def _bare_rate(count: int) -> float:
    with ThreadPoolExecutor(_CONCURRENCY) as pool:
        return count / timed(lambda: list(pool.map(time.sleep, [_LOAD] * count)))


def worker_loads(count: int = 2000, rounds: int = 3) -> list[Row]:
    keys, rates, bare_rates, most = range(count), [], [], 0
    cache = data.cache_settings(load, origin="api", ttl="30d", keep={"keys": list(keys)}, local=False)
    schedule = {"origins": {"api": {"rate": "100000/s", "concurrency": _CONCURRENCY}}}
    with RedisServer() as server, network(server, FAR) as way:
        path, log = server.folder / "schedule.yaml", server.folder / "loads"
        path.write_text(json.dumps(schedule | {"redis": way.url, "caches": {"product": cache}}))
        log.touch()
        # Should a value be missing, this reader must not load it itself.
        watching = {"product": cache | {"on_miss": "background"}}
        with (
            Fleet(path, env={_LOG: str(log)}),
            warmer.Reader(redis=server.url, caches=watching, **schedule) as reader,
        ):
            products = reader.cache("product")
            for number in range(rounds):
                if number:
                    log.write_bytes(b"")
                    require(products.invalidate_many(keys), "Redis did not take the invalidation")
                calls = _calls(log, count)
                rates.append(count / (max(call.ended for call in calls) - min(call.began for call in calls)))
                most = max(most, most_at_once(calls))
                bare_rates.append(_bare_rate(count // 2))
                require(products.get_many(keys) == {key: data.row(key) for key in keys}, "a value is wrong")
                require(len(_calls(log, count)) == count, "a load was not stored")
    rate, work = statistics.median(rates), f"A worker's loads of one key {way.name}"
    beside = f"{_CONCURRENCY} threads with no cache"
    return [
        way.row(),
        versus(work, rate, beside, statistics.median(bare_rates), "keys/s").aiming(
            rate, "keys/s", at_least(1200)
        ),
        alone("The most at the origin at once", most, "calls", at_most(_CONCURRENCY)),
    ]
