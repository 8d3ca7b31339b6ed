"""The part of `warmer check --connect` that shows how each followed origin's rows lead to keys."""

from contextlib import closing
from typing import TYPE_CHECKING

from warmer.cli.common import complain, say
from warmer.cli.tools import counted
from warmer.errors import WarmerError

if TYPE_CHECKING:
    from warmer.config import OriginSettings, Schedule
    from warmer.origins import Origins


def try_following(schedule: "Schedule", origin: "OriginSettings", origins: "Origins") -> None:
    """Prints the mappings, the cautions and the faults. Raises if there is a fault."""
    from warmer.follow.plan import make_plan
    from warmer.origins.feeds import open_feed
    from warmer.policy.following import TAGS

    def subject(name: str) -> str:
        return "follow.tags" if name == TAGS else f"cache {name}"

    plan = make_plan(schedule, origin, origins)
    for name, lines in plan.describe().items():
        say(f"        {subject(name)} follows {origin.name}:")
        for line in lines:
            say(f"          {line}")
    faults = [f"{subject(name)}: {fault}" for name, fault in plan.faults.items()]
    with closing(open_feed(origin)) as feed:
        faults += dict.fromkeys(feed.faults(plan.needs).values())
        for caution in feed.cautions(plan.needs):
            complain(f"warning: origin {origin.name!r}: {caution}")
    for fault in faults:
        complain(f"FAILED  {fault}")
    if faults:
        raise WarmerError(f"{counted(len(faults), 'fault')}, listed above")
