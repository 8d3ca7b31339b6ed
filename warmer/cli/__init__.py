"""The `warmer` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
from typing import Annotated

import typer

from warmer.cli import (
    audit,
    check,
    explain,
    follow,
    parts,
    pause,
    plan,
    report,
    scaffold,
    status,
    tools,
    top,
    up,
    values,
    wait,
    warm,
)
from warmer.cli.common import complain
from warmer.errors import InvalidKey, ScheduleError, UnknownCache, UnknownEvent, WarmerError

app = typer.Typer(
    name="warmer",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they print local variables, which hold passwords
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (scaffold.init, up.up, parts.beat, parts.worker, parts.flower, scaffold.schema):
    app.command()(command)
app.command()(check.check)
app.command()(plan.plan)
app.command()(audit.audit)
app.add_typer(follow.app)
for keyed in (warm.warm, values.get, values.invalidate, explain.explain):
    app.command(cls=tools.KeyCommand)(keyed)
for watching in (status.status, status.health, wait.wait, pause.pause, pause.resume):
    app.command()(watching)
for answering in (top.top, report.report):
    app.command()(answering)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"warmer {version('warmer')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Keeps a Redis cache warm in the background."""


def main() -> None:
    """Exits with 2 when the command line or the schedule is wrong, and with 1 when the work failed."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())  # for the user's loaders, as Celery does
    try:
        app(prog_name="warmer")
    except WarmerError as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, ScheduleError | UnknownCache | UnknownEvent | InvalidKey) else 1)
