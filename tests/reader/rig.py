"""What the readers' tests share: an origin that counts its calls, and readers that stand for processes."""

import asyncio
import contextlib
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import warmer
from tests.support import apart, free_port, wait_until
from warmer.store import entry
from warmer.store.connection import scripts

PATIENCE = 20.0


class Pause:
    """Holds the loads that begin inside its `with` block, after they have read their rows."""

    def __init__(self):
        self.reached, self.over = threading.Event(), threading.Event()

    def wait(self):
        assert self.reached.wait(PATIENCE), "no load began"


class Origin:
    """Every key's row is "v1", unless `rows` says otherwise. An exception in `rows` or `error` is raised."""

    def __init__(self):
        self.rows = {}
        self.error = None
        self.calls = []
        self._pause = None

    def load(self, id):
        return self.load_many([id])[id]

    def load_many(self, ids):
        rows, error, pause = {id: self.rows.get(id, "v1") for id in ids}, self.error, self._pause
        self.calls.append(list(ids))
        if pause:
            pause.reached.set()
            pause.over.wait(PATIENCE * 2)
        for failure in (error, *rows.values()):
            if isinstance(failure, Exception):
                raise failure
        return rows

    def loads(self, id=None):
        """How many calls there were: in all, or for one key."""
        return sum(id is None or id in call for call in self.calls)

    @contextlib.contextmanager
    def paused(self):
        self._pause = pause = Pause()
        try:
            yield pause
        finally:
            self._pause = None
            pause.over.set()

    def let_others_pass(self):
        """Later loads do not join the pause."""
        self._pause = None


class Blocking:
    """An async object whose coroutines run on another thread's loop, so that one test serves both readers."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        attribute = getattr(self._target, "aclose" if name == "close" else name)
        if name == "cache":
            return lambda *args, **options: Blocking(attribute(*args, **options), self._loop)
        if not inspect.iscoroutinefunction(attribute):
            return attribute
        return lambda *args, **options: asyncio.run_coroutine_threadsafe(
            attribute(*args, **options), self._loop
        ).result(PATIENCE * 3)


class Rig(contextlib.ExitStack):
    """Each `reader` has its own connections, local cache and flights, as a process would."""

    def __init__(self, server, flavour="sync", namespace="warmer"):
        super().__init__()
        self.server, self.namespace = server, namespace
        self.origin = Origin()
        self._loop = self._start_loop() if flavour == "async" else None
        self._threads = self.enter_context(ThreadPoolExecutor(64))

    def settings(self, *, redis=None, top=None, limits=None, **cache):
        """A schedule with the cache "item". `top` adds top-level settings, and `limits` the origin's."""
        loader = self.origin.load_many if cache.get("batch") else self.origin.load
        item = {"origin": "db", "key": {"id": "int"}, "ttl": "1h"}
        return {
            "redis": redis or self.server.setting,
            "namespace": self.namespace,
            "origins": {"db": limits or {}},
            "caches": {"item": item | ({} if "http" in cache else {"python": loader}) | cache},
        } | (top or {})

    def reader(self, **options):
        return self.open(self.settings(**options))

    def open(self, settings):
        if self._loop:
            reader = Blocking(apart(warmer.AsyncReader(**settings)), self._loop)
        else:
            reader = apart(warmer.Reader(**settings))
        self.callback(reader.close)
        return reader

    def cache(self, **options):
        return self.reader(**options).cache("item")

    def spawn(self, function, *args):
        return self._threads.submit(function, *args)

    def name(self, id):
        """A key's name on a server that is not a cluster."""
        return f"{self.namespace}:{{0}}:item:v:{id}"

    def age(self, id, seconds):
        """Makes Redis's entry older, so that no test has to outwait a ttl or race with one."""
        with self.server.client() as client:
            raw = client.get(self.name(id))
            definition, stamp = raw[1:7], raw[7:15]
            old = entry.unpack(raw, definition, stamp, float("inf"))
            times = {name: getattr(old, name) - seconds for name in ("loaded_at", "as_of", "expires_at")}
            client.set(self.name(id), entry.pack(old._replace(**times), definition, stamp), keepttl=True)

    def fetches(self):
        """How many reads have reached the server, scripts' own included."""
        return self.server.admin.info("commandstats").get("cmdstat_mget", {}).get("calls", 0)

    def _start_loop(self):
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        self.callback(loop.close)
        self.callback(thread.join)
        self.callback(loop.call_soon_threadsafe, loop.stop)
        return loop


def seen(cache, *key):
    """A read, as (value, source), with "stale" after them if it is."""
    result = cache.lookup(*key)
    return (result.value, result.source, *(["stale"] if result.stale else []))


def hold_locally(cache, *keys):
    for key in keys:
        wait_until(lambda key=key: cache.lookup(key).source == "local", what=f"a local copy of {key}")


def comes_to(cache, key, value):
    wait_until(lambda: cache.get(key) == value, what=f"key {key} to become {value!r}")


def pass_time(seconds):
    """For the few tests that are about real time going by."""
    time.sleep(seconds)


def events(caplog):
    """Without those of readers that close in the background, which earlier tests have left to do so."""
    return [
        getattr(record, "event", None) for record in caplog.records if record.threadName != "warmer-close"
    ]


@contextlib.contextmanager
def announcements(server, namespace="warmer"):
    """The changes that are published from now on, without the ticks."""
    with server.client().pubsub() as listener:
        listener.subscribe(f"{namespace}:changes:0")
        assert listener.get_message(timeout=PATIENCE)["type"] == "subscribe"
        messages = (scripts.decode(listener.get_message(timeout=PATIENCE)["data"]) for _ in range(100))
        yield (message for message in messages if isinstance(message, list))


def fetching(id):
    """Picks the proxy's connections whose latest command is the fetch of this key."""
    return lambda link: b":guard\r\n" in (last := link.sent[-150:]) and f":v:{id}\r\n".encode() in last


@contextlib.contextmanager
def cut_off(proxy):
    """Closes the proxy's connections, and each new one at once, while its server lives on."""
    target, proxy.target = proxy.target, free_port()
    try:
        wait_until(lambda: not proxy.cut())
        yield
    finally:
        proxy.target = target
