"""Names what is wrong with a snapshot, causes first. Paused work is never a problem."""

from collections.abc import Iterator

from warmer.config import Schedule
from warmer.monitor.feeds import feed_problems
from warmer.monitor.snapshot import CacheStatus, EventStatus, OriginStatus, Problem, ProblemKind, Snapshot
from warmer.monitor.words import about, moment, plural, rate, readiness, relative, span
from warmer.policy.budget import cache_slots

_STREAK = 3
_RECENT = 120.0  # an origin that nobody has called for this long is no longer known to fail
_FAILING_SHARE = 0.1
_AT_BUDGET = 0.8


def diagnose(snapshot: Snapshot, schedule: Schedule, conflict: str | None = None) -> list[Problem]:
    """`conflict` is what another app in the namespace has at another address."""
    problems = []
    # An app that only caches functions in their callers runs neither.
    needed = not schedule.caches or schedule.events or not all(c.in_caller for c in schedule.caches.values())
    if needed and not snapshot.alive["worker"]:
        problems.append(Problem(ProblemKind.NO_WORKER, "", "No worker is alive: they are stopped or frozen."))
    if needed and not snapshot.alive["beat"]:
        message = "No beat is alive: it is stopped or frozen, so workers are sent no work."
        problems.append(Problem(ProblemKind.NO_BEAT, "", message))
    stopped = bool(problems)
    if conflict:
        message = (
            f"Another app on this Redis has {conflict} at another address, so the two share no values. "
            "Write a `namespace` for each, or `namespace: warmer` in both if they are one app."
        )
        problems.append(Problem(ProblemKind.NAMESPACE_SHARED, "", message))
    for feed in snapshot.feeds:
        problems += feed_problems(feed)
    for origin in snapshot.origins:
        caches = [c for c in snapshot.caches if c.origin == origin.name and not c.paused_until]
        failure = None if origin.paused_until else _origin_failure(origin, caches, snapshot.at)
        if failure:
            message = f"Origin {origin.name} is failing: {failure}"
            problems.append(Problem(ProblemKind.ORIGIN_FAILING, origin.name, message))
        for cache in caches:
            causes = list(_of_cache(cache, origin, snapshot.at, failing=bool(failure), stopped=stopped))
            problems += causes if causes or failure or stopped else _coldness(cache)
    for event in snapshot.events:
        problems += _of_event(event, schedule, snapshot.at)
    return problems


def _origin_failure(origin: OriginStatus, caches: list[CacheStatus], now: float) -> str | None:
    last = f" Last error: {origin.error}" if origin.error else ""
    if origin.open_until:
        return f"its breaker is open, and it is tried again {relative(origin.open_until, now)}.{last}"
    recent = origin.error_at is not None and now < origin.error_at + _RECENT
    if recent and origin.failures_in_a_row >= (1 if origin.breaker == "half-open" else _STREAK):
        return f"{plural(origin.failures_in_a_row, 'call')} in a row failed.{last}"
    if origin.throttled_until and any(cache.overdue for cache in caches):
        return f"it asked to be left alone for another {span(origin.throttled_until - now)}.{last}"
    # The breaker ignores keys that keep failing and values that are rejected, even if that is all of them.
    for cache in caches:
        if 2 * cache.failing > cache.kept and not cache.open_until:
            return _failing_keys(cache)
    return None


def _failing_keys(cache: CacheStatus) -> str:
    count = f"{about(cache.failing, cache.estimated)} of {plural(cache.kept, 'kept key')}"
    return f"{count} of {cache.name} cannot be loaded. Last error: {cache.error}"


def _key_set(name: str) -> str:
    kind, _, event = name.partition(":")
    return {"keep": "the kept keys", "hot": "the hot keys", "event": f"event {event}'s keys"}[kind]


def _of_cache(
    cache: CacheStatus, origin: OriginStatus, now: float, *, failing: bool, stopped: bool
) -> Iterator[Problem]:
    name = cache.name
    for keyset, error in cache.unresolved.items():
        yield Problem(ProblemKind.UNRESOLVED, name, f"Cannot resolve {_key_set(keyset)} of {name}: {error}")
    if cache.open_until:
        again = f"its breaker is open, and it is tried again {relative(cache.open_until, now)}"
        message = f"Cache {name} is failing: {again}. Last error: {cache.breaker_error}"
        yield Problem(ProblemKind.CACHE_FAILING, name, message)
    if not (failing or cache.open_until) and cache.failing and cache.failing >= _FAILING_SHARE * cache.kept:
        yield Problem(ProblemKind.KEYS_FAILING, name, _failing_keys(cache))

    idle = "" if stopped else " Beat and workers are alive, so check that they reach the same broker."
    if cache.overdue:
        late = f"Cache {name} has {plural(cache.overdue, 'key')} overdue, by up to {span(cache.overdue_for)}"
        at_budget = origin.calls_per_second >= _AT_BUDGET * origin.rate or origin.in_flight >= cache_slots(
            origin.concurrency
        )
        if failing:
            yield Problem(ProblemKind.BACKLOG, name, f"{late}, while origin {origin.name} fails.")
        elif cache.breaker != "closed":
            yield Problem(ProblemKind.BACKLOG, name, f"{late}, while its loads fail.")
        elif stopped or not (cache.being_loaded or at_budget):
            yield Problem(ProblemKind.OVERDUE, name, f"{late}.{idle}")
        elif cache.overdue > cache.awaited:
            budget = f"{rate(origin.rate)}, {origin.concurrency} at once"
            yield Problem(
                ProblemKind.BACKLOG, name, f"{late}: workers are behind ({origin.name} allows {budget})."
            )
    if cache.overdue_chores:
        keysets = " and ".join(map(_key_set, cache.overdue_chores))
        yield Problem(ProblemKind.OVERDUE, name, f"Resolving {keysets} of {name} is overdue.{idle}")


def _coldness(cache: CacheStatus) -> Iterator[Problem]:
    if cache.undeployed and cache.resolving:
        message = f"Cache {cache.name} is cold: no beat or worker has it in its schedule."
        yield Problem(ProblemKind.COLD, cache.name, message)
    elif cache.cold:
        count = f"{about(cache.cold, cache.estimated)} of its {plural(cache.kept, 'kept key')}"
        if cache.error:
            why = f"Last error: {cache.error}"
        elif cache.resolving:
            why = "No worker has listed its keys as this schedule has them: is it deployed?"
        elif cache.being_loaded:
            why = "Workers are reloading them."
        else:
            why = "No reload of them is under way."
        yield Problem(
            ProblemKind.COLD, cache.name, f"Cache {cache.name} has no fresh value for {count}. {why}"
        )


def _of_event(event: EventStatus, schedule: Schedule, now: float) -> Iterator[Problem]:
    if event.query_error:
        message = f"Event {event.name} cannot notice changes, because its query fails: {event.query_error}"
        yield Problem(ProblemKind.EVENT_QUERY_FAILING, event.name, message)
    if event.missed_at:
        start = moment(event.missed_at, schedule.events[event.name].timezone)
        message = f"Event {event.name} was missed: its keys were not warmed for {start}."
        yield Problem(ProblemKind.EVENT_MISSED, event.name, message)
    if event.phase == "not ready" and event.starts_at:
        lack = (
            f"no keys of {', '.join(event.unopened)} are queued" if event.unopened else readiness(event, now)
        )
        message = f"Event {event.name} started {relative(event.starts_at, now)} and is not ready: {lack}."
        yield Problem(ProblemKind.EVENT_NOT_READY, event.name, message)
