"""`warmer explain`: the story of one key."""

from typing import Annotated

import typer

from warmer.cli import tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, say


def explain(
    cache: Annotated[str, typer.Argument(metavar="CACHE")],
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help=tools.KEY_HELP)] = None,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
) -> None:
    """Show a key's age, why it is kept, when it is next due, its lease and its last error. Loads nothing."""
    from warmer.monitor.explain import explain

    found, settings = tools.schedule_with(schedule, cache)
    (parsed,) = tools.keys_of(settings, [] if key is None else [key]).values()
    with tools.connected(found) as runtime:
        lines = explain(runtime, settings, parsed)
    for heading, text in lines.items():
        say(f"{heading:<12}{' '.join(text.splitlines())}")
