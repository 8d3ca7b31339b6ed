"""What a large schedule costs while nothing is due and nothing is read."""

import psutil

import warmer
from benchmarks.report import Row, alone, at_most, require
from benchmarks.shop import create_products, idle_cpu, write_schedule
from tests.support import Fleet, RedisServer, wait_until

_CACHES, _KEYS = 200, 10
_SETTLE, _WINDOW = 5.0, 20.0


def idle() -> list[Row]:
    names = [f"cache{number}" for number in range(_CACHES)]
    with RedisServer() as server:
        database = server.folder / "shop.db"
        create_products(database, _KEYS)
        schedule = write_schedule(server.folder, server, database, names, "1h")
        with Fleet(schedule) as fleet, warmer.Reader(schedule) as reader:
            wait_until(lambda: len(server.admin.keys("*:v:*")) == _CACHES * _KEYS, 90, "the first loads")
            for name in names * 2:
                require(len(reader.cache(name).get_many(range(_KEYS))) == _KEYS, f"{name} lacks keys")
            parts = (fleet.beats[0], fleet.workers[0], server.process)
            processes = [psutil.Process(), *(psutil.Process(part.pid) for part in parts)]
            idle_cpu(processes, _SETTLE)
            reading, beat, worker, redis = idle_cpu(processes, _WINDOW)
            require(all(part.running for part in parts), "a process ended")
    return [
        alone("Beat, share of a core", beat, "%", at_most(3)),
        alone("A reader that has used every cache", reading, "%", at_most(3)),
        alone("The worker", worker, "%"),
        alone("Redis", redis, "%"),
    ]
