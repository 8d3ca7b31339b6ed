"""One load of some keys of one cache, from the budget's grant to the fenced commit.

The lease is taken after the budget, so that it is not held while waiting in line. Whatever happens to
the keys meanwhile, the commit decides:

    loader reads v1 ... row becomes v2, invalidate deletes the lease ... commit finds no lease: fenced
"""

import contextvars
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from warmer.errors import InvalidValue, RetryAfter, Unavailable
from warmer.keys import Key
from warmer.loading.bound import BoundCache
from warmer.loading.gate import Gate, Job, Permit
from warmer.loading.runtime import Runtime
from warmer.origins import NOT_MODIFIED, BadKey, Blame, Call, OriginTimeout, Tagged, blame, describe
from warmer.policy import timing
from warmer.policy.budget import Priority
from warmer.store.entries import Kind, Lease, Outcome
from warmer.store.entry import ABSENT, STAGED, Entry

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

log = logging.getLogger("warmer")

_calling: contextvars.ContextVar[frozenset[str]] = contextvars.ContextVar(
    "warmer_calling", default=frozenset()
)


def priority_here(origin: str, priority: Priority) -> Priority:
    """A loader that waits for another cache of its origin would wait for its own slot."""
    return Priority.NESTED if priority is Priority.READER and origin in _calling.get() else priority


@contextmanager
def calling(origin: str) -> Iterator[None]:
    token = _calling.set(_calling.get() | {origin})
    try:
        yield
    finally:
        _calling.reset(token)


