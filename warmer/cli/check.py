"""`warmer check`: everything that can be found wrong before a deployment."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import private_redis, tools
from warmer.cli.check_follow import try_following
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, complain, say
from warmer.errors import ScheduleError, WarmerError

if TYPE_CHECKING:
    from warmer.config import CacheSettings, EventSettings, Schedule
    from warmer.origins import Origins


class _Refused(WarmerError):
    """What a Redis refuses. It holds no secret, and is printed whole."""


def check(
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    connect: Annotated[
        bool, typer.Option("--connect", help="Also try Redis, the broker and the loaders.")
    ] = False,
) -> None:
    """Validate the schedule, and warn of what cannot stay warm."""
    from warmer.config import load_schedule

    declared = load_schedule(schedule)
    settings = _discover(declared)
    if connect and (closed := tools.closed_origins(settings)):
        raise WarmerError(f"--connect would call {' and '.join(closed)}, which is closed now (try it later)")
    sound = _try_connections(settings) if connect else True
    _tell_of_unbatched(declared)
    _warn(settings, connect)
    sizes = {"cache": settings.caches, "origin": settings.origins, "event": settings.events}
    counts = ", ".join(tools.counted(len(of), noun) for noun, of in sizes.items())
    say(f"{schedule} is valid: {counts}" if sound else f"{schedule} is well formed, but not all of it works")
    raise typer.Exit(0 if sound else 1)


def _discover(schedule: "Schedule") -> "Schedule":
    """Like `discover`, but goes on after a module that fails."""
    from warmer.config import broker_faults
    from warmer.loading import discover
    from warmer.origins.batches import batch_faults
    from warmer.policy.event_gaps import ttl_faults
    from warmer.policy.windows import window_faults

    faults, broken = [*broker_faults(schedule), *batch_faults(schedule)], False
    for module in schedule.imports:
        try:
            discover(replace(schedule, imports=(module,), events={}))
        except ScheduleError as error:
            faults += error.faults
            broken = True
    try:
        schedule = schedule if broken else discover(schedule)
    except ScheduleError as error:
        faults += error.faults
    faults += [*ttl_faults(schedule, time.time()), *window_faults(schedule, time.time())]
    if faults:
        raise ScheduleError(dict.fromkeys(faults))
    return schedule


def _tell_of_unbatched(schedule: "Schedule") -> None:
    from warmer.origins.batches import batching

    for cache in schedule.caches.values():
        if (found := batching(cache)) and found.obstacle and cache.batch != 1:
            complain(
                f"warning: {cache.place}: cache {cache.name!r} runs a key at a time, because "
                f"{found.obstacle} (to batch it, {found.remedy}; to accept this, set `batch: 1`)"
            )


def _warn(schedule: "Schedule", connect: bool) -> None:
    from warmer.monitor.forecast import advice
    from warmer.monitor.forecast.facts import gather
    from warmer.monitor.forecast.planner import MOST_OCCURRENCES, Planner
    from warmer.monitor.forecast.tables import with_rows

    now = time.time()
    with tools.unlogged():
        facts = gather(schedule, now, redis=connect, origins=connect)
    planner = Planner(with_rows(schedule, facts.tables), facts)
    # A day, unless events come so often that the limit on occurrences allows less.
    span = min(86400.0, 60.0 * MOST_OCCURRENCES / (len(schedule.events) + 1))
    found = planner.forecast(now, now + span)
    coming = advice.next_runs(planner, now, found.runs)
    for warning in advice.warnings(planner, found, found.runs + coming):
        complain(f"warning: {warning}")
    if undecided := [run.event.name for run in coming if run.fits is None]:
        how = "`warmer plan` says why" if connect else "--connect counts them"
        say(f"Whether {', '.join(undecided)} will fit depends on keys that are not counted ({how}).")


def _try_connections(schedule: "Schedule") -> bool:
    from warmer.origins import Origins, describe

    sound = True
    with tools.unlogged(), contextlib.closing(Origins(schedule)) as origins:
        trials: dict[str, Callable[[], object]] = {
            "Redis": partial(_try_redis, schedule),
            "broker": partial(_try_broker, schedule),
        }
        for cache in schedule.caches.values():
            trials[f"cache {cache.name}"] = partial(_try_cache, origins, cache)
        for event in schedule.events.values():
            if event.on_change:
                trials[f"event {event.name}"] = partial(origins.poll, event.on_change, time.time())
            if event.table:
                trials[f"event {event.name}"] = partial(_try_table, origins, schedule, event)
        for origin in schedule.origins.values():
            if origin.follow:
                trials[f"following {origin.name}"] = partial(try_following, schedule, origin, origins)
        for name, trial in trials.items():
            try:
                trial()
            except Exception as error:
                problem = str(error) if isinstance(error, _Refused) else describe(error, schedule)
                if isinstance(error, WarmerError):
                    problem = problem.removeprefix(f"{type(error).__name__}: ")
                complain(f"FAILED  {name}: {problem}")
                sound = False
            else:
                say(f"ok      {name}")
    return sound


def _try_redis(schedule: "Schedule") -> None:
    from warmer.store import needs
    from warmer.store.store import Store

    private_redis.require_running(schedule)
    store = Store(schedule, "tool")
    with contextlib.closing(store.link):
        refused = needs.refused(store.link.topology, store.layout, schedule)
    if refused.needed:
        raise _Refused(". ".join(refused.needed))
    for problem in refused.optional:
        complain(f"warning: {problem} (warmer works without, with the limits that docs/redis.md gives)")


def _try_broker(schedule: "Schedule") -> None:
    from warmer.worker import create_app, needs
    from warmer.worker.publisher import Publisher

    if schedule.broker is None:
        private_redis.require_running(schedule)
    with create_app(schedule) as app, contextlib.closing(Publisher(app)) as publisher:
        if problems := needs.refused(app):
            raise _Refused("; ".join(problems))
        publisher.queued()


def _try_table(origins: "Origins", schedule: "Schedule", event: "EventSettings") -> None:
    """Its query, and its key queries with a real id. A row with a fault is a warning."""
    from warmer.origins import sql
    from warmer.policy.event_rows import check_columns, read_rows, row_event

    assert event.table
    now = time.time()
    rows, _ = read_rows(event, *origins.poll(event.table, now), now)
    if not rows and (
        columns := sql.polled_columns(event.table.sql, origins.database(event.table.origin), now)
    ):
        check_columns(columns)
    for name, keyset in row_event(event, rows[0]).warm.items() if rows else ():
        if keyset.sql:
            cache = schedule.caches[name]
            sql.check_key_query(cache, keyset, origins.database(cache.origin), now)


def _try_cache(origins: "Origins", cache: "CacheSettings") -> None:
    from warmer.codec import make_codec
    from warmer.origins import resolve

    origins.check(cache)
    make_codec(resolve(cache.type), resolve(cache.codec))
