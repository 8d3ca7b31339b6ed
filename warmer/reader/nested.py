"""A read inside a load. The load comes to depend on what it read, and an event's load reads it anew."""

import time
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from warmer.errors import Unavailable
from warmer.keys import Key
from warmer.loading import tracing
from warmer.loading.background_load import BackgroundLoad, Requester
from warmer.loading.load import Outcomes
from warmer.loading.signals import Signal
from warmer.origins import Occasion, Scope, flask
from warmer.policy import dependencies
from warmer.policy.budget import Priority
from warmer.policy.grace import strictest
from warmer.reader.steps import Steps, Wait
from warmer.store.changes import PROOF_LASTS
from warmer.store.entry import Entry
from warmer.store.outcomes import ANY_FRESH, Kind, Outcome

if TYPE_CHECKING:
    from warmer.reader.cache_reader import CacheReader
    from warmer.reader.read import Read

_LOOK_AGAIN = 0.01


class Input(NamedTuple):
    entry: Entry
    known_at: float  # up to when, on Redis's clock, it is known not to have been invalidated
    tied_at: float  # the same for its dependencies
    stale: bool = False


def of_outcome(entry: Entry, outcome: Outcome, asked_at: float, stale: bool = False) -> Input:
    """`asked_at` is no later than when Redis was asked for the value."""
    since = entry.loaded_at
    if outcome.kind is Kind.FOUND:
        return Input(entry, max(since, asked_at), max(since, asked_at), stale)
    if outcome.kind is Kind.UNSTORED:  # nothing has checked the local copies that it was built on
        return Input(entry, since, since - PROOF_LASTS, stale)
    if entry.outdated or entry.softened:
        return Input(entry, since, since, stale)
    return Input(entry, max(since, outcome.stored_at), max(since, outcome.tied_at), stale)


def report(
    cache: "CacheReader", keys: dict[str, Key], inputs: dict[str, Input], scope: Scope, began: float
) -> None:
    """A key without a value counts too, since the loader may have made something of the exception."""
    bound = cache.bound
    for text in keys:
        if scope.is_only_for(cache.name, text):
            continue  # its own former value, which would outdate each new one in turn
        entry, since, tied_at, stale = inputs.get(text) or (None, began, began, False)
        shard = bound.shards.layout.shard(cache.name, text)
        for tag in (
            dependencies.of_cache(cache.name),
            dependencies.of_key(cache.name, text),
            *bound.tags(text),
        ):
            scope.inputs.add(shard, tag, since)
        if entry is None:
            continue
        for each in entry.dependencies:
            scope.inputs.add(each.shard, each.tag, tied_at)
        # Also a deadline that has passed: a value that is merely stale could still stand in for a reload.
        if (mark := entry.mark) and mark.deadline:
            scope.mark = strictest([scope.mark, mark])
            if mark.deadline > began:
                continue
        if stale:
            scope.read_stale = True
        elif entry.hard:
            scope.ends_at = min(scope.ends_at, entry.expires_at)


def settle_for_event(cache: "CacheReader", read: "Read", keys: dict[str, Key], scope: Scope) -> Steps:
    """Settle a read as usual, then replace the values that the event has yet to reload or to stage."""
    yield from cache.loads.settle(read)
    occasion, deadline = scope.occasion, time.monotonic() + cache.settings.wait
    assert occasion
    wanted: dict[float | None, dict[str, Key]] = {}
    for text, input in list(read.inputs.items()):
        entry = input.entry
        if scope.is_loading(cache.name, text):
            continue  # it would wait for itself
        if occasion.cutover and (ahead := entry.at(occasion.cutover)) and ahead.as_of == occasion.cutover:
            read.replace(text, input._replace(entry=ahead, stale=False))
        elif _changes_at_cutover(cache.name, entry, occasion):
            wanted.setdefault(occasion.cutover, {})[text] = keys[text]
        elif entry.loaded_at < occasion.loaded_after and _involves(cache.name, entry, occasion.reloads):
            wanted.setdefault(None, {})[text] = keys[text]
    for as_of, left in wanted.items():
        while left:
            if time.monotonic() > deadline:
                raise Unavailable(f"the event could not reload {cache.name!r} in time", "timeout", 1.0)
            batch = {text: left[text] for text in next(cache.bound.batches(list(left), left))}
            outcomes: Outcomes = {}
            asked_at = cache.clock.earliest(time.monotonic())
            yield Wait(
                _load(cache, read, batch, scope, as_of, deadline, outcomes), deadline - time.monotonic()
            )
            cache.local.recheck(batch)
            for text, outcome in list(outcomes.items()):
                if loaded := _usable(outcome, as_of or cache.clock.now()):
                    read.replace(text, of_outcome(loaded, outcome, asked_at))
                    del left[text]
            if not batch.keys().isdisjoint(left):
                yield Wait(Signal(), _LOOK_AGAIN)


def _involves(cache: str, entry: Entry, caches: frozenset[str]) -> bool:
    return cache in caches or not caches.isdisjoint(
        dependencies.caches_of(each.tag for each in entry.dependencies)
    )


def _changes_at_cutover(cache: str, entry: Entry, occasion: Occasion) -> bool:
    if not occasion.cutover:
        return False
    return _involves(cache, entry, occasion.stages) or (entry.hard and entry.expires_at == occasion.cutover)


def _usable(outcome: Outcome, at: float) -> Entry | None:
    """A fenced value will do: the load that takes it is fenced by the same invalidation."""
    if outcome.kind in (Kind.FAILED, Kind.DEFAULTED) or (outcome.error and not outcome.entry):
        raise Unavailable(f"an input of the event could not be loaded: {type(outcome.error).__name__}")
    return outcome.entry and outcome.entry.at(at)


def _load(
    cache: "CacheReader",
    read: "Read",
    keys: dict[str, Key],
    scope: Scope,
    as_of: float | None,
    deadline: float,
    outcomes: Outcomes,
) -> Signal:
    def gather(wanted: int, part: Outcomes) -> None:
        outcomes.update(part)
        if len(outcomes) == wanted:
            done.set()

    assert scope.occasion
    done = Signal()
    BackgroundLoad(
        cache.bound,
        dict(keys),
        dict.fromkeys(keys, ANY_FRESH if as_of else scope.occasion.loaded_after),
        Priority.READER,
        deadline,
        partial(gather, len(keys)),
        as_of=as_of,
        requester=Requester(
            scope, read.loop, read.caller and read.caller.bind, flask.current_app(), span=tracing.current()
        ),
    ).submit()
    return done
