"""Many reader processes on a cluster of three primaries: what each of them costs Redis."""

import itertools
import json
import random
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import warmer
from benchmarks import data
from benchmarks.apart import apart, await_start
from benchmarks.report import Row, alone, amount, at_most, require, versus
from benchmarks.shop import create_products, product_cache
from tests.support import Cluster, Fleet, RedisServer, wait_until
from tests.support.fleet import WARMER, environment

_READS = 100  # a second, by each busy reader
_CHANGES = 100  # a second, in all
_HELD = 100  # keys that each reader has read before it idles
_PATIENCE = 900


class Usage(NamedTuple):
    """Of the three primaries together."""

    at: float
    cpu: float
    memory: int
    connections: int
    connection_memory: int

    @classmethod
    def of(cls, cluster: Cluster) -> "Usage":
        infos = [server.admin.info() for server in cluster.servers]

        def total(*names: str) -> Any:
            return sum(info[name] for info in infos for name in names)

        counts = map(total, ("used_memory", "connected_clients", "mem_clients_normal"))
        return cls(time.monotonic(), total("used_cpu_user", "used_cpu_sys"), *counts)

    def percent_since(self, earlier: "Usage") -> float:
        return 100 * (self.cpu - earlier.cpu) / (self.at - earlier.at)


class Reading(NamedTuple):
    """What one reader process reports."""

    sources: Counter[str]
    idle_cpu: float  # percent of a core
    memory: int


def _sleep_until(moment: float) -> None:
    time.sleep(max(0.0, moment - time.time()))


def _paced(start: float, seconds: float, rate: float) -> Iterator[None]:
    """Stops at the end of its time, so that whoever falls behind does less."""
    for number in range(int(seconds * rate)):
        _sleep_until(start + number / rate)
        if time.time() > start + seconds:
            return
        yield


def _popular_keys(size: int, seed: int) -> Callable[[], int]:
    """The nth key is drawn about 1/n as often as the first."""
    draw = random.Random(seed).random
    return lambda: int(size ** draw()) - 1


def _read(schedule: Path, size: int, window: float, seed: int) -> Reading:
    """A window to settle, one of idling, and two of reading."""
    next_key, sources = _popular_keys(size, seed), Counter[str]()
    with warmer.Reader(schedule) as reader:
        products = reader.cache("product")
        for _ in range(_HELD):
            products.get(next_key())
        start = await_start()
        _sleep_until(start + window)
        used = time.process_time()
        _sleep_until(start + 2 * window)
        idle_cpu = 100 * (time.process_time() - used) / window
        # Each begins at a moment of its own, or all would read in step.
        stagger = random.Random(seed).random() / _READS
        for number, counted in ((2, sources), (3, Counter[str]())):
            for _ in _paced(start + number * window + stagger, window, _READS):
                result = products.lookup(key := next_key())
                require(result.value == data.row(key), f"key {key} gave {result}")
                counted[result.source.value] += 1
        memory = psutil.Process().memory_info().rss
        _sleep_until(start + 4.1 * window)  # closing is no part of the last window
    return Reading(sources, idle_cpu, memory)


def _write_schedule(cluster: Cluster, broker: RedisServer, size: int) -> Path:
    create_products(database := broker.folder / "shop.db", size)
    # Nothing falls due and the key set is resolved once, so that what is added is the readers' doing.
    keep = {"sql": "SELECT id FROM products", "every": "30d", "hot": 1000}
    schedule = {
        "redis": cluster.setting,
        "broker": broker.url,
        "origins": {"db": {"url": f"sqlite:///{database}"}},
        "caches": {"product": product_cache(ttl="30d", keep=keep)},
    }
    (path := broker.folder / "schedule.yaml").write_text(json.dumps(schedule))
    return path


