"""`warmer wait`: hold a deploy until this version of the schedule is warm."""

import contextlib
import time
from collections.abc import Callable
from typing import Annotated

import typer

from warmer.cli import private_redis, tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, complain, say
from warmer.cli.status import whole_schedule
from warmer.errors import WarmerError

_LEAST_REST = 0.2
_REST = 4  # times as long as a look took, so that waiting stays a small part of Redis's work


def wait(
    fresh: Annotated[str, typer.Option(metavar="SHARE", help="Of each cache's kept keys.")] = "95%",
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="0 looks once.")] = "10m",
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
) -> None:
    """Wait until this schedule's workers have every cache warm. Exits with 1 if time runs out."""
    from warmer.config import format_duration, units
    from warmer.loading import Runtime
    from warmer.warming.readiness import Finding, Readiness

    share, patience = (
        _read(units.parse_share, fresh, "--fresh"),
        _read(units.parse_duration, timeout, "--timeout"),
    )
    deadline, found = time.monotonic() + patience, whole_schedule(schedule)
    with tools.unlogged(), contextlib.closing(Runtime.connect(found, "tool")) as runtime:
        readiness = Readiness(runtime, share)
        while True:
            began = time.monotonic()
            try:
                private_redis.require_running(found)
                findings = readiness.look()
            except WarmerError as error:
                findings = [Finding("Redis", False, str(error))]
            ready, now = all(each.ready for each in findings), time.monotonic()
            if ready or now >= deadline:
                break
            time.sleep(min(max(_LEAST_REST, _REST * (now - began)), 10.0, deadline - now))
    for each in findings:
        (say if each.ready else complain)(f"{each.subject}: {each.account}")
    if not ready:
        raise WarmerError(f"Not warm after {format_duration(patience)}.")
    say("Warm.")


def _read(parse: Callable[[str], float], text: str, option: str) -> float:
    try:
        return parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from error
