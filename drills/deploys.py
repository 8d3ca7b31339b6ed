"""Drills in which a new schedule is rolled out under traffic, a process at a time."""

import contextlib
import dataclasses
import math
import os
import signal
import threading
import time

from drills.figures import count, failed, peak
from drills.stage import answer, cache, moment, parse, sleep_until
from drills.traffic import Stream
from drills.verdict import NONE, Measure, at_most, proof
from tests.support import Process, RedisServer, wait_until
from tests.support.fleet import ROOT, environment
from tests.upgrade.deployment import Release, old_release
from warmer.config import load_schedule
from warmer.loading.runtime import Runtime

_KEPT, _READ, _ON_SALE = 200, 100, 100  # half of the kept keys are never read, so only workers reload them
_RATE, _LEAD, _HOLD, _PUT_OFF = 400, 40, 4, 6
_USUAL, _REDUCED = 100, 50


class Version:
    """One version of the schedule, and its processes."""

    def __init__(self, stage, redis, release, number, start):
        self._stage, self._release, self.number = stage, release, number
        caches = cache("product", 12, _KEPT, http=f"/product/{{id}}?{number}")
        caches |= cache("stock", 20 if number == 1 else 12, _KEPT)
        caches |= cache("price", 3600, python="drills.loaders:price")
        caches |= cache("review", 12, _KEPT) if number == 2 else {}
        warm = {"price": {"keys": list(range(_ON_SALE)), "cutover": True}}
        sale = {"at": moment(start), "lead": _LEAD, "hold": _HOLD, "warm": warm}
        stage.plan(redis, caches, {"api": {"rate": _RATE}}, events={"sale": sale})
        self._path = stage.write(f"schedule-{number}.yaml", stage.settings)
        schedule = load_schedule(self._path)
        runtime = stage.use(contextlib.closing(Runtime.connect(schedule, "drill")))
        self._caches = {name: runtime.bind(settings) for name, settings in schedule.caches.items()}
        self.looks = self.stale = 0
        self._watching = threading.Event()

    def _run(self, name, module, *arguments):
        path = os.pathsep.join([str(self._release.folder), str(ROOT)])
        env = environment(DRILL_ORIGIN_PORT=str(self._stage.origin.port), PYTHONPATH=path)
        command, log = self._release.command(module, *arguments), self._stage.folder / f"{name}.log"
        return self._stage.use(Process(command, log, cwd=self._stage.folder, env=env))

    def start(self, role):
        process = self._run(f"{role}-{self.number}", "warmer", role, "--schedule", self._path)
        process.wait_for_log(f"{role} is ready")
        return process

    def start_reader(self):
        name = f"reader-{self.number}"
        streams = [dataclasses.asdict(Stream(f"{c} {self.number}", c, _READ, 100)) for c in self._caches]
        orders = {"plain": False, "schedule": str(self._path), "number": self.number, "streams": streams}
        reader = self._run(name, "drills.traffic", self._stage.write(f"{name}.json", orders))
        self._stage.processes.append(reader)
        reader.wait_for_log("reader is ready")

    def fresh(self, name, keys, ahead=0.0):
        """The values in Redis that are fresh now, or will be. Looking loads nothing."""
        at, bound = time.time() + ahead, self._caches[name]
        entries = [
            entry and entry.at(at) for entry in bound.entries.reads.fetch(map(str, range(keys))).values()
        ]
        return [bound.codec.decode(entry.payload) for entry in entries if entry and at < entry.expires_at]

    def cold(self):
        return sum(_KEPT - len(self.fresh(name, _KEPT)) for name in self._caches if name != "price")

    def watch(self):
        """Once the kept keys are warm, counts those that are not, five times a second."""

        def look():
            while self._watching.is_set():
                self.looks, self.stale = self.looks + 1, self.stale + self.cold()
                time.sleep(0.2)

        wait_until(lambda: not self.cold(), 30, f"version {self.number} to warm up")
        self._watching.set()
        threading.Thread(target=look, daemon=True).start()

    def stop_watching(self):
        self._watching.clear()


def _stop(process):
    process.send(signal.SIGTERM)
    process.wait()


def _roll_out(stage, release):
    """Old beat and worker; the new worker; the new beat for the old one; and last, the old worker goes."""
    redis, old_start = stage.use(RedisServer()), math.ceil(time.time()) + 25
    start, table = old_start + _PUT_OFF, {"start": old_start}

    def priced(path):
        name, _, query = parse(path)
        if name != "price":
            return answer(path, int(query or 0))  # a product tells which query gave it
        return answer(path, _REDUCED if 0 <= float(query) - table["start"] < _HOLD else _USUAL)

    def is_wrong(read):
        name, version = read.stream.split()
        if name != "price":
            return read.price != (int(version) if name == "product" else 0)
        return read.price not in {
            _REDUCED if 0 <= at - start < _HOLD else _USUAL for at in (read.began, read.ended)
        }

    stage.origin.values, stage.origin.delay = priced, 0.005
    old, new = Version(stage, redis, release, 1, old_start), Version(stage, redis, Release(ROOT), 2, start)
    old_worker, old_beat = old.start("worker"), old.start("beat")
    old.watch()
    old.start_reader()
    sleep_until(old_start - 17)
    staged = [value["price"] for value in old.fresh("price", _ON_SALE, old_start + 1 - time.time())]

    deployed, table["start"] = time.time(), start
    new.start("worker")
    if release == Release(ROOT):
        new.watch()
    new.start_reader()
    sleep_until(old_start - 5)
    new.start("beat")
    _stop(old_beat)
    sleep_until(start + _HOLD / 2)
    old.stop_watching()
    _stop(old_worker)
    sleep_until(start + _HOLD + 14)
    new.stop_watching()
    cold_at_last, reads = new.cold(), stage.stop_readers(deployed)

    prices = [read for read in reads if read.stream.startswith("price")]
    return (
        old,
        new,
        [
            Measure("Failed reads", count(reads, failed), NONE),
            Measure("Wrong prices", count(prices, lambda r: not failed(r) and is_wrong(r)), NONE),
            Measure(
                "Reads of the other query's value",
                count(reads, lambda r: r.stream.startswith("product") and not failed(r) and is_wrong(r)),
                NONE,
            ),
            Measure("Kept keys not fresh at the end", cold_at_last, NONE),
            peak(stage.call_times(), at_most(1.1 * _RATE)),
            proof("Prices that were staged for the old time", staged.count(_REDUCED), _ON_SALE),
            proof(
                "Reads of prices in the old hold",
                count(prices, lambda r: 0 < r.began - old_start < _HOLD),
                500,
            ),
            proof("Reads of the sale price", count(prices, lambda read: read.price == _REDUCED), 500),
        ],
    )


def deploy(stage):
    """A rolling deploy changes a query and a ttl, adds a cache, and puts off a staged sale."""
    if stage.plain:
        return []  # cache-aside has no schedule to deploy
    old, new, measures = _roll_out(stage, Release(ROOT))
    return [
        Measure("Kept keys found stale, old version", old.stale, NONE),
        Measure("Kept keys found stale, new version", new.stale, NONE),
        *measures,
        proof("Looks at all kept keys, of the version with fewer", min(old.looks, new.looks), 80),
    ]


def upgrade(stage):
    """The same deploy, in which the old beat, worker and reader are warmer 0.1.0."""
    return [] if stage.plain else _roll_out(stage, old_release(stage.folder / "0.1.0", "warmer"))[2]