class Load(Job):
    """Gives every key exactly one outcome, through one or more calls of `done`.

    `newer` says, for each key, after when a value must have been loaded to make this load needless.
    """

    def __init__(
        self,
        runtime: Runtime,
        cache: BoundCache,
        keys: dict[str, Key],
        newer: dict[str, float],
        priority: Priority,
        deadline: float,
        done: Callable[[dict[str, Outcome]], None],
        *,
        as_of: float | None = None,
        needs_redis: bool = False,
        context: contextvars.Context | None = None,
        loop: "AbstractEventLoop | None" = None,
    ) -> None:
        self.priority = priority
        self.deadline = deadline
        self.gate: Gate = runtime.gate(cache.settings.origin)
        self.started = False
        self.leased = False  # it is past the point where it may find its keys busy
        self._runtime = runtime
        self._cache = cache
        self._keys = keys
        self._newer = newer
        self._done = done
        self._needs_redis = needs_redis
        self._context = context or contextvars.Context()
        self.loop = loop
        self._lease = Lease(as_of, in_turn=needs_redis and priority is Priority.ROUTINE)
        self._lock = threading.Lock()
        self._parts: list[list[str]] = []  # still to be called; more than one after a split
        self._tries_left = math.inf

    def submit(self) -> None:
        self.gate.submit(self)

    def add(self, text: str, key: Key, newer: float) -> bool:
        """Take another key along, if the load is still waiting and has room."""
        with self._lock:
            if self.started or text in self._keys or len(self._keys) >= (self._cache.settings.batch or 1):
                return False
            self._keys[text], self._newer[text] = key, newer
            return True

    def remove(self, text: str) -> bool:
        """Leave a key out, if the load is still waiting. It then gets no outcome."""
        with self._lock:
            if self.started:
                return False
            del self._keys[text], self._newer[text]
            self.started = not self._keys
        if not self._keys:
            self.gate.withdraw(self)
        return True

    def prepare(self) -> None:
        self._cache.prepare()

    def run(self, permit: Permit) -> None:
        try:
            if self._parts or self._take_lease():
                self._call(permit)
            else:
                self.gate.finish(permit, "unused")
        except BaseException as error:
            self.gate.finish(permit, "neutral")
            self._fail_rest(error)
            raise

    def refuse(self, error: Unavailable) -> None:
        with self._lock:
            self.started = True
        outcomes = dict.fromkeys(self._keys, Outcome(Kind.REFUSED, error=error))
        self._cache.entries.release(self._lease, dict.fromkeys(outcomes, ""))
        self._deliver(outcomes)

    def overran(self) -> None:
        origin = self._cache.settings.origin
        self._fail_rest(OriginTimeout.after(origin.name, origin.timeout))

    def _take_lease(self) -> bool:
        """Whether any key is left to load."""
        with self._lock:
            self.started = True
        lease, cache = self._lease, self._cache
        others = cache.entries.lease(self._newer, lease, want_old=cache.revalidates)
        if lease.stamps:
            self._runtime.hold(self, cache.entries, lease)
        if self._needs_redis and len(lease.stamps) + len(others) < len(self._keys):
            refused = Outcome(Kind.REFUSED, error=Unavailable("Redis did not grant the lease", "redis"))
            others.update(
                {text: refused for text in self._keys if text not in lease.stamps and text not in others}
            )
        if lease.taken_at == math.inf:
            lease.taken_at = self._runtime.clock.now()
        self._deliver(others)
        self.leased = True
        self._parts = [list(self._keys)]
        return bool(self._keys)

    def _call(self, permit: Permit) -> None:
        texts, lease = self._parts.pop(), self._lease
        old = lease.old.get(texts[0])
        etag = old.etag.decode() if old and old.etag else None
        call = Call(lease.as_of or lease.taken_at, etag, self.loop, restart=True)
        keys = [self._keys[text] for text in texts]
        self.gate.begin(permit)
        began = time.monotonic()
        try:
            values = self._context.run(self._ask_origin, keys, call)
        except BaseException as error:
            self._failed(permit, texts, error)
            return
        took = time.monotonic() - began
        if not self.gate.finish(permit, "ok"):
            return
        self._tries_left = -1  # the origin is well, so splitting may go on to the end
        self.gate.acquit(self._cache.name, texts)
        self._store(texts, values, took)
        if self._parts:
            self._call_again()

    def _ask_origin(self, keys: list[Key], call: Call) -> list[Any]:
        self._cache.prepare()
        with calling(self._cache.settings.origin.name):
            return self._runtime.origins.load(self._cache.settings, keys, call)

    def _call_again(self) -> None:
        self.deadline = time.monotonic() + max(5.0, 10 / self.gate.origin.rate)
        self.gate.submit(self)

    def _failed(self, permit: Permit, texts: list[str], error: BaseException) -> None:
        """Halve a batch to find the key at fault, unless the origin itself seems to be."""
        verdict = blame(error)
        if self._tries_left == math.inf:
            # Enough to reach one key and try its neighbours. If none of those works, no key is to blame.
            self._tries_left = math.ceil(math.log2(len(texts))) + 4
        self._tries_left -= 1
        hopeless = verdict is Blame.OUTAGE or (verdict is Blame.UNKNOWN and self._tries_left == 0)
        last = hopeless or (len(texts) == 1 and not self._parts)
        if isinstance(error, RetryAfter):
            self.gate.pacer.throttle(error.seconds)
            counts = False
        elif verdict is Blame.UNKNOWN:
            counts = last and self._tries_left >= 0 and self.gate.is_news(self._cache.name, list(self._keys))
        else:
            counts = verdict is Blame.OUTAGE
        if not self.gate.finish(
            permit, "failed" if counts else "neutral", describe(error, self._runtime.schedule)
        ):
            return
        self._runtime.fleet.add(self._cache.name, {"failed_calls": 1})
        if last:
            self._fail_rest(error)
            return
        if len(texts) == 1:
            self._fail({texts[0]: error})
        else:
            self._parts += [texts[len(texts) // 2 :], texts[: len(texts) // 2]]
        self._call_again()

    def _store(self, texts: list[str], values: list[Any], took: float) -> None:
        cache, lease = self._cache, self._lease
        margin = timing.margin(cache.settings, took)
        loaded: dict[str, Entry] = {}
        errors: dict[str, BaseException] = {}
        plain, at = cache.entry, lease.taken_at
        for text, value in zip(texts, values, strict=True):
            try:
                loaded[text] = (
                    plain(text, value, at, margin)
                    if value.__class__ is dict
                    else self._entry(text, value, margin)
                )
            except (BadKey, InvalidValue) as error:
                errors[text] = error
        if lease.as_of:
            loaded = {
                text: e._replace(flags=e.flags | STAGED, as_of=lease.as_of) for text, e in loaded.items()
            }
        outcomes = cache.entries.commit(lease, loaded)
        cache.load_time += (took - cache.load_time) * (0.2 if cache.load_time else 1.0)
        absent = sum([entry.flags & ABSENT for entry in loaded.values()])
        size = sum([len(entry.payload) for entry in loaded.values()])
        amounts = {
            "calls": 1,
            "seconds": took,
            "loaded": len(loaded) - absent,
            "absent": absent,
            "bytes": size,
        }
        self._runtime.fleet.add(cache.name, amounts)
        self._deliver(outcomes)
        if errors:
            self._fail(errors)

    def _entry(self, text: str, value: Any, margin: float) -> Entry:
        at = self._lease.taken_at
        if isinstance(value, BadKey):
            raise value
        if isinstance(value, Tagged):
            return self._cache.entry(text, value.value, at, margin)._replace(etag=value.etag.encode())
        if value is NOT_MODIFIED:
            old = self._lease.old[text]
            return Entry(
                old.payload, 0, at, at, at + timing.lifetime(self._cache.settings, text), margin, old.etag
            )
        return self._cache.entry(text, value, at, margin)

    def _fail_rest(self, error: BaseException) -> None:
        if self._keys:
            self._fail(dict.fromkeys(self._keys, error))

    def _fail(self, errors: dict[str, BaseException]) -> None:
        cache = self._cache
        described = {id(error): error for error in errors.values()}
        texts = {identity: describe(error, self._runtime.schedule) for identity, error in described.items()}
        attempts = cache.entries.release(
            self._lease, {text: texts[id(error)] for text, error in errors.items()}
        )
        self._runtime.fleet.add(cache.name, {"failed": len(errors)})
        if time.monotonic() > cache.complained_at + 30 or not cache.complained_at:
            cache.complained_at = time.monotonic()
            extra = {"event": "load_failed", "cache": cache.name}
            log.warning("Loading %s fails: %s", cache.name, next(iter(texts.values())), extra=extra)
        self._deliver(
            {t: Outcome(Kind.FAILED, None, error, attempts.get(t, 1)) for t, error in errors.items()}
        )

    def _deliver(self, outcomes: dict[str, Outcome]) -> None:
        if len(outcomes) == len(self._keys):
            self._keys = {}
            self._runtime.let_go(self)
        else:
            for text in outcomes:
                del self._keys[text]
        if outcomes:
            self._done(outcomes)
