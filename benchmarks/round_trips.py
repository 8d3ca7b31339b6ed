"""How many round trips a read waits for: a SQL cache's miss, and a new process's first hit."""

import contextlib
import itertools
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import warmer
from benchmarks import data
from benchmarks.network import FAR, network, timed
from benchmarks.report import Row, require
from benchmarks.shop import create_products, product_cache
from benchmarks.timing import interleaved
from tasks.demo import meter
from tests.support import RedisServer
from tests.support.fleet import environment

_WARM_UP = 5
_FIRST_HIT = """
import sys, time, warmer
cache = warmer.Reader(sys.argv[1]).cache("product")
began = time.perf_counter()
result = cache.lookup(1)
print(time.perf_counter() - began, result.source.value)
"""


def _sql_schedule(url: str, database: Path) -> dict[str, Any]:
    return {
        "redis": url,
        "origins": {"db": {"url": f"sqlite:///{database}", "rate": "200/s", "concurrency": 16}},
        "caches": {"product": product_cache(ttl=data.TTL)},
    }


def sql_miss(rounds: int = 31) -> list[Row]:
    keys, new_keys = range(2 * (_WARM_UP + rounds)), itertools.count()

    def miss(cache: warmer.Cache[Any]) -> None:
        result = cache.lookup(key := next(new_keys))
        require(result.source == "origin" and result.value == data.row(key), f"a miss gave {result}")

    with RedisServer() as server, network(server, FAR) as way:
        create_products(database := server.folder / "shop.db", len(keys))
        log, trials = meter.Log(server.folder / "queries"), {}
        with contextlib.ExitStack() as stack:
            for url in (way.url, server.url):
                reader = warmer.Reader(**_sql_schedule(url, database), setup="tasks.demo.meter:install")
                trials[url] = partial(timed, miss, stack.enter_context(reader).cache("product"))
            interleaved(trials, _WARM_UP)
            times = interleaved(trials, rounds)
        require(len([*log.news()]) == len(keys), "the database did not get one query for each miss")
        with warmer.Reader(**_sql_schedule(server.url, database)) as reader:
            sources = {reader.cache("product").lookup(key).source for key in keys}
        require(sources == {"redis"}, "a miss did not store its value in Redis")
    return [way.row(), way.waits(f"A miss of a SQL cache {way.name}", *times.values(), most=2)]


def first_hit(rounds: int = 7) -> list[Row]:
    rows = []
    # Logging in is part of connecting, and takes a round trip of its own.
    for login, password, most in (("", None, 2), (", with its login", "benchmark", 3)):
        with RedisServer(password=password) as server, network(server, FAR) as way:
            create_products(database := server.folder / "shop.db", 2)
            paths = {way.url: server.folder / "far.yaml", server.url: server.folder / "near.yaml"}
            for url, path in paths.items():
                path.write_text(json.dumps(_sql_schedule(url, database)))
            with warmer.Reader(paths[server.url]) as reader:
                reader.cache("product").get(1)
            times = interleaved({path: partial(_time_first_hit, path) for path in paths.values()}, rounds)
        rows.append(way.waits(f"A new process's first hit {way.name}{login}", *times.values(), most=most))
    return [way.row(), *rows]


def _time_first_hit(schedule: Path) -> float:
    command = [sys.executable, "-c", _FIRST_HIT, str(schedule)]
    seconds, source = subprocess.check_output(command, env=environment(), timeout=60, text=True).split()
    require(source == "redis", f"the first read came from the {source}")
    return float(seconds)
