"""Names what is wrong with a snapshot, causes first. Paused work is no problem, but failing reads are."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from warmer.config import Schedule
from warmer.monitor.feeds import feed_problems
from warmer.monitor.snapshot import CacheStatus, EventStatus, OriginStatus, Problem, ProblemKind, Snapshot
from warmer.monitor.words import about, moment, percent, plural, rate, readiness, relative, span
from warmer.policy.budget import cache_slots

_STREAK = 3
_FAILING_SHARE = 0.1
_FAILED_READS_SHARE = 0.01
_AT_BUDGET = 0.8


def diagnose(snapshot: Snapshot, schedule: Schedule, conflict: str | None = None) -> list[Problem]:
    """`conflict` is what another app in the namespace has at another address."""
    problems = list(_of_processes(snapshot, schedule))
    stopped = problems[0] if problems else None
    no_worker = stopped if not snapshot.alive["worker"] else None
    if conflict:
        message = (
            f"Another app on this Redis has {conflict} at another address, so the two share no values. "
            "Write a `namespace` for each, or `namespace: warmer` in both if they are one app."
        )
        problems.append(Problem(ProblemKind.NAMESPACE_SHARED, "", message))
    failures = {}
    for origin in snapshot.origins:
        caches = [c for c in snapshot.caches if c.origin == origin.name and not c.paused_until]
        failure = None if origin.paused_until else _origin_failure(origin, caches, snapshot.at)
        if failure:
            failures[origin.name] = failure
            problems.append(failure)
        for cache in caches:
            problems += _of_cache(cache, origin, snapshot.at, failure, stopped)
    budgeted = {origin.name for origin in snapshot.origins}
    for cache in snapshot.caches:
        if cache.origin not in budgeted or cache.paused_until:
            problems += _failed_reads(cache)
    for feed in snapshot.feeds:
        problems += _owing_to(no_worker or failures.get(feed.origin), feed_problems(feed, snapshot.at))
    for event in snapshot.events:
        problems += _of_event(event, schedule, snapshot.at)
    return problems


def _owing_to(cause: Problem | None, problems: Iterable[Problem]) -> list[Problem]:
    return [replace(each, cause=cause.cause) if cause else each for each in problems]


def _of_processes(snapshot: Snapshot, schedule: Schedule) -> Iterator[Problem]:
    # An app that only caches functions in their callers runs neither.
    if schedule.caches and not schedule.events and all(c.in_caller for c in schedule.caches.values()):
        return
    if not snapshot.alive["worker"]:
        message = "No worker is alive: they are stopped or frozen."
        yield Problem(ProblemKind.NO_WORKER, "", message, snapshot.last_heard.get("worker"))
    if not snapshot.alive["beat"]:
        message = "No beat is alive: it is stopped or frozen, so workers are sent no work."
        yield Problem(ProblemKind.NO_BEAT, "", message, snapshot.last_heard.get("beat"))


def _origin_failure(origin: OriginStatus, caches: list[CacheStatus], now: float) -> Problem | None:
    """Silence is no recovery: only a call that succeeds ends a failure."""
    last, since = f" Last error: {origin.error}" if origin.error else "", origin.failing_since
    if origin.open_until:
        what = f"its breaker is open, and it is tried again {relative(origin.open_until, now)}.{last}"
    elif origin.failures_in_a_row >= _STREAK:
        what = f"{plural(origin.failures_in_a_row, 'call')} in a row failed.{last}"
    elif origin.breaker == "half-open" and since:
        what = f"no call has succeeded since its breaker opened.{last}"
    elif origin.throttled_until and any(cache.overdue for cache in caches):
        what = f"it is left alone for another {span(origin.throttled_until - now)}.{last}"
    # The breaker ignores keys that keep failing and values that are rejected, even if that is all of them.
    elif cache := next((c for c in caches if 2 * c.failing > c.kept and not _is_tripped(c)), None):
        what, since = _failing_keys(cache), cache.failing_since
    else:
        return None
    return Problem(ProblemKind.ORIGIN_FAILING, origin.name, f"Origin {origin.name} is failing: {what}", since)


def _is_tripped(cache: CacheStatus) -> bool:
    return cache.breaker == "open" or (cache.breaker == "half-open" and not cache.recovering)


def _failing_keys(cache: CacheStatus) -> str:
    count = f"{about(cache.failing, cache.estimated)} of {plural(cache.kept, 'kept key')}"
    return f"{count} of {cache.name} cannot be loaded ({_way_to_keys(cache)}). Last error: {cache.error}"


def _way_to_keys(cache: CacheStatus) -> str:
    return f"`warmer top {cache.name} --by failures` lists the keys"


def _key_set(name: str) -> str:
    kind, _, event = name.partition(":")
    return {"keep": "the kept keys", "hot": "the hot keys", "event": f"event {event}'s keys"}[kind]


def _of_cache(
    cache: CacheStatus, origin: OriginStatus, now: float, failure: Problem | None, stopped: Problem | None
) -> list[Problem]:
    unresolved = _owing_to(failure, _unresolved(cache))
    loads = _owing_to(failure, _failed_loads(cache, now, origin_fails=bool(failure)))
    cause = failure or next(iter(loads), None)
    delays = _owing_to(stopped or cause, _delays(cache, origin, bool(failure), bool(stopped)))
    problems = [*unresolved, *loads, *delays]
    if not (problems or failure or stopped):
        problems = list(_coldness(cache))
    return problems + _owing_to(cause, _failed_reads(cache))


def _unresolved(cache: CacheStatus) -> Iterator[Problem]:
    for keyset, error in cache.unresolved.items():
        message = f"Cannot resolve {_key_set(keyset)} of {cache.name}: {error}"
        since = cache.unresolved_since.get(keyset)
        yield Problem(ProblemKind.UNRESOLVED, cache.name, message, since, f"unresolved:{cache.name}:{keyset}")


def _failed_loads(cache: CacheStatus, now: float, origin_fails: bool) -> Iterator[Problem]:
    if _is_tripped(cache):
        state = "no call has succeeded since its breaker opened"
        if cache.open_until:
            state = f"its breaker is open, and it is tried again {relative(cache.open_until, now)}"
        message = f"Cache {cache.name} is failing: {state}. Last error: {cache.breaker_error}"
        yield Problem(ProblemKind.CACHE_FAILING, cache.name, message, cache.failing_since)
    elif not origin_fails and cache.failing and cache.failing >= _FAILING_SHARE * cache.kept:
        yield Problem(ProblemKind.KEYS_FAILING, cache.name, _failing_keys(cache), cache.failing_since)


def _failed_reads(cache: CacheStatus) -> Iterator[Problem]:
    recent = cache.recent
    if cache.reads_failing_since and recent.failed >= max(_STREAK, _FAILED_READS_SHARE * recent.reads):
        message = (
            f"{percent(recent.failed / recent.reads)} of the recent reads of {cache.name} ended in an error "
            f"or a default ({_way_to_keys(cache)})."
        )
        yield Problem(ProblemKind.READS_FAILING, cache.name, message, cache.reads_failing_since)


def _delays(cache: CacheStatus, origin: OriginStatus, failing: bool, stopped: bool) -> Iterator[Problem]:
    name, since = cache.name, cache.overdue_since
    idle = "" if stopped else " Beat and workers are alive, so check that they reach the same broker."
    if cache.overdue:
        late = f"Cache {name} has {plural(cache.overdue, 'key')} overdue, by up to {span(cache.overdue_for)}"
        at_budget = origin.calls_per_second >= _AT_BUDGET * origin.rate or origin.in_flight >= cache_slots(
            origin.concurrency
        )
        if failing:
            yield Problem(ProblemKind.BACKLOG, name, f"{late}, while origin {origin.name} fails.", since)
        elif cache.breaker != "closed":
            yield Problem(ProblemKind.BACKLOG, name, f"{late}, while its loads fail.", since)
        elif stopped or not (cache.being_loaded or at_budget):
            yield Problem(ProblemKind.OVERDUE, name, f"{late}.{idle}", since, "idle")
        elif cache.overdue > cache.awaited:
            budget = f"{rate(origin.rate)}, {origin.concurrency} at once"
            message = f"{late}: workers are behind ({origin.name} allows {budget})."
            yield Problem(ProblemKind.BACKLOG, name, message, since, f"budget:{origin.name}")
    if cache.overdue_chores:
        keysets = " and ".join(map(_key_set, cache.overdue_chores))
        yield Problem(
            ProblemKind.OVERDUE, name, f"Resolving {keysets} of {name} is overdue.{idle}", since, "idle"
        )


def _coldness(cache: CacheStatus) -> Iterator[Problem]:
    if cache.undeployed and cache.resolving:
        message = f"Cache {cache.name} is cold: no beat or worker has it in its schedule."
        yield Problem(ProblemKind.COLD, cache.name, message, cause="undeployed")
    elif cache.cold:
        since = cache.cold_since
        if cache.error:
            cause, why = "", f"Last error: {cache.error}"
        elif cache.resolving:
            # Its keys' times are those of the schedule that does run.
            cause, since = "undeployed", None
            why = "No worker has listed its keys as this schedule has them: is it deployed?"
        elif cache.being_loaded:
            cause, why = f"budget:{cache.origin}", "Workers are reloading them."
        else:
            cause, why = "idle", "No reload of them is under way."
        count = f"{about(cache.cold, cache.estimated)} of its {plural(cache.kept, 'kept key')}"
        message = f"Cache {cache.name} has no fresh value for {count}. {why}"
        yield Problem(ProblemKind.COLD, cache.name, message, since, cause)


def _of_event(event: EventStatus, schedule: Schedule, now: float) -> Iterator[Problem]:
    name = event.row_of or event.name  # a subject is a label in /metrics, so it is never a row
    for fault in event.row_faults:
        yield Problem(ProblemKind.EVENT_ROW_REFUSED, name, f"Cannot run {fault}.")
    if event.query_error:
        message = f"Event {name} cannot notice changes, because its query fails: {event.query_error}"
        yield Problem(ProblemKind.EVENT_QUERY_FAILING, name, message, event.checked_at)
    if event.missed_at:
        start = moment(event.missed_at, schedule.events[name].timezone)
        message = f"Event {event.name} was missed: its keys were not warmed for {start}."
        yield Problem(ProblemKind.EVENT_MISSED, name, message, event.missed_at)
    if event.at_risk and event.starts_at:
        message = (
            f"Event {event.name} starts {relative(event.starts_at, now)}, and its origins' budgets need "
            f"at least {span(event.needs)} more: {readiness(event, now)}. "
            "Raise the `rate`, or lengthen the `lead`."
        )
        yield Problem(ProblemKind.EVENT_AT_RISK, name, message)
    if event.phase == "not ready" and event.starts_at:
        lack = (
            f"no keys of {', '.join(event.unopened)} are queued" if event.unopened else readiness(event, now)
        )
        message = f"Event {event.name} started {relative(event.starts_at, now)} and is not ready: {lack}."
        yield Problem(ProblemKind.EVENT_NOT_READY, name, message, event.starts_at)
