"""How long each library takes to import in a new interpreter, and warmer to serve its first hit."""

import json
import subprocess
import sys
from functools import partial

import warmer
from benchmarks import data
from benchmarks.report import Row, versus
from benchmarks.timing import interleaved
from tests.support import RedisServer
from tests.support.fleet import environment

_PEERS = ("redis", "cachebox", "dogpile.cache", "cashews", "cachekit")


def imports() -> list[Row]:
    with RedisServer() as server:
        schedule = server.folder / "schedule.yaml"
        schedule.write_text(
            json.dumps({"redis": server.url, "caches": {"p": data.cache_settings(data.flat)}})
        )
        with warmer.Reader(schedule) as reader:
            reader.cache("p").get(1)
        server.admin.set("plain", "value")
        lookup = f"warmer.Reader({str(schedule)!r}).cache('p').lookup(1)"
        programs = {name: f"import {name}" for name in ("warmer", *_PEERS)} | {
            "hit": f"import warmer; assert {lookup}.source == 'redis'",
            "get": f"import redis; assert redis.from_url({server.url!r}).get('plain')",
        }
        times = interleaved({name: partial(_milliseconds, code) for name, code in programs.items()}, rounds=5)
    return [
        *(
            versus("`import warmer`", times["warmer"], f"`import {name}`", times[name], "ms")
            for name in _PEERS
        ),
        versus("Import and first hit", times["hit"], "redis-py, import and first GET", times["get"], "ms"),
    ]


def _milliseconds(program: str) -> float:
    code = f"from time import perf_counter as now; began = now(); {program}; print(now() - began)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", code], env=environment(), timeout=60))
