"""One read of some keys: local cache, Redis, origin, stale value, default, exception.

A read does no waiting of its own. It sorts its keys into `values` and `misses`; the cache's loads then
settle each miss, through `take`, `serve_old` or `give_up`.
"""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from warmer.errors import InvalidValue, RetryAfter, Unavailable
from warmer.keys import Key
from warmer.loading import tracing
from warmer.origins import Bind, Scope, current_scope, open_scopes, resolve, waits
from warmer.policy import freshness
from warmer.policy.failures import Failure, Recourse, recourse
from warmer.policy.freshness import Answer, Copy, Verdict
from warmer.reader import nested
from warmer.reader.flights import Flight
from warmer.reader.item import Item
from warmer.reader.result import Result, Source
from warmer.reader.steps import Steps
from warmer.store import sample
from warmer.store.commits import SHARE_FAILURE
from warmer.store.entry import HARD, OUTDATED, SHORT, SOFTENED, Entry
from warmer.store.interface import Found
from warmer.store.outcomes import ANY_FRESH, NONE_WILL_DO, Insist, Kind, Outcome, SharedFailure

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from warmer.reader.cache_reader import CacheReader

MOST_LOGGED = 200_000
_EXPECT_MISSES_AFTER = 8  # reads in a row that found nothing, as after a flush
_SLOWNESS = {source: rank for rank, source in enumerate(Source)}


class Caller(NamedTuple):
    """What a call of a cached function brings beside its keys."""

    bind: Bind | None
    arguments: tuple[Any, ...]
    is_async: bool
    forced: bool = False  # `refresh`: load whatever is cached, and fall back on nothing
    uncached: bool = False  # load, and neither read nor store


@dataclass(slots=True)
class Miss:
    """A key that needs a load. `old` is the value at hand, and `verdict` says what that is good for."""

    key: Key
    loaded_after: float
    verdict: Verdict = Verdict.UNUSABLE
    old: Item | None = None
    source: Source = Source.REDIS
    insist: Insist = Insist.NO
    alone: bool = False  # it is not to share a flight
    flight: Flight | None = None
    led: bool = False  # this read started the flight
    passed_over: int = 0  # flights whose outcomes were not for this read

    @property
    def can_do_without(self) -> bool:
        """Whether the value at hand may be served while somebody reloads it."""
        return self.verdict is Verdict.DUE or self.verdict is Verdict.REVALIDATE


