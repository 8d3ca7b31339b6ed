"""How long each library takes to import, in a new interpreter."""

import subprocess
import sys
from functools import partial

from benchmarks.report import Row, versus
from benchmarks.timing import interleaved

_PEERS = ("redis", "cachebox", "dogpile.cache", "cashews", "cachekit")


def imports() -> list[Row]:
    times = interleaved({name: partial(_milliseconds, name) for name in ("warmer", *_PEERS)}, rounds=5)
    return [
        versus("`import warmer`", times["warmer"], f"`import {name}`", times[name], "ms") for name in _PEERS
    ]


def _milliseconds(module: str) -> float:
    code = f"from time import perf_counter as now; began = now(); import {module}; print(now() - began)"
    return 1000 * float(subprocess.check_output([sys.executable, "-c", code], timeout=60))
