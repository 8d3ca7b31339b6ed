"""Processes that cache the same functions, and actors that call them, each with its own connection."""

import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

import msgpack
import pytest

import warmer
from tests.support import apart, wait_until
from tests.transparency.table import GIVE_UP
from warmer.reader.caller import CallerLoads

ORM = os.environ.get("SUITE_ORM", "sqlalchemy")
PATIENCE = 2 * GIVE_UP
READ_COMMITTED, REPEATABLE_READ = "READ COMMITTED", "REPEATABLE READ"

needs_sessions = pytest.mark.skipif(ORM == "django", reason="Django has no identity map")


class Actor:
    """A thread with a connection. Its cached functions read through `price` and `prices`."""

    def __init__(self, database, **session_options):
        self.loads = []  # the ids that each run of a function read
        self.before_read = self.after_read = lambda db: None
        self._steps = ThreadPoolExecutor(1)
        self.thread = self._steps.submit(threading.current_thread).result()
        self.db = self._steps.submit(database.client, **session_options).result()

    def start(self, function, *args):
        def step():
            with self.db.step():
                return function(*args)

        return self._steps.submit(step)

    def do(self, method, *args):
        """Runs a method of its client."""
        return self.start(getattr(self.db, method), *args).result(PATIENCE)

    def call(self, function, *args):
        return self.start(function, self, *args).result(PATIENCE)

    def price(self, id):
        with self._loading([id]):
            return self.db.price(id)

    def prices(self, ids):
        with self._loading(ids):
            return self.db.prices(ids)

    def close(self):
        with self._steps:
            self._steps.submit(self.db.close).result(PATIENCE)

    @contextmanager
    def _loading(self, ids):
        self.loads.append(list(ids))
        self.before_read(self.db)
        try:
            yield
        finally:
            self.after_read(self.db)


class App:
    """One process, at the default settings. warmer is not shown the session: it must find that itself."""

    def __init__(self, redis, namespace):
        self.reader = reader = apart(warmer.Reader(redis=redis.setting, namespace=namespace))
        self._redis = redis

        @reader.cached(ttl="1h", name="price", ignore="actor", tags=["product:{id}"])
        def price(actor, id: int) -> str:
            return actor.price(id)

        @reader.cached(ttl="1h", name="prices", ignore="actor", tags=["product:{ids}"], batch=100)
        def prices(actor, ids: list[int]) -> dict[int, str]:
            return actor.prices(ids)

        @reader.cached(ttl="1h", name="page", ignore="actor", tags=["product:{id}"])
        def page(actor, id: int) -> str:
            return self.render(actor, id)

        @reader.cached(ttl="1h", name="greeting")
        def greeting() -> str:
            return "hello"

        self.price, self.prices, self.page, self.greeting = price, prices, page, greeting
        self.render = lambda actor, id: price(actor, id)

    def invalidate(self, way, id, price=None):
        """Tells the three functions of a changed product, the inner before the outer."""
        if way == "tag":
            self.reader.invalidate_tag(f"product:{id}")
            return
        for cache in map(self.reader.cache, ("price", "prices", "page")):
            if way == "clear":
                cache.clear()
            elif way == "set":
                cache.set(id, price)
            else:
                cache.invalidate(id, soft=way == "soft")

    def catch_up(self):
        """Returns once it has heard all that was announced, since a channel keeps its order."""
        runtime, heard, marker = self.reader._runtime(), threading.Event(), uuid.uuid4().hex
        apply = runtime.apply

        def hears_marker():
            message = msgpack.packb(["the test", "changed", marker, []])
            self._redis.admin.publish(runtime.store.layout.channel, message)
            return heard.wait(1.0)

        runtime.apply = lambda change: heard.set() if change.cache == marker else apply(change)
        try:
            wait_until(hears_marker)
        finally:
            del runtime.apply

    def wait_until_delivered(self):
        """On a busy machine, Redis may answer so late that an invalidation is queued."""
        wait_until(lambda: not self.reader._runtime().store.invalidations.queued)


class Rig(ExitStack):
    def __init__(self, redis, make_database, **database_options):
        super().__init__()
        self.redis, self.namespace = redis, f"shop{uuid.uuid4().hex}"
        self.database = make_database(**database_options)
        self.callback(self.database.close)

    def app(self):
        app = App(self.redis, self.namespace)
        self.callback(app.reader.close)
        return app

    def actor(self, database=None, **session_options):
        actor = Actor(database or self.database, **session_options)
        self.callback(actor.close)
        return actor

    def name(self, suffix):
        return f"{self.namespace}:{{0}}:{suffix}"

    def stored(self):
        """The bytes of every value in Redis, by name."""
        names = self.redis.admin.keys(self.name("p*:v:*"))
        values = names and self.redis.admin.execute_command("MGET", *names, NEVER_DECODE=True)
        return {name: value for name, value in zip(names, values, strict=True) if value}


class Gate:
    """Holds a function, as an actor's `before_read` or `after_read`."""

    def __init__(self):
        self._reached, self._open = threading.Event(), threading.Event()

    def __call__(self, db):
        self._reached.set()
        assert self._open.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._open.set()

    def wait(self):
        assert self._reached.wait(PATIENCE), "no load began"


@contextmanager
def noting_threads(owner=CallerLoads, method="_wait"):
    """Yields a function that returns once some actors have reached a method: by default, that of waiting."""
    original, threads = getattr(owner, method), set()

    def note(*args):
        threads.add(threading.current_thread())
        return original(*args)

    def wait_for(actors):
        wait_until(lambda: all(actor.thread in threads for actor in actors), what=f"calls of {method}")

    with mock.patch.object(owner, method, note):
        yield wait_for
