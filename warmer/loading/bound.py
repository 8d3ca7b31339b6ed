"""A cache's settings, bound to its codec, its place in the store and its origin's queue."""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import astuple
from typing import Any

from warmer.codec import Codec, make_codec
from warmer.config import CacheSettings, HttpLoader, NextInBody, PythonLoader, Schedule, SqlLoader
from warmer.errors import ABSENT, InvalidKey, InvalidValue
from warmer.keys import Key
from warmer.loading.failure_log import FailureLog
from warmer.loading.jobs import Executor
from warmer.loading.publication import JsonPublication
from warmer.origins import Blame, Origins, blame, describe, resolve
from warmer.origins.batches import true_batch
from warmer.origins.failures import Rejected
from warmer.origins.usercode import exception_class
from warmer.policy import budget, timing
from warmer.policy.dependencies import ANY_TAG, of_user
from warmer.store import entry as flags
from warmer.store.changes import Change
from warmer.store.entry import Entry
from warmer.store.index import Index
from warmer.store.layout import pages
from warmer.store.store import Store

QUALIFIER = "%@"
"""In a key's text, what follows this tells apart calls with the same arguments, such as two tenants'."""


def fingerprint(cache: CacheSettings, codec: Codec) -> bytes:
    """Differs when two deployments would give different values for one key.

    Addresses and timings are left out: changing those must not make the cache cold.
    """
    loader = cache.loader
    if isinstance(loader, PythonLoader):
        parts: list[Any] = ["python", loader.function if isinstance(loader.function, str) else ""]
    elif isinstance(loader, SqlLoader):
        parts = ["sql", loader.query.strip(), loader.many]
    else:
        parts = ["http", loader.method, loader.path, loader.body, list(loader.select)]
        if loader.headers:
            parts.append(sorted(loader.headers.items()))
        if loader.paged:
            parts.append(astuple(loader.next) if isinstance(loader.next, NextInBody) else loader.next)
        if loader.text:
            parts.append("text")
    if cache.function and cache.function.keyed_by:
        parts.append("key_by")
    if cache.function and cache.batch:
        parts.append("batch")
    described = repr([*parts, cache.key.shape, cache.version, codec.shape, list(cache.tags)])
    return hashlib.sha256(described.encode()).digest()[:6]


