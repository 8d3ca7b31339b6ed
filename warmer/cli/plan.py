"""`warmer plan`: coming events, and the load that the schedule will put on each origin."""

import json
import re
import time
from dataclasses import replace
from datetime import tzinfo
from typing import Annotated

import typer

from warmer.cli import private_redis, tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, say

DAY = 86400.0
_TIME_HELP = "A time in the schedule's zone (2027-11-11 00:00), or a duration (2d) after "


def plan(
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    since: Annotated[str | None, typer.Option("--from", metavar="WHEN", help=_TIME_HELP + "now.")] = None,
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help=_TIME_HELP + "--from.  [default: 1d, and each event's next start]"),
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Ask no origin for key counts.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="The plan as one object.")] = False,
) -> None:
    """Forecast origin load against budget, and whether each event fits its lead."""
    from warmer.cli import plan_report
    from warmer.config import load_schedule
    from warmer.loading import discover
    from warmer.monitor.forecast import advice
    from warmer.monitor.forecast.facts import gather
    from warmer.monitor.forecast.planner import Planner, TooLong
    from warmer.monitor.forecast.tables import with_rows

    with tools.users_prints_aside(), tools.unlogged():
        settings = discover(load_schedule(schedule))
        begin = _instant(since, time.time(), settings.timezone, "--from") if since else time.time()
        end = _instant(until, begin, settings.timezone, "--until") if until else begin + DAY
        if end <= begin:
            raise typer.BadParameter(
                "it must be later than --from, which defaults to now", param_hint="--until"
            )
        socket = private_redis.private_socket_of(settings)
        stopped = socket is not None and not private_redis.is_listening(socket)
        facts = gather(settings, begin, redis=not stopped, origins=not offline, until=end)
    if stopped:
        facts = replace(facts, unmeasured="the private Redis is not running")
    planner = Planner(with_rows(settings, facts.tables), facts)
    try:
        found = planner.forecast(begin, end)
    except TooLong as error:
        raise typer.BadParameter(str(error), param_hint="--until") from None
    coming = advice.next_runs(planner, begin, found.runs)
    triggered = [run for run in coming if not advice.is_timed(run.event)]
    later = [run for run in coming if not until and run not in triggered and run.occurrence.starts_at >= end]
    timed = found.runs + sorted(later, key=lambda run: run.occurrence.starts_at)
    report = plan_report.PlanReport(planner, found, timed, triggered)
    say(json.dumps(report.as_json(), indent=2) if as_json else report.as_text())


def _instant(text: str, base: float, zone: tzinfo, option: str) -> float:
    from warmer.config import parse_duration, parse_time
    from warmer.config.words import Invalid

    try:
        if re.match(r"\s*\d+([-/:]|\.\d+\.|$)", text):  # a bare 2027 is no number of seconds
            return parse_time(text, zone).timestamp()
        return base if text == "now" else base + parse_duration(text.removeprefix("+"))
    except Invalid as error:
        raise typer.BadParameter(f"{text!r} {error.problem} ({error.remedy})", param_hint=option) from None