class Read:
    """`values` has the keys that have a value. `unfetched` are those to ask Redis for."""

    __slots__ = (
        *("_cache", "_entries", "_error", "_keys", "_source", "_stale"),
        *("caller", "defaulted", "inputs", "loop", "misses", "scope", "started", "unfetched", "values"),
        "unread",
    )

    def __init__(self, cache: "CacheReader", keys: dict[str, Key], caller: Caller | None) -> None:
        self._cache = cache
        self._entries: Iterable[Entry | None] = ()
        self._source = Source.LOCAL
        self._stale = False
        self._error: BaseException | None = None
        self.caller = caller
        self.loop: AbstractEventLoop | None = None
        self.started = time.monotonic()
        self.values: dict[str, Any] = {}
        self.misses: dict[str, Miss] = {}
        self.defaulted: dict[str, Key] = {}
        self.unfetched = self._keys = keys
        self.scope = current_scope() if open_scopes else None  # of the load that is reading
        self.inputs: dict[str, nested.Input] = {}  # for that load
        self.unread = False  # its one key is expected to miss, so the lease is to stand in for the read
        if caller and (caller.forced or caller.uncached):
            self.misses = {text: Miss(key, NONE_WILL_DO, insist=Insist.TAKE) for text, key in keys.items()}
            self.unfetched = {}
        elif cache.cold_misses >= _EXPECT_MISSES_AFTER and not self.scope and cache.expects_to_miss(keys):
            self.misses = {text: Miss(key, ANY_FRESH) for text, key in keys.items()}
            self.unfetched, self.unread = {}, True
        elif cache.local.items:
            self.unfetched = self._from_local(keys)

    def result(self, value: Any) -> Result[Any]:
        """Of several keys, it tells of the slowest source and the oldest value."""
        entries = [entry for entry in self._entries if entry]
        now = self._cache.clock.now()
        age = max([0.0, *(now - entry.loaded_at for entry in entries)])
        found = self._source is not Source.DEFAULT and not all(entry.absent for entry in entries)
        stale = self._stale or self._cache.is_unfollowed(self._keys, entries)
        return Result(value, found, stale, age, self._source)

    def fetched(self, found: Found, from_replica: bool) -> None:
        cache, keys = self._cache, self.unfetched
        cache.cold_misses = 0 if any(found.values()) or not found else cache.cold_misses + 1
        if not (cache.local.settings or cache.wants_trial or self.scope):
            keys = self._plain_hits(found)
        answered = Answer.REPLICA if from_replica else Answer.PRIMARY
        for text, key in keys.items():
            self._sort(text, key, found.get(text), answered if text in found else Answer.NOBODY)

    def fetch_after_all(self) -> None:
        """The key that was expected to miss has something stored, or is being loaded. Blocks."""
        self.unread, self.unfetched, self.misses = False, self._keys, {}
        self.fetched(*self._cache.reads.read(self._keys, self._cache.unvouched))
        self._cache.cold_misses = 0

    def settle(self) -> Steps | None:
        """What is left to do before `conclude`. None if the read is over."""
        if self.scope and self.scope.occasion:
            steps = nested.settle_for_event(self._cache, self, self._keys, self.scope)
            return self._awaited(steps, self.scope, self._keys)
        if self.misses:
            steps = self._cache.loads.settle(self)
            if self.scope:
                steps = self._awaited(steps, self.scope, self.misses)
            keys = tracing.api() and sum(not miss.can_do_without for miss in self.misses.values())
            return self._traced(steps, keys) if keys else steps
        self.conclude()
        return None

    def take(self, text: str, outcome: Outcome, own: bool) -> bool:
        """Use a load's outcome. False if the key needs another load."""
        cache, miss = self._cache, self.misses[text]
        if not outcome.entry:
            self.give_up(
                text,
                Unavailable("it was not loaded") if outcome.error is None else outcome.error,
                outcome.failure,
            )
            return True
        if outcome.kind is Kind.DEFAULTED and miss.can_do_without:
            self.serve_old(text)
            return True
        entry, began = cache.current(outcome.entry), self.started + cache.clock.offset
        # A value that was invalidated, or outdated by a cutover, is only for reads that began before that.
        if not entry or (outcome.kind is Kind.FENCED and not own and entry.loaded_at < began):
            return False
        if _ended_before(entry, began, loaded_for_it=own and outcome.kind is not Kind.FOUND):
            miss.loaded_after = entry.loaded_at
            return False
        joined = not own and (outcome.kind is Kind.FOUND or entry.loaded_at < began) and miss.flight
        if joined and cache.dependents.invalidated_since(joined.asked_at, entry):
            return False
        try:
            filled = cache.local.items.get(text)  # as the flight landed
            item = filled if filled and filled.entry is entry else cache.item(text, entry)
        except InvalidValue as error:
            if outcome.kind is Kind.FOUND:
                miss.loaded_after = entry.loaded_at
                return False
            self.give_up(text, error, Failure.ERROR)
            return True
        waited = outcome.kind is not Kind.FOUND or (miss.flight and miss.flight.watched)
        source = (
            Source.DEFAULT if outcome.kind is Kind.DEFAULTED else Source.ORIGIN if waited else Source.REDIS
        )
        stale = entry.outdated or cache.clock.now() >= entry.expires_at
        self._serve(item, source, stale)
        if self.scope:
            asked_at = cache.clock.earliest(miss.flight.asked_at if miss.flight else self.started)
            self.inputs[text] = nested.of_outcome(entry, outcome, asked_at, stale)
        del self.misses[text]
        return True

    def replace(self, text: str, input: nested.Input) -> None:
        """For an event's load, with a newer value or one that is staged."""
        self.values.pop(text, None)
        if (item := self._cache.item(text, input.entry)).found:
            self.values[text] = item.copy()
        self.inputs[text] = input

    def hand_over(self, text: str, value: Any) -> None:
        """Give the caller something that cannot be cached."""
        self.values[text], self._source = value, Source.ORIGIN
        del self.misses[text]

    def serve_old(self, text: str) -> None:
        miss = self.misses.pop(text)
        assert miss.old
        stale = self._judge(miss.old) not in (Verdict.FRESH, Verdict.DUE)
        self._serve(miss.old, miss.source, stale)

    def has_stale(self, miss: Miss) -> bool:
        """Whether there is a value to serve in an outage."""
        return miss.old is not None and self._judge(miss.old) is not Verdict.UNUSABLE

    def may_stop_waiting(self, miss: Miss) -> bool:
        """Whether that value will also do when a load is merely slow. Not so one that was given an end."""
        flags = miss.old.entry.flags if miss.old else 0
        given_an_end = flags & OUTDATED or flags & (HARD | SHORT) == HARD | SHORT
        return self.has_stale(miss) and (not given_an_end or self._cache.bound.failing())

    def give_up(self, text: str, error: BaseException, failure: Failure = Failure.OUTAGE) -> None:
        cache, miss = self._cache, self.misses[text]
        may = recourse(cache.settings, failure)
        if self.caller and self.caller.forced:
            may = Recourse(fresh=False, stale=False, default=False, unavailable=may.unavailable)
        verdict = self._judge(miss.old) if miss.old else Verdict.UNUSABLE
        fresh = verdict in (Verdict.FRESH, Verdict.DUE)
        if verdict is not Verdict.UNUSABLE and (may.fresh if fresh else may.stale):
            self.serve_old(text)
        elif may.default and (cache.settings.fallback is not None or cache.default):
            self.defaulted[text] = self.misses.pop(text).key
        else:
            # Another process's exception cannot be raised here.
            wrapped = may.unavailable or isinstance(error, SharedFailure)
            self.fail(self._unavailable(error) if wrapped else error, failure)

    def fail(self, error: BaseException, failure: Failure) -> None:
        """End the whole read with this exception."""
        self._cache.tally["origin" if failure is Failure.ANSWER else "unavailable"] += 1
        self._error = error
        self.misses.clear()

    def conclude(self) -> None:
        """Once every miss is settled: make the defaults, and tell the load that is reading, if any."""
        cache, scope = self._cache, self.scope
        if scope:
            nested.report(cache, self._keys, self.inputs, scope, cache.clock.earliest(self.started))
        if self._error is not None:
            if scope:
                scope.nested_read_raised(self._error)
            try:
                raise self._error
            finally:
                self._error = None  # its traceback holds this read
        for text, key in self.defaulted.items():
            fields = cache.settings.key.fields(key).values()
            self.values[text] = (
                cache.default() if cache.default else resolve(cache.settings.fallback)(*fields)
            )
            cache.tally["default"] += 1
            self._source = Source.DEFAULT
        if scope:
            scope.read_default |= self._source is Source.DEFAULT

    def _awaited(self, steps: Steps, scope: Scope, texts: Collection[str]) -> Steps:
        with waits.waiting(scope, self._cache.name, texts):
            yield from steps

    def _traced(self, steps: Steps, keys: int) -> Steps:
        with tracing.miss(self._cache.settings, keys) as span:
            yield from steps
            source = Source.DEFAULT if self.defaulted else self._source
            if span and self._error is None:
                span.set_attributes({"warmer.source": source.value, "warmer.stale": self._stale})
            elif self._error is not None:
                tracing.failed(span, self._error)

    def _from_local(self, keys: dict[str, Key]) -> dict[str, Key]:
        local, now, unfetched = self._cache.local, self.started, {}
        entries: list[Entry | None] = []
        self._entries = entries
        for text, key in keys.items():
            item = local.items.get(text)
            if item and (now < item.until or (now < item.valid_until and now < local.renew(item))):
                item.count_read()
                if item.found:
                    self.values[text] = item.copy()
                entries.append(item.entry)
                if self.scope:
                    self._note_input(item, False)
            elif item and now < item.checked_until and (staged := self._cache.cut_over(item, now)):
                self._serve(staged, Source.LOCAL, False)
            else:
                unfetched[text] = key
        return unfetched

    def _plain_hits(self, found: Found) -> dict[str, Key]:
        """Without a local cache, serve the fresh values straight from their bytes. Returns the other keys."""
        cache, values, keys = self._cache, self.values, self.unfetched
        now, decode, as_of = cache.clock.now(), cache.codec.decode, cache.read_as_of
        for text, entry in found.items():
            # No flags, short of its margin, and nothing staged.
            if entry and not entry[1] and now < entry[4] - entry[5] and not entry[7]:
                try:
                    values[text] = decode(entry[0])
                    as_of[text] = entry[3]
                except InvalidValue:
                    pass
        if values:
            cache.tally["redis"] += len(values)
            cache.read_log.extend(values)
            self._source = Source.REDIS
            if len(as_of) > MOST_LOGGED:  # nothing collects them in a process without threads
                as_of.clear()
        if len(values) == len(keys):
            self._entries = found.values()
            return {}
        self._entries = [found[text] for text in values]
        return {text: key for text, key in keys.items() if text not in values}

    def _sort(self, text: str, key: Key, theirs: Entry | None, answer: Answer) -> None:
        """Serve a key, or make it a miss."""
        cache = self._cache
        copy, item, loaded_after = cache.choose(text, theirs, answer, self.started)
        if not item:
            self.misses[text] = Miss(key, loaded_after)
            return
        source = Source.REDIS if copy in (Copy.PRIMARY, Copy.REPLICA) else Source.LOCAL
        verdict = self._judge(item)
        if verdict is Verdict.FRESH and copy is Copy.LOST:
            # Redis needs it back, unless it has been stored since the fetch.
            verdict, loaded_after = Verdict.DUE, theirs.loaded_at if theirs else ANY_FRESH
        elif verdict is Verdict.FRESH and cache.wants_trial and self.caller:
            verdict, cache.wants_trial = Verdict.DUE, False
        if verdict is Verdict.FRESH or (verdict is Verdict.DUE and cache.paused()):
            self._serve(item, source, False)
        elif verdict is Verdict.REVALIDATE and cache.rests(item.entry):
            self._serve(item, source, True)
        else:
            self.misses[text] = Miss(key, loaded_after, verdict, item, source)

    def _judge(self, item: Item) -> Verdict:
        cache = self._cache
        return freshness.judge(
            cache.settings, item.entry, cache.clock.now(), not item.found and cache.closed()
        )

    def _note_input(self, item: Item, stale: bool) -> None:
        stood_at = self._cache.local.stood_until(item, self.started)
        since = max(item.entry.loaded_at, stood_at and self._cache.clock.earliest(stood_at))
        self.inputs[item.text] = nested.Input(item.entry, since, since, stale)

    def _serve(self, item: Item, source: Source, stale: bool) -> None:
        cache = self._cache
        if self.scope:
            self._note_input(item, stale)
        cache.tally[source] += 1
        cache.tally["stale"] += stale
        if item.found:
            self.values[item.text] = item.copy()
        cache.read_log.append((item.text, item.entry.as_of, self._kind_of_use(item, source)))
        if not isinstance(self._entries, list):
            self._entries = list(self._entries)
        self._entries.append(item.entry)
        self._stale |= stale
        if _SLOWNESS[source] > _SLOWNESS[self._source]:
            self._source = source

    def _kind_of_use(self, item: Item, source: Source) -> int:
        flags = item.entry.flags
        kind = flags & sample.ABSENT | (sample.OUTDATED if flags & (OUTDATED | SOFTENED) else 0)
        if source is Source.ORIGIN:
            miss = self.misses[item.text]
            invalidated = miss.insist is Insist.TAKE or (miss.old and miss.old.entry.hard)
            kind |= sample.WAITED | (sample.INVALIDATED if invalidated else 0)
        return kind

    def _unavailable(self, error: BaseException) -> Unavailable:
        # The key stays out of the message: keys may be session ids or addresses.
        cause = error if isinstance(error, Unavailable | SharedFailure) else self._cache.bound.describe(error)
        message = f"cache {self._cache.name!r} has no value for this key: {cause}"
        if isinstance(error, Unavailable):
            unavailable = Unavailable(message, error.reason, error.retry_after)
        elif isinstance(error, RetryAfter):
            unavailable = Unavailable(message, "throttled", error.seconds)
        else:
            reason = "timeout" if isinstance(error, TimeoutError) else "error"
            unavailable = Unavailable(message, reason, SHARE_FAILURE)
        unavailable.__cause__ = error
        return unavailable


def _ended_before(entry: Entry, began: float, loaded_for_it: bool) -> bool:
    """Whether a cutover, a deadline or a dependency had ended a value before the read began."""
    if entry.flags & (OUTDATED | SOFTENED):
        return not loaded_for_it and entry.expires_at + entry.margin * entry.outdated <= began
    if entry.flags & SHORT and (
        loaded_for_it or not entry.dependencies or entry.expires_at <= entry.loaded_at
    ):
        return False  # its own load asked for so short a life
    return entry.hard and entry.expires_at <= began
