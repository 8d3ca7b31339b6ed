"""Reads under contention: eight threads, the tail, and every core at once."""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import warmer
from benchmarks import data
from benchmarks.contenders import cachebox_cached, lineup, warmer_get
from benchmarks.reads import Match, play
from benchmarks.report import Row, require, versus
from benchmarks.timing import Contender, interleaved

_AIM = 10
_WINDOW = 0.5
_HEAD_START = 0.1
_contenders: dict[str, Contender] = {}  # of a child process


def parallel() -> list[Row]:
    with lineup() as peers:
        pairs = {
            "Local hit": (peers.warmer(data.flat, "local"), cachebox_cached(data.flat)),
            "Redis hit": (peers.warmer(data.flat, "redis"), peers.redis_py(data.flat)),
        }
        rows = []
        for label, measure in (("8 threads", Contender.mean_of_eight_threads), ("p99", Contender.p99)):
            matches: list[Match] = [(f"{work}, {label}", *pair, None) for work, pair in pairs.items()]
            rows += play(peers, matches, measure=measure, turn=0.25)
        return [*rows, _every_core(peers.url)]


def _every_core(url: str) -> Row:
    cores = os.cpu_count() or 1
    context = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, context, _prepare, (url,)) for _ in range(cores)]

    def total(name: str) -> float:
        start = time.time() + _HEAD_START
        futures = [pool.submit(_read_through_window, name, start) for pool in pools]
        return sum(future.result() for future in futures) / _WINDOW / 1e6

    try:
        for pool in pools:
            pool.submit(os.getpid).result()
        rates = interleaved({name: partial(total, name) for name in ("warmer", "cachebox")}, rounds=5)
    finally:
        for pool in pools:
            pool.shutdown()
    work = f"Local hits on 100 keys, {cores} processes"
    row = versus(work, rates["warmer"], "cachebox `@cached`", rates["cachebox"], "million/s")
    return row._replace(target=f"aim: {_AIM} million/s", met=rates["warmer"] >= _AIM)


def _prepare(url: str) -> None:
    reader = warmer.Reader(redis=url, caches={"shared": data.cache_settings(data.flat)})
    _contenders.update(
        warmer=warmer_get(reader, "shared", data.flat, "local"), cachebox=cachebox_cached(data.flat)
    )
    for contender in _contenders.values():
        contender.mean(data.HOT_KEYS * 1000)


def _read_through_window(name: str, start: float) -> int:
    contender, keys, reads = _contenders[name], data.HOT_KEYS * 50, 0
    served, loads = contender.served() if contender.served else 0, data.loads.total()
    time.sleep(max(0.0, start - time.time()))
    while time.time() < start + _WINDOW:
        contender.mean(keys)
        reads += len(keys)
    require(data.loads.total() == loads, f"{name} called the origin")
    require(
        not contender.served or contender.served() - served >= 0.99 * reads, f"{name} left its local cache"
    )
    return reads
