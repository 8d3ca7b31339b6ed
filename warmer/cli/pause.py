"""`warmer pause` and `warmer resume`: stop and restart the background loads of an origin or a cache."""

import math
import time
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, say
from warmer.cli.status import whole_schedule

if TYPE_CHECKING:
    from warmer.config import Schedule
    from warmer.loading import Runtime

_UNTIL_ALL_KNOW = 1.5  # each process hears of a pause at its next heartbeat

Name = Annotated[
    str, typer.Argument(metavar="NAME", help="An origin or a cache; origin:NAME or cache:NAME if both exist.")
]


def pause(
    name: Name,
    length: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Such as 30m.  [default: until resumed]")
    ] = None,
    readers: Annotated[
        bool, typer.Option("--readers", help="Keep readers away from the origin too.")
    ] = False,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
) -> None:
    """Stop the background loads of an origin or a cache. Readers still load, unless --readers."""
    from warmer.config import FOREVER, format_duration

    seconds = FOREVER if length is None else _duration(length)
    found = whole_schedule(schedule)
    target = _target(found, name)
    kind, _, subject = target.partition(":")
    if readers and kind != "origin":
        origin = found.caches[subject].origin.name
        raise typer.BadParameter(f"it is for an origin (this cache's is {origin!r})", param_hint="--readers")
    with tools.connected(found) as runtime:
        ends_at = runtime.clock.now() + seconds
        runtime.fleet.beat(pauses=dict.fromkeys([target, *[f"closed:{subject}"] * readers], (0.0, ends_at)))
    if readers:
        time.sleep(min(seconds, _UNTIL_ALL_KNOW))
    until = f"until `warmer resume {name}`" if seconds >= FOREVER else f"for {format_duration(seconds)}"
    say(f"Paused {_spoken(target)}{', for readers too,' if readers else ''} {until}.")


def resume(
    name: Name,
    breakers: Annotated[
        bool, typer.Option("--breakers", help="Also close the breakers of this origin and of its caches.")
    ] = False,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
) -> None:
    """Lift a pause. What fell due meanwhile is loaded, within the budget."""
    from warmer.config import format_duration

    found = whole_schedule(schedule)
    target = _origin_target(found, name) if breakers else _target(found, name)
    with tools.connected(found) as runtime:
        if breakers:
            _close_breakers(runtime, target.partition(":")[2])
        fleet, now = runtime.fleet, runtime.clock.now()
        paused = {each for each in _targets(found) if fleet.pause_of(each) > now}
        closure = [target.replace("origin:", "closed:", 1)] * target.startswith("origin:")
        fleet.beat(pauses=dict.fromkeys([target, *closure], (0.0, 0.0)))
        if closure and (until := fleet.pause_of(target)) > now:
            say(f"A window keeps {_spoken(target)} closed for {format_duration(round(until - now))} more.")
            return
    if target in paused or not breakers:
        say(
            f"Resumed {_spoken(target)}." if target in paused else f"There was no pause on {_spoken(target)}."
        )
    for cache in found.caches.values():
        pair = {f"cache:{cache.name}", f"origin:{cache.origin.name}"}
        for other in (pair - {target}) & paused if target in pair else ():
            say(f"The pause on {_spoken(other)} still holds (lift it with `warmer resume {other}`).")


def _close_breakers(runtime: "Runtime", name: str) -> None:
    from warmer.config import format_duration
    from warmer.monitor.observer import origins_of
    from warmer.policy import windows

    schedule, store = runtime.schedule, runtime.store
    (app := store.app(schedule)).renew(runtime.fleet.epoch)
    origin = windows.in_force(origins_of(schedule)[name], runtime.clock.now())
    budget = store.budget(origin, app)
    budget.close_breakers(runtime.fleet.close_breakers(name), origin.rate)
    caches = [runtime.bind(cache) for cache in schedule.caches.values() if cache.origin.name == name]
    retried = tools.counted(sum(cache.index.end_backoffs() for cache in caches), "failed key")
    say(f"Closed the breakers of origin {name} and of its caches. {retried} will be tried again now.")
    now = runtime.clock.now()
    if (left := budget.state(now).throttled_until - now) > 0:
        say(f"The origin itself asked to be left alone for another {format_duration(math.ceil(left))}.")


def _origin_target(schedule: "Schedule", name: str) -> str:
    if (target := f"origin:{name}") in _targets(schedule):
        return target
    kind, _, found = (target := _target(schedule, name)).partition(":")
    if kind == "cache":
        problem = f"--breakers takes an origin (that of {found!r} is {schedule.caches[found].origin.name!r})"
        raise typer.BadParameter(problem, param_hint="NAME")
    return target


def _duration(text: str) -> float:
    from warmer.config import parse_duration

    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from error
    if not seconds:
        raise typer.BadParameter("it must be longer than zero", param_hint="--for")
    return seconds


def _targets(schedule: "Schedule") -> list[str]:
    from warmer.monitor.observer import origins_of

    return [f"origin:{name}" for name in origins_of(schedule)] + [f"cache:{name}" for name in schedule.caches]


def _target(schedule: "Schedule", name: str) -> str:
    from warmer.config import suggest

    known = _targets(schedule)
    found = [target for target in known if name in (target, target.partition(":")[2])]
    if not found:
        names = known if ":" in name else [target.partition(":")[2] for target in known]
        problem = f"there is no origin or cache {name!r}: {suggest(name, names)}"
        raise typer.BadParameter(problem, param_hint="NAME")
    # A cache that is alone on an origin of its own name is stopped by either.
    served = [cache.name for cache in schedule.caches.values() if cache.origin.name == name]
    if len(found) > 1 and served != [name]:
        problem = f"{name!r} is both an origin and a cache (write {' or '.join(found)})"
        raise typer.BadParameter(problem, param_hint="NAME")
    return found[0]


def _spoken(target: str) -> str:
    return target.replace(":", " ", 1)
