"""`warmer top`: the keys that are read most, load slowest, fail most or are largest."""

import dataclasses
import enum
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, say

if TYPE_CHECKING:
    from warmer.loading import Runtime
    from warmer.monitor.answers import Top


class By(enum.StrEnum):
    READS = "reads"
    TIME = "time"
    FAILURES = "failures"
    BYTES = "bytes"


_HEADINGS = {"reads": "Reads", "time": "Slowest load", "failures": "Failed loads", "bytes": "Bytes"}
_COUNTED = {"reads": "reads", "time": "loads", "failures": "failed loads", "bytes": "loads"}


def top(
    cache: Annotated[str, typer.Argument(metavar="CACHE")],
    by: Annotated[By, typer.Option(help="What to list the keys by.")] = By.READS,
    limit: Annotated[int, typer.Option("-n", "--limit", min=1, max=200, help="How many keys.")] = 20,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
) -> None:
    """List the keys of a cache or a cached function that are read most, load slowest, fail or are largest."""
    from warmer.config import load_schedule
    from warmer.monitor import answers

    with tools.connected(load_schedule(schedule)) as runtime:
        (name,) = cache_names(runtime, schedule, [cache])
        found, now = answers.top(runtime, name, by.value, limit), runtime.clock.now()
    if as_json:
        print(json.dumps(dataclasses.asdict(found), indent=2))
    else:
        _show(found, now)


def cache_names(runtime: "Runtime", path: Path, wanted: list[str]) -> list[str]:
    """Those that are wanted, or else all. A cached function needs no schedule once it has been read."""
    from warmer.cli.status import whole_schedule
    from warmer.config import suggest
    from warmer.errors import UnknownCache

    counted = sorted(runtime.fleet.counters())
    if wanted and set(wanted) <= {*runtime.schedule.caches, *counted}:
        return wanted
    known = list(dict.fromkeys([*whole_schedule(path).caches, *counted]))
    for name in wanted:
        if name not in known:
            raise UnknownCache(f"there is no cache {name!r}: {suggest(name, known)}")
    return wanted or known


def _show(found: "Top", now: float) -> None:
    from warmer.monitor import words

    if found.since is None:
        say(f"No {_COUNTED[found.by]} of {found.cache} have been counted lately.")
        return
    amounts = [
        f"{each.amount * 1000:,.1f} ms"
        if found.by == "time"
        else words.about(int(each.amount), found.estimated)
        for each in found.keys
    ]
    width = max(map(len, [_HEADINGS[found.by], *amounts]))
    say(f"{_HEADINGS[found.by]:>{width}}  Key")
    for amount, each in zip(amounts, found.keys, strict=True):
        # One line a key, whatever it holds.
        text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in each.key)
        say(f"{amount:>{width}}  {text or '(none)'}")
    estimate = " ~ marks an estimate, which may be too low." if found.estimated else ""
    say(f"\nOver the last {words.span(now - found.since)}.{estimate}")
