"""A reader process: `python -m drills.traffic ORDERS`. It reads until SIGTERM, then saves its record."""

import gc
import itertools
import json
import math
import os
import pickle
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

_MOST_THREADS = 256  # for one stream; past this, reads are turned away, as a web server would
_GRACE = 6.0  # for reads in progress at the end: longer than `wait`
_LONGEST_RUN = 300.0


@dataclass(frozen=True)
class Stream:
    """Reads of one cache by one process. Without `rate`, one thread reads at full speed.

    They are of `keys` keys from 0, `step` apart, or without `keys`, of keys that nobody has read before.
    """

    name: str
    cache: str
    keys: int = 0
    rate: float = 0
    preload: bool = True
    together: int = 1  # new keys in one `get_many`
    opens_at: float = 0.0
    may_be_absent: bool = False
    step: int = 1

    @property
    def among(self):
        return range(0, self.keys * self.step, self.step)


class Traffic:
    def __init__(self, reader, number):
        self.reader = reader
        # A line for each `figures.Read`. As objects, they would pass for a leak in the reader.
        self.record = bytearray()
        self.objects = []
        self.stopping = False
        self._new_keys = itertools.count((number + 1) * 10**9)
        self._random = random.Random(number)

    def prepare(self, stream):
        cache = self.reader.cache(stream.cache)
        keys = list(stream.among) if stream.preload else [next(self._new_keys)]
        self._random.shuffle(keys)
        for key in keys:
            cache.lookup(key)

    def run(self, stream):
        while time.time() < stream.opens_at and not self.stopping:
            time.sleep(min(0.1, max(0.0, stream.opens_at - time.time())))
        (self._paced if stream.rate else self._flat_out)(stream, self.reader.cache(stream.cache))

    def count_objects(self, *_):
        gc.collect()
        self.objects.append(sys.getallocatedblocks())

    def _note(self, *read):
        self.record.extend(json.dumps(read).encode() + b"\n")

    def _paced(self, stream, cache):
        """Reads arrive on a timetable, whether or not the earlier ones have finished."""
        pool, pending, due = ThreadPoolExecutor(_MOST_THREADS), set(), time.time()

        def serve(key, due):
            self._note(stream.name, key, due, *self._read(stream, cache, key))
            pending.discard((key, due))

        while not self.stopping:
            due += 1 / stream.rate
            time.sleep(max(0.0, due - time.time()))
            key = self._random.choice(stream.among) if stream.keys else next(self._new_keys)
            if len(pending) < _MOST_THREADS:
                pending.add((key, due))
                pool.submit(serve, key, due)
            else:
                self._note(stream.name, key, due, due, time.time(), "failed")
        while pending and time.time() < due + _GRACE:
            time.sleep(0.05)
        for key, at in list(pending):
            self._note(stream.name, key, at, at, time.time(), "failed")

    def _flat_out(self, stream, cache):
        """Like reads within one tenth of a second share a record, so none spans a whole second's tick."""
        keys = self._random.sample(stream.among, stream.keys)
        first, times = {}, {}
        for key in itertools.cycle(keys):
            began, ended, source, stale, _, price = seen = self._read(stream, cache, key)
            kind = int(began * 10), int(ended * 10), source, stale, price
            if kind in times:
                times[kind] += 1
            else:
                first[kind], times[kind] = (stream.name, key, began, *seen), 1
            if self.stopping:
                break
        for kind, read in first.items():
            self._note(*read, times[kind])

    def _read(self, stream, cache, key):
        began = time.time()
        try:
            if stream.together > 1:
                cache.get_many([next(self._new_keys) for _ in range(stream.together)])
                return began, time.time(), "origin", False, math.nan, 0
            result = cache.lookup(key)
            ended, value = time.time(), result.value
            if value is None and stream.may_be_absent:
                return began, ended, "absent", False, math.nan, 0
            if value["id"] != key:
                raise LookupError("the value is another key's")
        except Exception:
            return began, time.time(), "failed", False, math.nan, 0
        return began, ended, str(result.source), result.stale, value["made"], value["price"]


def open_reader(orders):
    if orders["plain"]:
        from drills.aside import Reader
    else:
        from warmer import Reader
    return Reader(orders["schedule"])


def main(path):
    orders = json.loads(path.read_text())
    traffic = Traffic(open_reader(orders), orders["number"])
    streams = [Stream(**stream) for stream in orders["streams"]]
    signal.signal(signal.SIGTERM, lambda *_: setattr(traffic, "stopping", True))
    signal.signal(signal.SIGUSR1, traffic.count_objects)
    for stream in streams:
        traffic.prepare(stream)
    threads = [threading.Thread(target=traffic.run, args=(stream,), daemon=True) for stream in streams]
    for thread in threads:
        thread.start()
    print("reader is ready", flush=True)
    limit = time.monotonic() + _LONGEST_RUN
    while not traffic.stopping and time.monotonic() < limit:
        time.sleep(0.1)
    traffic.stopping = True
    for thread in threads:
        thread.join()
    reads = [json.loads(line) for line in bytes(traffic.record).splitlines()]
    path.with_suffix(".record").write_bytes(pickle.dumps((reads, traffic.objects)))
    os._exit(0)  # reads that still hang are already on record as failed


if __name__ == "__main__":
    main(Path(sys.argv[1]))
