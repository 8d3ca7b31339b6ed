"""`warmer follow install` and `warmer follow remove`: the only commands that change a database's schema."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, complain, say
from warmer.cli.status import whole_schedule

if TYPE_CHECKING:
    from warmer.config import Schedule
    from warmer.config.settings import OriginSettings
    from warmer.rows import Needs

app = typer.Typer(
    name="follow",
    help="Install or remove the triggers that record a database's changes.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Origin = Annotated[str | None, typer.Argument(metavar="[ORIGIN]", help="[default: each one with `follow`]")]
Print = Annotated[bool, typer.Option("--print", help="Print the SQL, for a migration, and change nothing.")]


@app.command()
def install(origin: Origin = None, show: Print = False, schedule: ScheduleOption = DEFAULT_SCHEDULE) -> None:
    """Create the change table, and triggers on the tables that the caches read. It only adds."""
    from warmer.origins.feeds import open_feed

    found = whole_schedule(schedule)
    chosen = _chosen(found, origin, show)
    if not chosen[0].follow:
        raise typer.BadParameter(f"{origin!r} is not followed (give it `follow: true`)", param_hint="ORIGIN")
    for each, needs in zip(chosen, _needs(found, chosen), strict=True):
        with closing(open_feed(each)) as feed:
            if show:
                print(feed.install_sql(needs), end="")  # as it is: escaping a name would change it
                continue
            lacking = feed.faults(needs)
            feed.install(needs)
            if faults := feed.faults(needs):
                for fault in dict.fromkeys(faults.values()):
                    complain(f"origin {each.name!r}: {fault}")
                raise typer.Exit(1)
            say(f"Origin {each.name!r} records the changes of {tools.counted(len(needs), 'table')}.")
            for table in sorted(needs):
                say(f"  {table}: {'installed' if table in lacking else 'was already installed'}")
            for caution in feed.cautions(needs):
                complain(f"note: {caution}")


@app.command()
def remove(origin: Origin = None, show: Print = False, schedule: ScheduleOption = DEFAULT_SCHEDULE) -> None:
    """Drop the change table and all of warmer's triggers, including those that other schedules use."""
    from warmer.origins.feeds import open_feed

    for each in _chosen(whole_schedule(schedule), origin, show):
        with closing(open_feed(each)) as feed:
            if show:
                print(feed.remove_sql(), end="")
            else:
                feed.remove()
                say(f"Origin {each.name!r} now has no triggers or tables of warmer's.")


def _chosen(schedule: "Schedule", name: str | None, only_one: bool) -> list["OriginSettings"]:
    from warmer.config import suggest

    if name is not None:
        if name in schedule.origins:
            return [schedule.origins[name]]
        problem = f"there is no origin {name!r}: {suggest(name, list(schedule.origins))}"
    elif not (followed := [origin for origin in schedule.origins.values() if origin.follow]):
        problem = "no origin has `follow: true`"
    elif only_one and len(followed) > 1:
        problem = f"a script is for one database (name {' or '.join(origin.name for origin in followed)})"
    else:
        return followed
    raise typer.BadParameter(problem, param_hint="ORIGIN")


def _needs(schedule: "Schedule", chosen: list["OriginSettings"]) -> list["Needs"]:
    """Exits if any cache cannot be followed, before anything is installed."""
    from warmer.follow.plan import make_plan
    from warmer.origins import Origins
    from warmer.policy.following import TAGS

    with closing(Origins(schedule)) as origins:
        plans = [make_plan(schedule, origin, origins) for origin in chosen]
    for origin, plan in zip(chosen, plans, strict=True):
        for name, fault in plan.faults.items():
            subject = f"the tags of origin {origin.name!r}" if name == TAGS else f"cache {name!r}"
            complain(f"{subject}: {fault}")
    if any(plan.faults for plan in plans):
        complain("Nothing was installed.")
        raise typer.Exit(1)
    return [plan.needs for plan in plans]
