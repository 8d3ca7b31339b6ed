"""One load of some keys of one cache: lease, call, encode, fenced commit.

The lease is taken after the budget, so that it is not held while waiting in line. Whatever happens to
the keys meanwhile, the commit decides:

    loader reads v1 ... row becomes v2, invalidate deletes the lease ... commit finds no lease: fenced

The call itself is made by a `BackgroundLoad` on warmer's threads, or by a cached function's caller.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from warmer.errors import InvalidValue, OriginBusy, RetryAfter, Unavailable
from warmer.keys import Key
from warmer.loading.bound import BoundCache
from warmer.loading.health import BreakerOpen
from warmer.loading.jobs import CallResult, Permit
from warmer.loading.trial import start_trial
from warmer.origins import NOT_MODIFIED, BadKey, Blame, Call, Occasion, Scope, Tagged
from warmer.policy import timing
from warmer.policy.dependencies import Inputs
from warmer.policy.failures import Failure
from warmer.store.entry import ABSENT, HARD, SHORT, STAGED, Entry
from warmer.store.ledger import bucket_of
from warmer.store.outcomes import NONE_WILL_DO, NOT_TRIED, Insist, Kind, Lease, Outcome

Outcomes = dict[str, Outcome]
Early = Callable[[Outcomes], object]


def refused(error: Unavailable) -> Outcome:
    return Outcome(
        Kind.REFUSED, None, error, 0, error.failure if isinstance(error, BreakerOpen) else Failure.OUTAGE
    )


class Load:
    """Each key gets one outcome, from whichever method takes it out of `keys`.

    `loaded_after` says, for each key, after when a value must have been loaded to make this load needless.
    """

    def __init__(
        self, cache: BoundCache, keys: dict[str, Key], loaded_after: dict[str, float], lease: Lease
    ) -> None:
        self.cache = cache
        self.keys = keys
        self.loaded_after = loaded_after
        self.lease = lease
        self.occasion: Occasion | None = None
        self.asked_for = True  # by a read that waits for it. Otherwise it is a reload
        self._called_at = math.inf
        self._encoded: dict[str, Entry] = {}
        self._rejected: dict[str, BaseException] = {}

    def take_lease(self) -> Outcomes:
        """Returns the keys that are not this load's to call for."""
        others = self.cache.entries.lease(self.loaded_after, self.lease, want_old=self.cache.revalidates)
        if self.lease.taken_at == math.inf:
            self.lease.taken_at = self.cache.clock.now()
        return self._settle(others)

    def return_lease(self) -> None:
        """Give back a lease that was taken ahead of the budget, to take another later."""
        old = self.lease
        self.cache.entries.release(old, dict.fromkeys(self.keys, NOT_TRIED))
        self.lease = Lease(old.as_of, old.in_turn, old.insist, rest=old.rest)

    def scope(self, texts: Sequence[str], parent: Scope | None) -> Scope:
        settings = self.cache.settings
        origin = settings.origin.name if settings.budgeted else None
        lease = self.lease
        scope = Scope(settings.name, lease.as_of or lease.taken_at, parent, texts, origin, lease.taken_at)
        if occasion := self.occasion or (parent and parent.occasion):
            scope.occasion = occasion._replace(cutover=lease.as_of)
        lease.inputs, lease.unchanged, self._called_at = scope.inputs, 0, time.monotonic()
        return scope

    def call_succeeded(self, permit: Permit, texts: Sequence[str]) -> bool:
        """Hand back the permit. False if the call had been given up."""
        if not permit.reported:
            self.cache.health.succeeded(texts)
        return self.cache.queue.finish(permit, CallResult.OK)

    def call_failed(self, permit: Permit, error: BaseException, scope: Scope) -> bool:
        """Hand back the permit, and tell the origin's breaker what concerns it. False as above."""
        cache, verdict = self.cache, self.cache.blame(error)
        if scope.is_nested(error):
            return cache.queue.finish(permit, CallResult.NEUTRAL)
        if verdict.failure is Failure.ANSWER:
            return self.call_succeeded(permit, ())
        if isinstance(error, RetryAfter):
            cache.queue.throttle(error.seconds)
        cache.count(failed_calls=1)
        asked = isinstance(error, RetryAfter) and not isinstance(error, OriginBusy)
        outage = verdict.failure is Failure.OUTAGE and not asked
        result = CallResult.OUTAGE if outage else CallResult.NEUTRAL
        return cache.queue.finish(
            permit, CallResult.FAILED if verdict is Blame.UNREACHABLE else result, cache.describe(error)
        )

    def suspect_cache(self, error: BaseException, scope: Scope, call: Call) -> None:
        """Tell the cache's breaker that the remaining keys have all failed."""
        cache, verdict = self.cache, self.cache.blame(error)
        elsewhere = verdict is Blame.UNREACHABLE or isinstance(error, RetryAfter) or scope.is_nested(error)
        if elsewhere or verdict is Blame.KEY or verdict.failure is Failure.ANSWER:
            return
        had_value = any(0 < self.loaded_after[text] < NONE_WILL_DO for text in self.keys)
        if cache.health.failed(list(self.keys), verdict.reach, had_value, cache.describe(error)):
            start_trial(cache, verdict.reach, call)

    def encode(self, texts: Sequence[str], values: Sequence[Any], took: float) -> None:
        """`store` must follow."""
        cache, encoded = self.cache, self._encoded
        plain, at, margin = cache.entry, self.lease.taken_at, timing.margin(cache.settings, took)
        for text, value in zip(texts, values, strict=True):
            try:
                encoded[text] = (
                    plain(text, value, at, margin)
                    if value.__class__ is dict
                    else self._entry(text, value, margin)
                )
            except (BadKey, InvalidValue) as error:
                self._rejected[text] = error

    def store(self, scope: Scope, took: float, private: bool = False, early: Early | None = None) -> Outcomes:
        """Commit what was encoded, unless it must not be shared.

        Whatever Redis answers, a value will do for the read that its load began after. So `early` is given
        the values as soon as they are on their way, as if they had been fenced.
        """
        cache, lease = self.cache, self.lease
        loaded, rejected = self._dated(self._encoded, scope), self._rejected
        self._encoded, self._rejected = {}, {}
        cache.load_time += (took - cache.load_time) * (0.2 if cache.load_time else 1.0)
        if private or rejected or scope.read_default or (lease.as_of and scope.mark):
            scope.report_to_parent()
        if private or scope.read_default:
            cache.count(private=len(loaded) * private)
            why = "it read uncommitted data" if private else "it was built on another cache's default"
            kind, error = Kind.PRIVATE if private else Kind.DEFAULTED, Unavailable(f"not stored, as {why}")
            outcomes = self.give_up({text: Outcome(kind, entry, error) for text, entry in loaded.items()})
        elif lease.as_of and scope.mark:  # it has to be staged again, once its inputs have been reloaded
            outcomes = self.give_up({text: Outcome(Kind.FENCED, entry) for text, entry in loaded.items()})
        else:
            lease.inputs_of = self._inputs_by_text(scope, loaded) if scope.inputs_by_key else {}
            if early and not rejected and self._may_answer_early():
                lease.on_sent = partial(
                    early, {text: Outcome(Kind.FENCED, entry) for text, entry in loaded.items()}
                )
            try:
                outcomes = self._settle(cache.entries.commit(lease, loaded))
            finally:
                lease.on_sent = None
            absent = sum([entry.flags & ABSENT for entry in loaded.values()])
            sizes = [len(entry.payload) for entry in loaded.values()]
            cache.count(loaded=len(loaded) - absent, absent=absent, bytes=sum(sizes))
            cache.ledger.sized(loaded, sizes)
        self._count_call(loaded, outcomes, took)
        return outcomes | self.fail(rejected) if rejected else outcomes

    def fail(self, errors: Mapping[str, BaseException]) -> Outcomes:
        cache = self.cache
        distinct = {id(error): error for error in errors.values()}
        told = {at: (cache.describe(error), cache.blame(error).failure) for at, error in distinct.items()}
        failures = {text: told[id(error)] for text, error in errors.items()}
        attempts = cache.entries.release(self.lease, failures)
        answered = [
            t for t, (_, kind) in failures.items() if kind is Failure.ANSWER and cache.settings.function
        ]
        if len(answered) < len(errors):
            cache.count(failed=len(errors) - len(answered))
            cache.ledger.failed(errors.keys() - answered, max(0.0, time.monotonic() - self._called_at))
            if not cache.settings.in_caller or self._may_be_hidden(errors):
                cache.failures.failed(next(iter(distinct.values())), self.keys)
        if unheard := [text for text in answered if text not in attempts and self.loaded_after[text]]:
            cache.invalidate(unheard)  # Redis is away, and still has the old value
        return self._settle(
            {
                text: Outcome(Kind.FAILED, None, error, attempts.get(text) or 1, failures[text][1])
                for text, error in errors.items()
            }
        )

    def give_up(self, outcomes: Outcomes) -> Outcomes:
        """Release keys without a trace in Redis."""
        self.cache.entries.release(self.lease, dict.fromkeys(outcomes, NOT_TRIED))
        return self._settle(outcomes)

    def _may_answer_early(self) -> bool:
        """Only Redis knows whether dependencies or a snapshot still stand, and a `refresh` promises to store.

        A value that is being replaced could be read again until the commit is through.
        """
        lease = self.lease
        unsure = lease.inputs or lease.inputs_of or lease.snapshot_at
        return not (unsure or lease.insist is Insist.TAKE or any(self.loaded_after.values()))

    def _count_call(self, loaded: dict[str, Entry], outcomes: Outcomes, took: float) -> None:
        cache = self.cache
        bucket = bucket_of(took)
        cache.count(calls=1, seconds=took, **{bucket: 1})
        cache.ledger.called(loaded, took, bucket, self.asked_for)
        if not self.asked_for:
            cache.ledger.reloaded(
                [each[0] for each in outcomes.values()].count(Kind.STORED), self.lease.unchanged
            )

    def _may_be_hidden(self, texts: Iterable[str]) -> bool:
        """Otherwise a function's caller gets its exception, and needs no line in the log."""
        settings = self.cache.settings
        return bool(settings.fallback or settings.default or any(self.loaded_after[text] for text in texts))

    def _entry(self, text: str, value: Any, margin: float) -> Entry:
        at = self.lease.taken_at
        if type(value) is BadKey:
            raise value
        if type(value) is Tagged:
            return self.cache.entry(text, value.value, at, margin)._replace(etag=value.etag.encode())
        if value is NOT_MODIFIED:
            old = self.lease.old[text]
            return Entry(
                old.payload, 0, at, at, at + timing.lifetime(self.cache.settings, text), margin, old.etag
            )
        return self.cache.entry(text, value, at, margin)

    def _dated(self, entries: dict[str, Entry], scope: Scope) -> dict[str, Entry]:
        """With the times that the load has shown: an older snapshot, a shorter life, a cutover."""
        lease = self.lease
        if lease.snapshot_at:
            entries = {text: _begun_at(entry, lease.snapshot_at) for text, entry in entries.items()}
        if scope.read_stale or scope.lifetime < math.inf:
            entries = {text: _shortened(entry, scope) for text, entry in entries.items()}
        if scope.ends_at < math.inf:
            entries = {text: _ending_at(entry, scope.ends_at) for text, entry in entries.items()}
        if scope.mark:
            revalidate = self.cache.settings.stale_while_revalidate
            entries = {text: entry.marked(scope.mark, revalidate) for text, entry in entries.items()}
        if lease.as_of:
            entries = {t: e._replace(flags=e.flags | STAGED, as_of=lease.as_of) for t, e in entries.items()}
        return entries

    def _inputs_by_text(self, scope: Scope, texts: Iterable[str]) -> dict[str, Inputs]:
        """Tags that were given for a key which the load does not have count for all of its values."""
        settings, found = self.cache.settings, {}
        unmatched = dict(scope.inputs_by_key)
        for text in texts:
            key = self.keys[text]
            if settings.function and settings.batch and len(settings.key.names) > 1:
                key = key[settings.function.batch_field]
            with contextlib.suppress(KeyError, TypeError):
                found[text] = unmatched.pop(key)
        for inputs in unmatched.values():
            scope.inputs.include(inputs)
        return found

    def _settle(self, outcomes: Outcomes) -> Outcomes:
        if len(outcomes) == len(self.keys):
            self.keys = {}
        else:
            for text in outcomes:
                del self.keys[text]
        return outcomes


def _begun_at(entry: Entry, instant: float) -> Entry:
    earlier = max(0.0, entry.loaded_at - instant)
    at = entry.loaded_at - earlier
    return entry._replace(loaded_at=at, as_of=at, expires_at=entry.expires_at - earlier)


def _ending_at(entry: Entry, instant: float) -> Entry:
    """A value ends when one of its inputs is known to change, as at a cutover."""
    ending = entry.ending_at(instant)
    return entry if ending is entry else ending._replace(flags=ending.flags | SHORT)


def _shortened(entry: Entry, scope: Scope) -> Entry:
    """A value built on a stale one is stale from the start. One with a life of its own ends with that."""
    life, usual = 0.0 if scope.read_stale else scope.lifetime, entry.expires_at - entry.loaded_at
    if life >= usual:
        return entry
    flags = entry.flags | SHORT | (HARD if scope.lifetime < usual else 0)
    return entry._replace(flags=flags, expires_at=entry.loaded_at + life, margin=entry.margin * life / usual)
