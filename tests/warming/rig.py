"""Beat, workers and readers inside the test's process, on real Redis, before an origin that counts calls."""

import contextlib
import itertools
import queue
import threading
import time
from datetime import UTC, datetime
from typing import NamedTuple

import warmer
from tests.support import apart, wait_until
from warmer.config import build_schedule
from warmer.loading import Runtime
from warmer.warming import Dispatcher, Warmer


class Call(NamedTuple):
    at: float
    keys: list
    as_of: float
    concurrency: int
    cache: str


class Origin:
    """Gives `answer(key)`, read on arrival. A call then takes `delay`, and waits until `gate` is set."""

    def __init__(self, answer=lambda key: f"value {key}", delay=0.0):
        self.answer, self.delay = answer, delay
        self.calls = []
        self.active = 0
        self.gate = threading.Event()
        self.gate.set()
        self._lock = threading.Lock()

    def one(self, key):
        return self.many([key])[key]

    def many(self, keys):
        context = warmer.context()
        with self._lock:
            self.active += 1
            self.calls.append(Call(time.time(), keys, context.as_of.timestamp(), self.active, context.cache))
        try:
            values = {key: self.answer(key) for key in keys}
            time.sleep(self.delay)
            self.gate.wait(60)
            return values
        finally:
            with self._lock:
                self.active -= 1

    def cache(self, **settings):
        """The settings of a cache that this origin loads."""
        loader = self.many if "batch" in settings else self.one
        return {
            "origin": "db",
            "key": {"id": "int"},
            "python": loader,
            "ttl": "1h",
            "keep": "none",
        } | settings

    def keys(self, since=0.0):
        return [key for call in list(self.calls) if call.at >= since for key in call.keys]

    def times(self, key):
        return [call.at for call in list(self.calls) if key in call.keys]

    def wait_for(self, keys, since=0.0):
        wait_until(lambda: set(keys) <= set(self.keys(since)), what=f"loads of {keys}")

    def wait_for_calls(self, count):
        wait_until(lambda: len(self.calls) >= count, what=f"{count} calls")


class Staff:
    """One beat and some workers, with a queue in place of the broker. Several may share a `broker`."""

    def __init__(self, schedule, workers=1, beat_schedule=None, beat=True, broker=None):
        self.sent, self.reports = [], []
        self._queue, self._stop = broker or queue.Queue(), threading.Event()
        self._dispatcher = beat and Dispatcher(beat_schedule or schedule)
        self._warmers = [Warmer(schedule) for _ in range(workers)]
        self._threads = [threading.Thread(target=self._work, args=(each,)) for each in self._warmers * 6]
        self._threads += [threading.Thread(target=self._beat)] if beat else []
        for each in (*self._warmers, *self._threads):
            each.start()

    def close(self):
        self._stop.set()
        for each in self._warmers:
            each.close()
        for thread in self._threads:
            thread.join()
        if self._dispatcher:
            self._dispatcher.close()

    def _send(self, nudge):
        self.sent.append(nudge)
        self._queue.put(nudge)

    def _beat(self):
        while not self._stop.wait(self._dispatcher.tick(self._send, self._queue.qsize)):
            pass

    def _work(self, worker):
        while not self._stop.is_set():
            with contextlib.suppress(queue.Empty):
                self.reports.append(worker.run(self._queue.get(timeout=0.1)))


class Rig:
    def __init__(self, redis, stack):
        self.redis, self.stack = redis, stack
        self.schedule = None

    def define(self, *, db=None, events=None, top=None, **caches):
        """Makes the schedule that later parts get. `db` has the settings of the origin of that name."""
        settings = {
            "redis": self.redis.setting,
            "origins": {"db": db or {"rate": 1000}},
        }
        self.schedule = build_schedule(settings | {"caches": caches, "events": events or {}} | (top or {}))
        self.observer = self.runtime("observer")
        return self.schedule

    def own(self, part):
        return self.stack.enter_context(contextlib.closing(part))

    def runtime(self, role):
        return self.own(Runtime.connect(self.schedule, role))

    def start(self, **options):
        return self.own(Staff(self.schedule, **options))

    def worker(self):
        return self.own(Warmer(self.schedule))

    def reader(self):
        """Shares nothing with other readers but Redis, like one in another process."""
        return self.own(apart(warmer.Reader(self.schedule)))

    def bound(self, cache):
        return self.observer.bind(self.schedule.caches[cache])

    def version(self, **settings):
        """A rig for another version of the schedule, on the same Redis."""
        other = Rig(self.redis, self.stack)
        other.define(**settings)
        return other

    def stored(self, cache, keys, at=None):
        """The values in Redis that are fresh now, or will be `at`. Unlike a read, it causes no load."""
        bound, at = self.bound(cache), at or time.time()
        texts = {bound.settings.key.text(key): key for key in keys}
        entries = {text: entry and entry.at(at) for text, entry in bound.entries.reads.fetch(texts).items()}
        return {
            texts[text]: bound.codec.decode(entry.payload)
            for text, entry in entries.items()
            if entry and entry.payload and at < entry.expires_at
        }

    def wait_warm(self, cache, keys, value=None, at=None, timeout=20):
        def cold():
            stored = self.stored(cache, keys, at)
            return [key for key in keys if key not in stored or value not in (None, stored[key])]

        wait_until(lambda: not cold(), timeout, f"{cache} to hold {value or 'values'} for {keys}")

    def kept(self, cache):
        index = self.bound(cache).index
        texts = [text for shard in index.poll(False) for page in index.members(shard, None) for text in page]
        return set(self.bound(cache).parse(texts).values())

    def wait_kept(self, cache, keys):
        wait_until(lambda: self.kept(cache) == set(keys), what=f"{cache} to keep exactly {keys}")

    def budget(self):
        store = self.observer.store
        (app := store.app(self.schedule)).renew(None)
        return store.budget(self.schedule.origins["db"], app)

    def breaker(self):
        return self.budget().state(time.time())


def moment(seconds_ahead):
    """An instant as a schedule's `at`, and as a number."""
    instant = round(time.time() + seconds_ahead, 3)
    return datetime.fromtimestamp(instant, UTC), instant


def sleep_until(instant):
    time.sleep(max(0.0, instant - time.time()))


def gaps(times):
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def busiest(times, window):
    """The most of `times` that fall in any one window."""
    return max(sum(start <= at < start + window for at in times) for start in times)


def fail(error):
    def answer(key):
        raise error

    return answer
