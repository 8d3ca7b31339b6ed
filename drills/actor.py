"""A process of the history drill: `python -m drills.actor ORDERS`. It reads and writes at random."""

import hashlib
import json
import os
import pickle
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from drills.checker import DEFAULT, JUNK, Sight, Write
from drills.traffic import open_reader
from warmer.config import load_schedule
from warmer.errors import Unavailable
from warmer.loading.runtime import Runtime
from warmer.store.connection import scripts
from warmer.store.entry import SOFTENED

THREADS = 4
PACE = 300  # operations a second, for each thread

# On `busy`, loads race with writes. `calm` is written so seldom that a missed change would outlive 2 s.
# `brief` is never written: it expires, and its loads fail.
KEYS = {"busy": 24, "calm": 240, "brief": 24}
UNTOUCHED = 40  # the last of `calm`, which are only read
_MIX = {
    ("read", "busy"): 400,
    ("read", "calm"): 400,
    ("read", "brief"): 150,
    **{(kind, "busy"): 10 for kind in ("set", "hard", "soft", "tag")},
    **{(kind, "calm"): 2.5 for kind in ("set", "hard", "soft", "tag")},
    ("clear", "busy"): 0.5,
}
_LOOKS = 0.15  # the share of operations after which the key is looked up in Redis itself


def child_of(process):
    return -1 - process


def remove_fencing():
    """Lets this process commit a load whose lease is gone."""
    original, test = scripts.script, b"local valid = leased and "
    source = original("commit").source
    if test not in source:
        raise LookupError("commit.lua has changed: name its test of the lease here")
    source = source.replace(test, b"local valid = ")
    unfenced = original("commit")._replace(
        source=source, sha=hashlib.sha1(source, usedforsecurity=False).hexdigest()
    )
    scripts.script = lambda name: unfenced if name == "commit" else original(name)


def _identify(value, key):
    """A value's name, and when the origin gave it. Another key's is junk."""
    if value is None:
        return None, None
    if value == DEFAULT:
        return DEFAULT, None
    return (JUNK, None) if value.get("id") != key else (value["name"], value.get("made"))


class Actor:
    def __init__(self, orders):
        self.number, self.plain = orders["number"], orders["plain"]
        self.reader = open_reader(orders)
        self.caches = {name: self.reader.cache(name) for name in KEYS}
        self.sights, self.writes = [], []
        self.pid = os.getpid()
        # The looks go round the proxy.
        if self.plain:
            from drills import aside

            client = aside.connect(json.loads(Path(orders["direct"]).read_text())["redis"], timeout=5)
            self._stored = lambda name, key: (
                json.loads(client.get(aside.name_of(name, key)) or "null"),
                False,
            )
        else:
            schedule = load_schedule(orders["direct"])
            runtime = Runtime.connect(schedule, "drill")
            self._bound = {name: runtime.bind(schedule.caches[name]) for name in KEYS}

    def run(self, operations):
        began = time.time()
        for place, (kind, name) in enumerate(random.choices(list(_MIX), list(_MIX.values()), k=operations)):
            time.sleep(max(0.0, began + place / PACE - time.time()))
            if os.getpid() != self.pid:
                return  # under gevent, a child inherits its parent's threads
            key = random.randrange(KEYS[name] - UNTOUCHED * (name == "calm" and kind != "read"))
            if kind != "read":
                self._write(kind, name, key)
            else:
                self._read(name, key)
            if random.random() < _LOOKS and os.getpid() == self.pid:
                self._look(name, key)

    def fork(self, path):
        """Has a child read beside this process for a moment, and takes its record."""
        if not (child := os.fork()):
            try:
                self.number, self.sights = child_of(self.number), []
                for name in random.choices(["busy", "calm"], k=100):
                    self._read(name, random.randrange(KEYS[name]))
                path.write_bytes(
                    pickle.dumps([sight for sight in self.sights if sight.process == self.number])
                )
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        self.sights += pickle.loads(path.read_bytes())
        path.unlink()

    def _read(self, name, key):
        process, began = self.number, time.time()
        try:
            result = self.caches[name].lookup(key)
            seen = str(result.source), *_identify(result.value, key), result.stale
        except Unavailable:
            seen = "failed", None
        self.sights.append(Sight(process, name, key, began, time.time(), *seen))

    def _look(self, name, key):
        began = time.time()
        value, softened = self._stored(name, key)
        self.sights.append(
            Sight(self.number, name, key, began, time.time(), "store", *_identify(value, key), softened)
        )

    def _stored(self, name, key):
        bound = self._bound[name]
        entry = bound.entries.reads.fetch([str(key)])[str(key)]
        return (bound.codec.decode(entry.payload), bool(entry.flags & SOFTENED)) if entry else (None, False)

    def _write(self, kind, name, key):
        cache, value = self.caches[name], os.urandom(8).hex() if kind == "set" else None
        keys = tuple(range(KEYS[name])) if kind == "clear" else (key,)
        began = time.time()
        if kind == "set":
            taken = cache.set(key, {"id": key, "name": value})
        elif self.plain:
            taken = cache.invalidate_many(keys)
        elif kind == "clear":
            taken = cache.clear()
        elif kind == "tag":
            taken = self.reader.invalidate_tag(f"{name}:{key}")
        else:
            taken = cache.invalidate(key, soft=kind == "soft")
        self.writes.append(Write(self.number, kind, name, keys, began, time.time(), taken, value))


def main(path):
    orders = json.loads(path.read_text())
    if not orders["fenced"]:
        remove_fencing()
    actor = Actor(orders)
    print("reader is ready", flush=True)
    with ThreadPoolExecutor(THREADS) as pool:
        runs = [pool.submit(actor.run, -(-orders["operations"] // THREADS)) for _ in range(THREADS)]
        while wait(runs, timeout=2).not_done:
            if orders["forks"]:
                actor.fork(path.with_suffix(".child"))
        for run in runs:
            run.result()
    path.with_suffix(".record").write_bytes(pickle.dumps((actor.sights, actor.writes)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