class BoundCache:
    """Workers, tools and readers all load through one."""

    def __init__(
        self, cache: CacheSettings, schedule: Schedule, store: Store, executor: Executor, origins: Origins
    ) -> None:
        self.settings = cache
        self.schedule = schedule
        self.name = cache.name
        self.clock = store.clock
        self.origins = origins
        if isinstance(cache.type, str) or isinstance(cache.codec, str):
            origins.setup()
        self.codec = make_codec(resolve(cache.type), resolve(cache.codec))
        self.definition = fingerprint(cache, self.codec)
        self.app = store.app(schedule)
        self.shards = store.shards(schedule, cache, self.definition, self.tags)
        if cache.publish:
            self.shards.publication = JsonPublication(cache, cache.publish, self.codec)
        self.distance = store.link.distance
        self.run = executor.run  # on one of warmer's threads
        self.entries = store.entries(self.shards)
        self.ledger = store.ledger(self.shards)
        self.failures = FailureLog(cache, schedule)
        self.index = Index(self.shards, schedule)
        self.queue = executor.queue(cache.origin, self.app)
        self.health = self.queue.health(cache.name, self.definition, budget.shares_origin(cache, schedule))
        self.revalidates = isinstance(cache.loader, HttpLoader)
        self.batch = cache.batch or 1  # until `prepare` has read the query
        self.load_time = 0.0
        self.prepared = False
        # Encode the instances that the cache's own codec has no type for.
        self.spare_codecs: list[Codec] = []
        self._store = store
        self._validate: Callable[[Any], Any] | None = None
        self._answer_on: tuple[type, ...] = ()
        self._outage_on: tuple[type, ...] = ()
        self._lock = threading.Lock()
        self._after_preparing: list[Callable[[], None]] = []

    def tags(self, text: str) -> list[str]:
        if not self.settings.tags:
            return []
        schema = self.settings.key
        key = schema.parse(text.partition(QUALIFIER)[0])
        return [ANY_TAG, *(of_user(schema.render(template, key)) for template in self.settings.tags)]

    def parse(self, texts: Collection[str]) -> dict[str, Key]:
        """Keys from Redis, less those of a deployment with other key fields, and those that need a caller."""
        schema = self.settings.key
        if not self.settings.function:
            with contextlib.suppress(InvalidKey):
                return {text: schema.parse(text) for text in texts}
        keys = {}
        for text in texts:
            with contextlib.suppress(InvalidKey):
                if QUALIFIER not in text and schema.loadable(key := schema.parse(text)):
                    keys[text] = key
        return keys

    def batches(self, texts: list[str], keys: dict[str, Key]) -> Iterator[list[str]]:
        """The keys that each call may take. A function's must agree in all fields but one."""
        settings = self.settings
        groups = {"": texts}
        if settings.function and settings.batch and len(settings.key.names) > 1:
            groups, at = {}, settings.function.batch_field
            for text in texts:
                others = settings.key.text((*keys[text][:at], None, *keys[text][at + 1 :]))
                groups.setdefault(others, []).append(text)
        return (page for group in groups.values() for page in pages(group, self.batch))

    def blame(self, error: BaseException) -> Blame:
        return blame(error, self._answer_on, self._outage_on)

    def describe(self, error: BaseException) -> str:
        return describe(error, self.schedule)

    def failing(self) -> bool:
        """Whether a load is unlikely to be worth waiting for."""
        return self.queue.failing() or self.health.failing

    def count(self, **amounts: float) -> None:
        self._store.fleet.add(self.name, amounts)

    def invalidate(self, texts: list[str]) -> None:
        self._store.invalidate(Change("dropped", self.name, texts))

    def prepare(self) -> None:
        """Import what a load needs."""
        if self.prepared:
            return
        cache = self.settings
        self.origins.prepare(cache)
        self.batch = true_batch(cache) or 1
        self.prepare_values()
        self._answer_on = tuple(map(exception_class, cache.answer_on))
        self._outage_on = tuple(map(exception_class, cache.outage_on))
        if not (self.codec.shape or cache.function) and (hint := self.origins.result_type(cache)) is not None:
            with contextlib.suppress(InvalidValue):  # the values may still be plain ones
                self.spare_codecs.append(make_codec(hint))
        self.prepared = True

    def when_prepared(self, work: Callable[[], None]) -> None:
        """Do `work` now, or on another thread once `prepare` has been tried."""
        if self.prepared:
            return work()
        with self._lock:
            self._after_preparing.append(work)
            first = len(self._after_preparing) == 1
        if first:
            self.run(self._prepare_and_go_on)

    def _prepare_and_go_on(self) -> None:
        with contextlib.suppress(BaseException):  # each load meets the error again
            self.prepare()
        with self._lock:
            waiting, self._after_preparing = self._after_preparing, []
        for work in waiting:
            work()

    def prepare_values(self) -> None:
        """Import what `entry` needs."""
        if self.settings.validate is not None and not self._validate:
            self.origins.setup()
            self._validate = resolve(self.settings.validate)

    def entry(self, text: str, value: Any, loaded_at: float, margin: float) -> Entry:
        """Raises InvalidValue."""
        if value is ABSENT:
            expires_at = loaded_at + timing.lifetime(self.settings, text, absent=True)
            return Entry(b"", flags.ABSENT, loaded_at, loaded_at, expires_at, 0.0)
        if self._validate:
            self._check(value)
        expires_at = loaded_at + timing.lifetime(self.settings, text)
        try:
            payload = (
                self._encode_typed(value)
                if self.spare_codecs and not self.codec.shape
                else self.codec.encode(value)
            )
        except InvalidValue as error:
            if (function := self.settings.function) and function.unresolved:
                names = " and ".join(function.unresolved)
                advice = f"its return annotation needs {names}: import that outside `if TYPE_CHECKING`"
                raise InvalidValue(f"cannot store the result of {self.name}, as {advice}") from error
            raise InvalidValue(f"{self.name}: {error}") from error.__cause__
        return tuple.__new__(Entry, (payload, 0, loaded_at, loaded_at, expires_at, margin, b"", None, ()))

    def _encode_typed(self, value: Any) -> bytes:
        """Plain values are stored as they are. The spare codecs come before the library types."""
        try:
            return self.codec.encode(value, plain_only=True)
        except InvalidValue:
            pass
        *others, first = reversed(self.spare_codecs)
        for codec in others:
            with contextlib.suppress(InvalidValue):
                return codec.encode(value)
        try:
            return first.encode(value)
        except InvalidValue:
            with contextlib.suppress(InvalidValue):
                return self.codec.encode(value)
            raise

    def _check(self, value: Any) -> None:
        assert self._validate
        try:
            verdict = self._validate(value)
            accepted = verdict is None or bool(verdict)
        except Exception as error:
            raise Rejected(f"validate rejected the value with {type(error).__name__}") from error
        if not accepted:
            raise Rejected("validate rejected the value")
