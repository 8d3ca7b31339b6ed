"""`warmer status` and `warmer health`: whether the keys are being kept warm, and if not, why."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import liveness, tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, console, say

if TYPE_CHECKING:
    from warmer.config import Schedule
    from warmer.monitor.observer import Observer
    from warmer.monitor.snapshot import Snapshot

_EVERY = 2.0


def whole_schedule(path: Path) -> "Schedule":
    """With the caches that `imports` declare."""
    from warmer.config import load_schedule
    from warmer.loading import discover

    with tools.users_prints_aside():
        return discover(load_schedule(path))


@contextlib.contextmanager
def _observing(path: Path) -> Iterator["Observer"]:
    from warmer.monitor.observer import Observer

    schedule = whole_schedule(path)
    with tools.users_prints_aside():
        observer = Observer(schedule)
    with tools.unlogged(), observer:
        yield observer


def status(
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    watch: Annotated[bool, typer.Option("--watch", help="Update every two seconds, until Ctrl-C.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON; with --watch, a line each time.")
    ] = False,
) -> None:
    """Show each cache, origin and event, and who is alive. Exits with 1 if there is a problem."""
    with _observing(schedule) as observer:
        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                _watch(observer, as_json)
            return
        snapshot = observer.snapshot()
    _show(snapshot, as_json, indent=2)
    raise typer.Exit(1 if snapshot.problems else 0)


def _show(snapshot: "Snapshot", as_json: bool, indent: int | None = None) -> None:
    if as_json:
        print(json.dumps(snapshot.as_json(), indent=indent), flush=True)
    else:
        from warmer.cli.status_view import render

        # In a pipe, a problem stays on one line, where grep finds it.
        terminal = console()
        if not terminal.is_terminal:
            terminal.width = 1000
        terminal.print(render(snapshot))


def _watch(observer: "Observer", as_json: bool) -> None:
    from rich.live import Live

    from warmer.cli.status_view import render

    terminal = console()
    if as_json or not terminal.is_terminal:
        while True:
            _show(observer.snapshot(), as_json)
            time.sleep(_EVERY)
    with Live(console=terminal, auto_refresh=False) as live:
        while True:
            live.update(render(observer.snapshot()), refresh=True)
            time.sleep(_EVERY)


def health(
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on every problem, as status does.")] = False,
    itself: Annotated[
        bool,
        typer.Option("--self", help="Judge only the beat or worker in this container, for a liveness probe."),
    ] = False,
    stuck_after: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="With --self, how long a process may be silent.  [default: 1m]"
        ),
    ] = None,
) -> None:
    """Print one line, for a container's health check. Exits with 1 if warming has stalled.

    That is: work is overdue and nobody is at it, no beat or no worker is alive, or Redis is
    unreachable. A failing origin is named but passes, since a restart would not cure it.
    """
    if itself and strict:
        raise tools.usage("--strict judges the fleet, and --self only this container (leave one out)")
    if itself:
        return liveness.judge_self("1m" if stuck_after is None else stuck_after)
    if stuck_after is not None:
        raise tools.usage("--stuck-after needs --self")

    from warmer.monitor import words
    from warmer.monitor.incidents import incidents
    from warmer.monitor.snapshot import STALLS

    with _observing(schedule) as observer:
        snapshot = observer.snapshot()
    found = incidents(snapshot)
    fatal = [each for each in found if strict or any(p.kind in STALLS for p in (each.cause, *each.effects))]
    if named := fatal or found:
        more = f" (and {len(named) - 3} more)" if len(named) > 3 else ""
        messages = " ".join(word for each in named[:3] for word in each.line(snapshot.at).split())
        say(f"{'unhealthy' if fatal else 'degraded'}: {messages}{more}")
    else:
        verdict = words.verdict(snapshot)
        say(f"healthy: {words.fleet(snapshot)}" + ("" if verdict.tone == "good" else f". {verdict.text}."))
    raise typer.Exit(1 if fatal else 0)
