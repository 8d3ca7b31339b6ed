"""What every drill needs: an origin, a schedule, beat and workers, reader processes, and a view of Redis.

A drill runs twice on a new stage, once with warmer and then with plain cache-aside, so that the two
never compete for a core.
"""

import contextlib
import dataclasses
import json
import math
import os
import pickle
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from drills.figures import Read, troubles
from drills.traffic import open_reader
from tests.support import Fleet, HttpOrigin, Process, wait_until
from tests.support.fleet import ROOT, environment
from tests.support.process import Service
from warmer.config import load_schedule
from warmer.loading.runtime import Runtime

READERS = 3


def cache(name, ttl, keep=0, origin="api", **settings):
    """The schedule's entry for a cache that keeps the keys `range(keep)`."""
    kept = {"keys": list(range(keep))} if keep else "none"
    loader = {} if "python" in settings else {"http": f"/{name}/{{id}}"}
    return {name: {"origin": origin, "key": {"id": "int"}, "ttl": ttl, "keep": kept} | loader | settings}


def moment(instant):
    return datetime.fromtimestamp(instant, UTC).isoformat()


def sleep_until(instant):
    time.sleep(max(0.0, instant - time.time()))


def seconds_until(condition, since, limit):
    """Seconds from `since` until the condition holds; infinite if it does not within `limit`."""
    while not condition():
        if time.time() > since + limit:
            return math.inf
        time.sleep(0.1)
    return time.time() - since


def longest_stall(until):
    """The worst oversleep of an idle thread on any core, in milliseconds: a delay that is the machine's."""

    def watch(core):
        if core is not None:
            os.sched_setaffinity(0, {core})  # a hypervisor may pause one core alone
        worst = 0.0
        while (now := time.time()) < until:
            time.sleep(0.005)
            worst = max(worst, time.time() - now - 0.005)
        return 1000 * worst

    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {None}
    with ThreadPoolExecutor(len(cores)) as threads:
        return max(threads.map(watch, cores))


def parse(path):
    """The cache, key and query of a call to the origin."""
    route, _, query = path.partition("?")
    _, name, key = route.split("/")
    return name, int(key), query


def answer(path, price=100):
    return {"id": parse(path)[1], "made": time.time(), "price": price}


class Stage(Service):
    def __init__(self, *, plain):
        self.plain = plain
        self.fleet = None
        self.processes = []
        self.objects = []  # for each reader, its counts of Python objects

    def _open(self):
        self.origin = self.use(HttpOrigin(answer))
        self._env = {"DRILL_ORIGIN_PORT": str(self.origin.port), "DRILL_FOLDER": str(self.folder)}

    def __exit__(self, kind, error, traceback):
        if os.environ.get("DRILL_LOGS"):
            logs = [f"== {each.log_path.stem}\n{each.log()}" for each in self.processes]
            print(self.fleet.logs() if self.fleet else "", *logs, sep="\n", file=sys.stderr)
        super().__exit__()

    def use(self, server):
        return self._stack.enter_context(server)

    def plan(self, redis, caches, origins, **settings):
        origins = {name: {"url": self.origin.url} | each for name, each in origins.items()}
        self.settings = {"redis": redis.setting, "origins": origins, "caches": caches} | settings
        self.schedule = self.write("schedule.yaml", self.settings)

    def write(self, name, content):
        (path := self.folder / name).write_text(json.dumps(content))
        return path

    def start_fleet(self, *, workers=1, warm=True):
        """Beat and workers. With `warm`, waits until every key that the schedule lists is fresh."""
        if self.plain:
            return
        self.fleet = self.use(Fleet(self.schedule, workers=workers, env=self._env))
        schedule = load_schedule(self.schedule)
        # Under this role it is no member of the fleet, and takes no share of a budget.
        self.runtime = self.use(contextlib.closing(Runtime.connect(schedule, "drill")))
        self._caches = {name: self.runtime.bind(settings) for name, settings in schedule.caches.items()}
        for name, settings in schedule.caches.items() if warm else ():
            keys = len(settings.keep.keys)
            wait_until(lambda name=name, keys=keys: self.fresh(name, keys) == keys, 60, f"{name} to warm up")

    def spawn(self, module, gevent=False, **orders):
        number = len(self.processes)
        orders = {"plain": self.plain, "schedule": str(self.schedule), "number": number} | orders
        patch = ["-m", "gevent.monkey"] if gevent else []
        command = [
            sys.executable,
            *patch,
            "--module" if gevent else "-m",
            module,
            self.write(f"reader-{number}.json", orders),
        ]
        log = self.folder / f"reader-{number}.log"
        self.processes.append(self.use(Process(command, log, cwd=ROOT, env=environment(**self._env))))

    def writer(self):
        """A reader in the drill's own process, to invalidate with."""
        reader = open_reader({"plain": self.plain, "schedule": str(self.schedule)})
        return reader if self.plain else self.use(reader)

    def record_of(self, process):
        if process.wait(60):
            raise ChildProcessError(f"a reader ended with an error:\n{process.log()[-2000:]}")
        return pickle.loads(process.log_path.with_suffix(".record").read_bytes())

    def start_readers(self, *streams, each=None):
        """Every reader runs `streams`, or its own list from `each`. Returns once all are reading."""
        for mine in each or [streams] * READERS:
            self.spawn("drills.traffic", streams=[dataclasses.asdict(stream) for stream in mine])
        for process in self.processes:
            process.wait_for_log("reader is ready")

    def count_objects(self):
        for process in self.processes:
            process.send(signal.SIGUSR1)

    def stop_readers(self, since=0.0, until=math.inf):
        """The reads that were due in this time."""
        for process in self.processes:
            process.send(signal.SIGTERM)
        records = [self.record_of(process) for process in self.processes]
        self.objects = [objects for _, objects in records]
        everything = (Read(*read) for reads, _ in records for read in reads)
        reads = [read for read in everything if since <= read.due < until]
        if os.environ.get("DRILL_LOGS"):
            print(*troubles(reads, since), sep="\n", file=sys.stderr)
        return reads

    def calls(self, name="", since=0.0, until=math.inf):
        """What the origin saw, of one cache or of all."""
        prefix = f"/{name}/" if name else "/"
        return [c for c in list(self.origin.calls) if since <= c.at < until and c.path.startswith(prefix)]

    def call_times(self, name="", since=0.0, until=math.inf):
        return [call.at for call in self.calls(name, since, until)]

    def fresh(self, name, keys, loaded_since=0.0):
        """How many of the keys `range(keys)` are fresh in Redis. Looking loads nothing."""
        entries, now = self._caches[name].entries.reads.fetch(map(str, range(keys))), time.time()
        current = (entry and entry.at(now) for entry in entries.values())
        return sum(bool(e and e.expires_at > now and e.loaded_at > loaded_since) for e in current)

    def scheduled(self, name):
        """The keys in the due index of a single Redis."""
        return {int(text) for page in self._caches[name].index.members(0, None) for text in page}
