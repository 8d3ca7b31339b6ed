"""One task's turn at a cache's queues: claim what is due, load it, and say when it is next due."""

import contextlib
import math
import queue
import random
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from warmer.errors import RedisUnavailable
from warmer.loading.background_load import BackgroundLoad
from warmer.loading.bound import BoundCache
from warmer.loading.runtime import Runtime
from warmer.origins import Occasion
from warmer.policy import budget, grace, timing, windows
from warmer.policy.budget import Priority
from warmer.policy.failures import Failure
from warmer.store.entry import ABSENT, HARD, LAGGED, SHORT, Entry
from warmer.store.index import CLAIM, DUE, URGENT, WANTED, Claim, pinned, staged_for
from warmer.store.index_state import ShardState
from warmer.store.layout import PAGE
from warmer.store.outcomes import ANY_FRESH, Kind, Outcome
from warmer.warming.agenda import held

TURN = 2.0
"""Seconds for which a task takes on new keys. Short, so that one cache cannot starve the others."""

_LINGER = 0.1  # a task waits for work that is due this soon, rather than end and be sent again
_LAST_WAIT = 3.0
_LONGEST_AFTER_ANSWER = 60.0
_MOST_URGENT_ATTEMPTS = 10
_UNSHARED_BACKOFF = 3  # a value that could not be stored rests as if it had failed this often


