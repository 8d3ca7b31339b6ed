"""One process's way to its origins."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from warmer.config.settings import (
    CacheSettings,
    HttpLoader,
    KeySet,
    OriginSettings,
    PolledQuery,
    PythonLoader,
    Schedule,
)
from warmer.errors import WarmerError
from warmer.keys import Key
from warmer.origins import python
from warmer.origins.calls import Adapter, Bind, Call, Invocation
from warmer.origins.pages import paged
from warmer.origins.runner import CodeRunner
from warmer.origins.usercode import check_call, exception_class, resolve, run_once

if TYPE_CHECKING:
    from warmer.origins.database import Database, Table
    from warmer.origins.sql import KeyRows

T = TypeVar("T")


class Origins:
    """Makes pools and adapters on first use. Thread-safe; a forked child needs its own.

    There is no lock, because building runs imports, and a module being imported may read a cache.
    Threads that race both build, `setdefault` picks one, and the other has opened nothing.
    """

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.runner = CodeRunner(schedule)
        self._pools: dict[tuple[Any, ...], Any] = {}
        # By identity: settings are unhashable, and two definitions may share a name.
        self._adapters: dict[int, tuple[CacheSettings, Adapter]] = {}

    def setup(self) -> None:
        """Runs the schedule's `setup` hook, unless this process has."""
        if self._schedule.setup is not None:
            run_once(self._schedule.setup)

    def prepare(self, cache: CacheSettings) -> None:
        """Does the slow parts of a first load, such as imports, with no network I/O."""
        self._adapter(cache)

    def load(self, cache: CacheSettings, keys: Sequence[Key], call: Call) -> list[Any]:
        """Makes one call, on this thread; raises if it fails as a whole.

        For each key, gives a value, `ABSENT`, a `BadKey`, a `Tagged` value, `NOT_MODIFIED` or `ALONE`.
        """
        return self._adapter(cache).load(keys, call) if keys else []

    def invocation(self, cache: CacheSettings, keys: Sequence[Key], bind: Bind | None) -> Invocation:
        """A cached function's call, for its caller to make."""
        adapter = self._adapter(cache)
        assert isinstance(adapter, python.PythonAdapter)
        return adapter.invocation(keys, bind)

    def forget(self, cache: CacheSettings) -> None:
        self._adapters.pop(id(cache), None)

    def keys(self, cache: CacheSettings, keyset: KeySet, at: float) -> Iterator[dict[str, Key]]:
        """The declared keys of a set, by their text, in pages. A key may appear in several pages."""
        for page in paged(keyset.keys):
            yield cache.key.texts(page, at)
        if keyset.sql:
            from warmer.origins import sql

            self.setup()
            yield from sql.key_pages(cache, keyset, self.database(cache.origin), at)
        if keyset.python is not None:
            self.setup()
            yield from python.key_pages(cache, keyset.python, self.runner, at, keyset.event_id)

    def key_rows(self, cache: CacheSettings, keyset: KeySet, at: float) -> Iterator["KeyRows"]:
        from warmer.origins import sql

        self.setup()
        yield from sql.key_rows(cache, keyset, self.database(cache.origin), at)

    def poll(self, query: PolledQuery, at: float) -> "Table":
        from warmer.origins import sql

        self.setup()
        return sql.polled_rows(query.sql, self.database(query.origin), at)

    def result_type(self, cache: CacheSettings) -> Any:
        """The type of a value, as a Python loader's annotation gives it; else None."""
        if not isinstance(cache.loader, PythonLoader):
            return None
        self.setup()
        try:
            function = resolve(cache.loader.function)
        except WarmerError:
            return None
        return python.result_type(function, batch=bool(cache.batch))

    def check(self, cache: CacheSettings) -> None:
        """Tries the cache's code, queries and connection, its key sets' too, and loads nothing."""
        schedule, role = self._schedule, f"cache {cache.name!r}"
        if schedule.setup is not None:
            check_call(schedule.setup, "setup")
        self.setup()
        if schedule.around_load is not None:
            check_call(schedule.around_load, "around_load")
        self._adapter(cache).check()
        if cache.fallback is not None:
            check_call(cache.fallback, f"{role}: fallback", cache.key.names)
        if cache.validate is not None:
            check_call(cache.validate, f"{role}: validate", ("value",))
        for ref in (*cache.answer_on, *cache.outage_on):
            exception_class(ref)
        warmed = [event.warm[cache.name] for event in schedule.events.values() if cache.name in event.warm]
        for keyset in (cache.keep, *warmed):
            if keyset.python is not None:
                check_call(keyset.python, f"{role}: key set")
            if keyset.sql:
                from warmer.origins import sql

                sql.check_key_query(cache, keyset, self.database(cache.origin), time.time())

    def database(self, origin: OriginSettings) -> "Database":
        from warmer.origins.sql import open_database

        return self._pool(origin, open_database)

    def close(self) -> None:
        self._adapters.clear()
        pools, self._pools = self._pools, {}
        for pool in list(pools.values()):
            pool.close()
        self.runner.close()

    def _adapter(self, cache: CacheSettings) -> Adapter:
        entry = self._adapters.get(id(cache))
        return (entry or self._adapters.setdefault(id(cache), (cache, self._build(cache))))[1]

    def _build(self, cache: CacheSettings) -> Adapter:
        self.setup()
        loader = cache.loader
        if isinstance(loader, PythonLoader):
            return python.PythonAdapter(cache, loader, self.runner)
        if isinstance(loader, HttpLoader):
            return self._build_http(cache, loader)
        from warmer.origins.sql import SqlAdapter

        return SqlAdapter(cache, loader, self.database(cache.origin))

    def _build_http(self, cache: CacheSettings, loader: HttpLoader) -> Adapter:
        from warmer.origins.http.adapter import HttpAdapter
        from warmer.origins.http.oauth import Tokens
        from warmer.origins.http.transport import Api

        origin, tokens = cache.origin, None
        api = self._pool(origin, Api)
        if auth := origin.auth:  # one for all of the origin's caches, whatever their timeouts
            tokens = self._shared(
                (Tokens, origin.name, origin.url, auth), lambda: Tokens(origin, auth, api.url)
            )
        return HttpAdapter(cache, loader, api, tokens)

    def _pool(self, origin: OriginSettings, make: Callable[[OriginSettings], T]) -> T:
        identity = (make, origin.name, origin.url, origin.timeout, *origin.headers.items())
        return self._shared(identity, lambda: make(origin))

    def _shared(self, identity: tuple[Any, ...], make: Callable[[], T]) -> T:
        pool: T = self._pools.get(identity) or self._pools.setdefault(identity, make())
        return pool
