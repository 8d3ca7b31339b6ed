"""A load that waits in its origin's queue, and then runs on one of warmer's threads."""

import contextvars
import math
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from warmer import transactions
from warmer.config import PythonLoader
from warmer.errors import ABSENT, Unavailable
from warmer.keys import Key
from warmer.loading import tracing
from warmer.loading.bound import BoundCache
from warmer.loading.jobs import CallResult, Job, Permit
from warmer.loading.load import Early, Load, Outcomes, refused
from warmer.loading.meter import attach
from warmer.origins import ALONE, Bind, Blame, Call, OriginTimeout, Scope
from warmer.policy import grace
from warmer.policy.budget import Priority
from warmer.policy.failures import Failure
from warmer.store.outcomes import Insist, Lease

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_NOT_ONE_KEYS_FAULT = (Blame.UNREACHABLE, Blame.OUTAGE, Blame.BROKEN)


class Requester(NamedTuple):
    """All that a background load takes from the read that starts it."""

    scope: Scope | None = None
    loop: "AbstractEventLoop | None" = None
    bind: Bind | None = None
    flask_app: Any = None
    waits: bool = False
    span: tracing.Span = None


class BackgroundLoad(Load, Job):
    """Gives every key exactly one outcome, through one or more calls of `done`.

    Without a `requester` it is a worker's, which loads nothing that it could not store.
    """

    def __init__(
        self,
        cache: BoundCache,
        keys: dict[str, Key],
        loaded_after: dict[str, float],
        priority: Priority,
        deadline: float,
        done: Callable[[Outcomes], None],
        *,
        as_of: float | None = None,
        insist: Insist = Insist.NO,
        requester: Requester | None = None,
        early: Early | None = None,
    ) -> None:
        in_turn = requester is None and priority is Priority.ROUTINE
        super().__init__(cache, keys, loaded_after, Lease(as_of, in_turn, insist))
        if in_turn:
            self.lease.rest = grace.rest(cache.load_time)
        self.asked_for = requester.waits if requester else priority <= Priority.READER
        self.priority = priority
        self.deadline = deadline
        self.health = cache.health
        # A reload behind a read, which may be all that a short script does for its cache.
        self.finishes_at_exit = any(loaded_after.values())
        self.started = False  # no key may come or go
        self.granted = self._refused = self._stood_down = False
        self.leased = False  # it is past the point where it may find its keys busy
        self.spans = [requester.span] if requester else []  # of the reads that it is for
        self._done = done
        self._early = early
        self._leasing = threading.Lock()
        self._returned = False  # from a call that had overrun
        self._needs_redis = requester is None
        self._requester = requester or Requester()
        self._lock = threading.Lock()
        self._parts: list[list[str]] = []  # still to be called; more than one after a split
        self._tries_left = math.inf
        self._present: tuple[Scope, Call]

    def submit(self) -> None:
        # Imports come first, so that a granted call starts at once and the pace holds.
        self.cache.when_prepared(self._join_queue)

    def wanted_for(self) -> Iterable[str]:
        # Nobody waits for a worker's load that has not begun.
        return () if self._needs_redis else list(self.keys)

    def get_ready(self) -> None:
        """Take the lease now, so that the slot is not held for that round trip."""
        with self._lock:
            if self.started or self._stood_down:
                return
            self.started, self.ready_until = True, time.monotonic() + self.cache.distance.soon
        self.cache.run(self._lease_ahead)

    def stand_down(self) -> None:
        self.ready_until, self._stood_down = math.inf, True
        self.cache.run(self._wait_unleased)

    def add(self, text: str, key: Key, loaded_after: float) -> bool:
        """Take another key along, if the load is still waiting and has room."""
        with self._lock:
            if self.started or text in self.keys or len(self.keys) >= self.cache.batch:
                return False
            self.keys[text], self.loaded_after[text] = key, loaded_after
            return True

    def remove(self, text: str) -> bool:
        """Leave a key out, if the load is still waiting. It then gets no outcome."""
        with self._lock:
            if self.started:
                return False
            del self.keys[text], self.loaded_after[text]
            self.started = not self.keys
        if not self.keys:
            self.cache.queue.withdraw(self)
        return True

    def run(self, permit: Permit) -> None:
        with self._lock:
            self.granted = True
        try:
            if self._lease_keys():
                # In an empty context: the loader sees its arguments, and nothing else of any caller's.
                contextvars.Context().run(self._call, permit)
            else:
                self.cache.queue.finish(permit, CallResult.UNUSED)
        except BaseException as error:
            self.cache.queue.finish(permit, CallResult.NEUTRAL)
            self._fail_rest(error)
            raise
        finally:
            self._returned |= permit.overrun
            if self.lease.overrun:
                self.cache.entries.end(self.lease)

    def refuse(self, error: Unavailable) -> None:
        with self._lock:
            may_hold_lease, self.started, self._refused = self.started, True, True
        if may_hold_lease:
            self.cache.run(partial(self._give_up_rest, error))  # the dispatcher must not wait for Redis
        else:
            self._give_up_rest(error)

    def overran(self) -> None:
        origin = self.cache.settings.origin
        error = OriginTimeout.after(origin.name, origin.timeout)
        self.cache.count(failed_calls=1)
        self.suspect_cache(error, *self._present)
        # Retries of a key that hangs would take a slot each. Of a batch, no key can be blamed.
        self.lease.overrun = len(self.keys) == 1
        self._fail_rest(error)
        if self._returned:
            self.cache.entries.end(self.lease)

    def _join_queue(self) -> None:
        queue = self.cache.queue
        if self.cache.distance.far and self.priority <= Priority.READER and queue.has_room():
            self.get_ready()
        queue.submit(self)

    def _give_up_rest(self, error: Unavailable) -> None:
        with self._leasing:
            self._deliver(self.give_up(dict.fromkeys(self.keys, refused(error))))

    def _wait_unleased(self) -> None:
        with self._leasing:
            if self.granted or not self.keys:
                return
            self.return_lease()
            self.leased = False
            with self._lock:
                self.started = self.granted or self._refused

    def _lease_ahead(self) -> None:
        try:
            if not self._lease_keys(ahead=True):
                self.cache.queue.withdraw(self)
        except BaseException as error:
            self._fail_rest(error)
            raise

    def _lease_keys(self, ahead: bool = False) -> bool:
        """Whether any key is left to load."""
        with self._leasing:
            if ahead and self._stood_down:
                return True
            with self._lock:
                self.started = True
            if self.keys and not self.leased:
                others = self.take_lease()
                if self._needs_redis and (unleased := self.keys.keys() - self.lease.stamps.keys()):
                    no_lease = refused(Unavailable("Redis did not grant the lease", "redis"))
                    others |= self.give_up(dict.fromkeys(unleased, no_lease))
                self._deliver(others)
                self.leased = True
                self._parts = [list(self.keys)]
            return bool(self.keys)

    def _call(self, permit: Permit) -> None:
        cache, requester, texts = self.cache, self._requester, self._parts.pop()
        scope, old = self.scope(texts, requester.scope), self.lease.old.get(texts[0])
        is_python = isinstance(cache.settings.loader, PythonLoader)
        meter = attach(scope, cache, permit, len(texts))
        call = Call(
            scope.as_of,
            old.etag.decode() if old and old.etag else None,
            requester.loop,
            restart=True,
            bind=requester.bind,
            flask_app=requester.flask_app,
            then=lambda values: self.encode(texts, values, time.monotonic() - began),
            spend=meter.spend,
            may_defer=True,
        )
        self._present = scope, call
        keys, began = [self.keys[text] for text in texts], time.monotonic()
        permit.begin(cache.settings.origin.timeout)
        try:
            values, private = self._ask_origin(keys, scope, call)
        except BaseException as error:
            self._encoded, self._rejected = {}, {}
            scope.report_to_parent()
            if self.call_failed(permit, error, scope):
                self._failed(texts, error)
            return
        took = time.monotonic() - began
        if not is_python and ALONE in values:
            self._parts += [[text] for text, value in zip(texts, values, strict=True) if value is ALONE]
            texts = [text for text, value in zip(texts, values, strict=True) if value is not ALONE]
            values = [value for value in values if value is not ALONE]
        if self.call_succeeded(permit, texts):
            if not is_python:
                self.encode(texts, values, took)
            self._part_ended(self.store(scope, took, private, self._early if cache.distance.far else None))

    def _ask_origin(self, keys: list[Key], scope: Scope, call: Call) -> tuple[list[Any], bool]:
        """The values, and whether they may show uncommitted writes."""
        cache = self.cache
        cache.prepare()
        if isinstance(cache.settings.loader, PythonLoader):
            transactions.install()
        # A read that does not wait may be over by now, so its span gets a link and no child.
        parent = self._requester.span if self._requester.waits else None
        try:
            with (
                tracing.load(cache.settings, len(keys), self.asked_for, parent, self.spans),
                scope,
                transactions.watch() as usage,
            ):
                values = cache.origins.load(cache.settings, keys, call)
        finally:
            usage.end_own_transactions()
        return values, usage.uncommitted and cache.settings.function is not None

    def _failed(self, texts: list[str], error: BaseException) -> None:
        """Halve a batch to find the key at fault, unless the cache or the origin seems to be."""
        verdict = self.cache.blame(error)
        if self._tries_left == math.inf:
            # Enough to reach one key and try its neighbours. If none of those works, no key is to blame.
            self._tries_left = math.ceil(math.log2(len(texts))) + 4
        origin_is_well = verdict is Blame.KEY or verdict.failure is Failure.ANSWER
        self._tries_left = -1 if origin_is_well else self._tries_left - 1
        if len(texts) == 1 and verdict is Blame.NOT_FOUND and self.cache.settings.function is None:
            self.encode(texts, [ABSENT], 0.0)
            self._part_ended(self.store(self._present[0], self.cache.load_time))
        elif verdict in _NOT_ONE_KEYS_FAULT or not self._tries_left or (len(texts) == 1 and not self._parts):
            if self._tries_left >= 0 or verdict in _NOT_ONE_KEYS_FAULT:
                self.suspect_cache(error, *self._present)
            self._fail_rest(error)
        elif len(texts) == 1:
            self._deliver(self.fail({texts[0]: error}))
            self._call_again()
        else:
            self._parts += [texts[len(texts) // 2 :], texts[: len(texts) // 2]]
            self._call_again()

    def _part_ended(self, outcomes: Outcomes) -> None:
        self._tries_left = -1  # the origin is well, so splitting may go on to the end
        self._deliver(outcomes)
        if self._parts:
            self._call_again()

    def _call_again(self) -> None:
        self.deadline = time.monotonic() + max(5.0, 10 / self.cache.settings.origin.rate)
        self.cache.queue.submit(self)

    def _fail_rest(self, error: BaseException) -> None:
        if self.keys:
            self._deliver(self.fail(dict.fromkeys(self.keys, error)))

    def _deliver(self, outcomes: Outcomes) -> None:
        if outcomes:
            self._done(outcomes)