def _wait_until_warm(cluster: Cluster, schedule: Path, size: int) -> Usage:
    """Returns the usage when the keys had arrived, which leaves out the cost of checking them."""
    wait_until(
        lambda: sum(each.admin.dbsize() for each in cluster.servers) >= size, _PATIENCE, "the first load"
    )
    usage = Usage.of(cluster)
    command = [*WARMER, "wait", "--fresh", "100%", "--timeout", f"{_PATIENCE}s", "--schedule", str(schedule)]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    require(not done.returncode, f"the keys did not become warm: {done.stdout}{done.stderr}")
    return usage


def _watch(cluster: Cluster, schedule: Path, size: int, start: float, window: float) -> list[Usage]:
    """The usage at the edges of the readers' last three windows. Keys are invalidated in the last."""
    edges, next_key = [], _popular_keys(size, seed=0)
    for number in (1, 2, 3):
        _sleep_until(start + number * window)
        edges.append(Usage.of(cluster))
    with warmer.Reader(schedule) as writer:
        for _ in _paced(start + 3 * window, window, _CHANGES):
            require(writer.cache("product").invalidate(next_key()), "Redis did not take an invalidation")
        _sleep_until(start + 4 * window)
        return [*edges, Usage.of(cluster)]


def fleet(readers: int, size: int, window: float = 30.0) -> list[Row]:
    with Cluster(node_timeout=15) as cluster, RedisServer() as broker:
        schedule = _write_schedule(cluster, broker, size)
        with Fleet(schedule, beats=0) as workers:
            empty = Usage.of(cluster)
            workers.add_beat()
            loaded = _wait_until_warm(cluster, schedule, size)
            time.sleep(window / 3)
            quiet = Usage.of(cluster)
            time.sleep(window)
            unread = Usage.of(cluster)
            each = [partial(_read, schedule, size, window, seed) for seed in range(1, readers + 1)]
            with apart(*each) as (start, results):
                edges = _watch(cluster, schedule, size, start, window)
                readings = [result.result() for result in results]
            require(all(part.running for part in workers.beats + workers.workers), "a process ended")
    return [
        Row("Size of this run", f"{readers} readers, {size:,} keys"),
        alone("First load, by one worker", size / (loaded.at - empty.at), "keys/s"),
        alone("Redis's CPU for each key of it", 1e6 * (loaded.cpu - empty.cpu) / size, "µs"),
        alone("Redis's memory, with no readers", unread.memory / 1e6, "MB"),
        alone("Redis's memory for each key", (unread.memory - empty.memory) / size, "B"),
        alone("Redis's memory at the end", edges[-1].memory / 1e6, "MB"),
        alone("Redis's CPU with no readers", base := unread.percent_since(quiet), "%"),
        *_for_each_reader(readings, unread, base, edges, window),
    ]


def _for_each_reader(
    readings: list[Reading], unread: Usage, base: float, edges: list[Usage], window: float
) -> Iterator[Row]:
    count, sources = len(readings), sum((each.sources for each in readings), Counter[str]())
    idle, busy, changing = (later.percent_since(earlier) for earlier, later in itertools.pairwise(edges))
    for state, total in (("idle", idle), ("busy", busy)):
        row = alone(f"Redis's CPU for each {state} reader", (total - base) / count, "%")
        yield row._replace(beside="Its CPU in all", its_figure=amount(total, "%"))
    yield versus(
        f"Redis's CPU in all, with {_CHANGES} invalidations a second", changing, "Without", busy, "%"
    )
    yield alone("A busy reader's reads", sources.total() / count / window, "a second")
    yield alone("Those that went to Redis", 100 * sources["redis"] / sources.total(), "%")
    yield alone("Those that waited for the origin", sources["origin"], "reads", at_most(0))
    connections = (edges[2].connections - unread.connections) / count
    yield alone("A reader's connections to the three primaries", connections, "connections")
    buffers = (edges[2].connection_memory - unread.connection_memory) / count
    yield alone("Redis's memory for those connections", buffers / 1000, "KB")
    yield alone("An idle reader's own CPU", sum(each.idle_cpu for each in readings) / count, "%")
    yield alone(
        "A reader's resident memory, with the benchmark's imports",
        sum(each.memory for each in readings) / count / 1e6,
        "MB",
    )