class Drain:
    def __init__(self, runtime: Runtime, cache: BoundCache) -> None:
        self._runtime = runtime
        self._cache = cache
        self._settings = settings = cache.settings
        self._clock = runtime.clock
        self._cycle = timing.cycle(settings)
        self._head_start = timing.head_start(settings)
        self._finished: queue.SimpleQueue[tuple[Claim, dict[str, Outcome]]] = queue.SimpleQueue()
        self._claims: dict[int, Claim] = {}
        self._in_hand: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._error: BaseException | None = None
        self._failed: deque[str] = deque(maxlen=1000)  # the keys that its message may name
        self._refused = False
        self._routine = True
        self._polled = False

    def run(self, turn_over: Callable[[], None]) -> dict[str, Any]:
        ends_at = time.monotonic() + TURN
        while (left := ends_at - time.monotonic()) > 0 and not self._refused and not self._runtime.closed:
            wait = self._claim()
            if wait > _LINGER and not self._claims:
                break
            self._collect(min(wait, left, _LINGER))
        turn_over()
        while self._claims and (left := ends_at + _LAST_WAIT - time.monotonic()) > 0:
            self._collect(min(left, _LINGER))
        report: dict[str, Any] = {"cache": self._cache.name}
        report |= {name: self._counts[name] for name in ("loaded", "absent", "failed")}
        if self._error:
            report["error"] = self._cache.failures.describe(self._error, self._cache.parse(self._failed))
        if self._claims:
            # Loads of minutes go on without the task, which would otherwise hold a worker's slot.
            report["still_loading"] = self._in_hand.total()
            self._runtime.pool.run(self._see_out)
        return report

    def _see_out(self) -> None:
        while self._claims and not self._runtime.closed:
            self._collect(0.5)

    def _claim(self) -> float:
        """Start loads for what is due. Returns how long it is until there may be more to start."""
        settings, now = self._settings, self._clock.now()
        paused = self._runtime.fleet.paused_until(settings.name, settings.origin.name) > now
        # The first poll sees to it that this revision has an index.
        states, self._polled = self._cache.index.poll(repair=not self._polled), True
        self._routine = settings.refresh == "routine" or held(states, now)
        in_force = (
            replace(settings, origin=windows.in_force(settings.origin, now))
            if settings.origin.windows
            else settings
        )
        names = {name for state in states.values() for name in state.queues}
        wait = math.inf
        for name in sorted(names & {WANTED} if paused else names):
            first = min(state.queues[name].first for state in states.values() if name in state.queues)
            room = budget.window(
                in_force, self._cache.load_time, self._cache.distance.round_trip
            ) - math.ceil(self._in_hand[name] / (settings.batch or 1))
            if first > now:
                wait = min(wait, first - now)
            elif room > 0:
                started = self._start(name, room, states, now)
                # With nothing started, what is due is being loaded by a reader.
                wait = min(wait, 0.0 if started else _LINGER / 2)
        return wait

    def _start(self, name: str, room: int, states: dict[int, ShardState], now: float) -> bool:
        cache, batch = self._cache, self._settings.batch or 1
        horizon = now
        if name not in (URGENT, WANTED):
            # A key that is taken early must not skip the slot that would renew its staged value.
            cuts = [
                cut for state in states.values() for source in state.sources.values() for cut in source.cuts
            ]
            horizon = min([now + timing.earliness(self._settings), *(cut for cut in cuts if cut > now)])
        ready = {
            at: s.queues[name]
            for at, s in states.items()
            if name in s.queues and s.queues[name].first <= horizon
        }
        due = max(1, sum(each.due for each in ready.values()))
        # Whole batches for what is due, filled up with what nearly is.
        total = min(room, math.ceil(due / batch), max(1, PAGE // batch)) * batch if batch > 1 else room
        claim = cache.index.claim(
            name, _shares(total, {at: (q.first, q.due) for at, q in ready.items()}), horizon, now
        )
        keys = cache.parse(claim.due)
        if len(keys) < len(claim.due):
            # They came from a revision with other key fields.
            cache.index.settle((claim, {text: None for text in claim.due if text not in keys}))
            claim.due = {text: claim.due[text] for text in keys}
        if not keys:
            return False
        self._claims[id(claim)] = claim
        self._in_hand[name] += len(keys)
        priority = {DUE: Priority.ROUTINE, WANTED: Priority.READER}.get(name, Priority.EVENT)
        # Between events, a slot left over from a hold reloads only a value that is about to end.
        between_events, last_call = name == DUE and not self._routine, cache.index.last_call
        lasting = now - self._settings.ttl + 2 * last_call if last_call else ANY_FRESH
        # No value is from after a slot that is still to come, so a recent one will do for such a key.
        loaded_after = claim.due | {
            text: at - self._head_start
            for text, at in claim.due.items()
            if at > now and name == DUE and timing.is_slot(text, self._cycle, at)
        }
        deadline = time.monotonic() + max(TURN, min(2 / self._settings.origin.rate, 10.0))
        for page in cache.batches(
            sorted(keys, key=claim.due.__getitem__) if len(ready) > 1 else list(keys), keys
        ):
            load = BackgroundLoad(
                cache,
                {text: keys[text] for text in page},
                {text: lasting if between_events else loaded_after[text] for text in page},
                priority,
                deadline,
                partial(self._done, claim),
                as_of=staged_for(name),
            )
            if priority is Priority.EVENT:
                load.occasion = self._occasion(max(claim.due[text] for text in page))
            load.submit()
        return True

    def _occasion(self, due_since: float) -> Occasion:
        events = [each for each in self._runtime.schedule.events.values() if self._cache.name in each.warm]
        warmed = [(name, keys.cutover) for event in events for name, keys in event.warm.items()]
        staged = frozenset(name for name, cutover in warmed if cutover)
        return Occasion(min(due_since, self._clock.now()), frozenset(name for name, _ in warmed), staged)

    def _done(self, claim: Claim, outcomes: dict[str, Outcome]) -> None:
        self._finished.put((claim, outcomes))

    def _collect(self, timeout: float) -> None:
        """Wait for outcomes, settle them, and renew the claims on the rest."""
        gathered: dict[int, dict[str, Outcome]] = {}
        try:
            claim, outcomes = self._finished.get(timeout=max(timeout, 0.0))
            if not self._settings.batch and self._in_hand.total() > self._settings.origin.concurrency:
                time.sleep(0.005)  # several keys to a round trip
            while True:
                gathered.setdefault(id(claim), {}).update(outcomes)
                claim, outcomes = self._finished.get_nowait()
        except queue.Empty:
            pass
        moves = []
        for identity, outcomes in gathered.items():
            claim = self._claims[identity]
            self._mark_found(outcomes)
            moves.append((claim, self._next_times(claim, outcomes)))
            self._in_hand[claim.queue] -= len(outcomes)
            if not claim.due:
                del self._claims[identity]
        now = self._clock.now()
        ending, mark = (
            [claim for claim in self._claims.values() if claim.mark - now < CLAIM / 2],
            pinned(now + CLAIM),
        )
        self._cache.index.settle(*moves, *((claim, dict.fromkeys(claim.due, mark)) for claim in ending))
        for claim in ending:
            claim.mark = mark

    def _mark_found(self, outcomes: dict[str, Outcome]) -> None:
        """A lease sees no dependency, and would find such a value good at every turn."""
        found = [
            (text, each.entry) for text, each in outcomes.items() if each.kind is Kind.FOUND and each.entry
        ]
        with contextlib.suppress(RedisUnavailable):
            if ended := [text for text, e in found if e.dependencies and (e.outdated or e.softened)]:
                self._cache.entries.reads.outdate_dependents(ended)
            if self._settings.publish:  # whoever stored them may have another schedule
                self._cache.entries.publish([text for text, _ in found])

    def _next_times(self, claim: Claim, outcomes: dict[str, Outcome]) -> dict[str, float | None]:
        times: dict[str, float | None] = {}
        routine, stored = self._routine and claim.queue == DUE, Kind.STORED
        usual_margin, usual = self._settings.refresh_ahead, 0
        for text, outcome in outcomes.items():
            was_due, entry = claim.due.pop(text), outcome.entry
            if (
                routine
                and outcome.kind is stored
                and entry
                and not entry.flags
                and entry.margin == usual_margin
            ):
                usual += 1
                served = entry.loaded_at + self._head_start
                times[text] = timing.next_slot(text, self._cycle, served if served > was_due else was_due)
            else:
                times[text] = self._next(claim, text, was_due, outcome)
        self._counts["loaded"] += usual
        return times

    def _next(self, claim: Claim, text: str, was_due: float, outcome: Outcome) -> float | None:
        """When the key is next due in the claim's queue; None for never."""
        kind, entry = outcome.kind, outcome.entry
        if entry and (kind is Kind.STORED or kind is Kind.FOUND):
            if kind is Kind.STORED:
                self._counts["absent" if entry.flags & ABSENT else "loaded"] += 1
            if entry.outdated or entry.softened:  # it was invalidated as it loaded, or is resting
                pause = grace.again(entry.mark if kind is Kind.STORED else None, now := self._clock.now())
                return pinned(now + pause) if claim.queue != WANTED else None
            ended = entry.expires_at <= (now := self._clock.now()) and not entry.staged
            if ended and entry.flags & (HARD | SHORT) == HARD:
                return now  # a cutover passed while it loaded
            return None if claim.queue in (URGENT, WANTED) else self._slot(claim.queue, text, was_due, entry)
        if kind is Kind.FAILED and outcome.failure is Failure.ANSWER and self._settings.function:
            self._counts["absent"] += 1  # such as DoesNotExist: nothing is stored, and nothing is wrong
            rest = min(max(self._settings.missing_ttl, 1.0), _LONGEST_AFTER_ANSWER)
            return pinned(self._clock.now() + rest) if claim.queue not in (URGENT, WANTED) else None
        if kind in (Kind.FAILED, Kind.DEFAULTED, Kind.PRIVATE):
            self._counts["failed"] += 1
            self._error = outcome.error
            self._failed.append(text)
            if claim.queue == WANTED or (claim.queue == URGENT and outcome.attempts >= _MOST_URGENT_ATTEMPTS):
                return None
            return pinned(
                self._clock.now() + timing.backoff(outcome.attempts or _UNSHARED_BACKOFF, self._cycle)
            )
        if kind is Kind.UNSTORED:
            self._refused = True
            return pinned(self._clock.now() + random.uniform(1.0, 3.0))
        self._refused = self._refused or kind is Kind.REFUSED
        return was_due

    def _slot(self, name: str, text: str, was_due: float, entry: Entry) -> float | None:
        cutover = None if name == DUE else staged_for(name)
        if entry.staged:
            entry = entry.at(cutover or self._clock.now()) or entry
        length = self._cycle
        if entry.flags or entry.margin > self._settings.refresh_ahead * 1.001:
            ahead = max(entry.margin, self._settings.refresh_ahead)
            length = timing.cycle(self._settings, ahead, absent=bool(entry.flags & ABSENT))
        if entry.flags & ABSENT:
            after = max(entry.loaded_at, min(was_due, self._clock.now()))
            slot = pinned(timing.next_absent_slot(self._settings, text, length, after))
        else:
            # A key that was taken early has had the slot that it was taken for.
            slot = timing.next_slot(text, length, max(entry.loaded_at + self._head_start, was_due))
        if cutover:
            return slot if slot < cutover else timing.NEVER  # it stays, for an invalidation to find
        if entry.flags & (ABSENT | SHORT) == ABSENT and self._settings.missing_ttl:
            return slot if entry.flags & (HARD | LAGGED) == HARD else min(slot, pinned(entry.expires_at))
        if entry.flags & LAGGED:
            return pinned(min(slot, entry.expires_at))
        if entry.flags & SHORT and self._routine:
            rest = timing.backoff(_UNSHARED_BACKOFF if entry.expires_at <= entry.loaded_at else 1, length)
            return pinned(min(slot, max(entry.expires_at - entry.margin, entry.loaded_at + rest)))
        # A revision with a shorter ttl may have stored the value.
        ends_at = math.inf if entry.flags & (HARD | SHORT | ABSENT) else entry.expires_at
        if self._routine:
            return slot if slot <= ends_at else ends_at - entry.margin
        if last_call := self._cache.index.last_call:
            return pinned(min(entry.loaded_at + self._settings.ttl - last_call, ends_at))
        return timing.NEVER


def _shares(total: int, shards: dict[int, tuple[float, int]]) -> dict[int, int]:
    """Divide `total` keys between shards, given each one's first due time and number due. Oldest first."""
    each, extra = divmod(total, len(shards))
    oldest = sorted(shards, key=shards.__getitem__)
    return {shard: share for rank, shard in enumerate(oldest) if (share := each + (rank < extra))}
