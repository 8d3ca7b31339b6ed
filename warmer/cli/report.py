"""`warmer report`: whether warming pays, for each cache."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, say
from warmer.cli.top import cache_names

if TYPE_CHECKING:
    from warmer.monitor.answers import Report


def report(
    caches: Annotated[list[str] | None, typer.Argument(metavar="[CACHE]...", help="[default: all]")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
) -> None:
    """Show the waits that warming saved in the last day, the reloads that it wasted, and Redis's memory."""
    from warmer.config import load_schedule
    from warmer.monitor import answers

    with tools.connected(load_schedule(schedule)) as runtime:
        reports = [answers.report(runtime, name) for name in cache_names(runtime, schedule, caches or [])]
        now = runtime.clock.now()
    if as_json:
        print(json.dumps({"at": now, "caches": [dataclasses.asdict(each) for each in reports]}, indent=2))
        return
    for each in reports:
        _show(each, now)
    say("~ marks an estimate." if reports else "There are no caches.")


def _show(found: "Report", now: float) -> None:
    from warmer.monitor import words

    def of_reloads(count: int) -> str:
        return words.percent(count / found.reloads) if found.reloads else ""

    sampled = f", from a sample of {found.sampled_share * 100:.2g}% of the keys" * (
        found.sampled_share < 0.995
    )
    rows = [
        ("Reads", f"{found.reads:,}", f"{found.waits:,} waited"),
        ("Waits saved", words.about(found.waits_saved, True), f"against cache-aside{sampled}"),
        ("Reloads", f"{found.reloads:,}", f"in {words.plural(found.reload_calls, 'origin call')}"),
        ("  that nobody read", words.about(found.unread_reloads, True), of_reloads(found.unread_reloads)),
        ("  that found no change", f"{found.unchanged_reloads:,}", of_reloads(found.unchanged_reloads)),
        ("Redis memory", *_memory(found.memory_bytes)),
    ]
    say(found.cache + ("" if found.since is None else f", over the last {words.span(now - found.since)}"))
    for name, figure, note in rows:
        say(f"  {name:<22}{figure:>13}  {note}".rstrip())
    say(f"  {found.verdict}\n")


def _memory(size: int | None) -> tuple[str, str]:
    if size is None:
        return "unknown", "Redis did not answer SCAN or MEMORY USAGE"
    scale, unit = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "KB")
    return f"~{size / scale:,.1f} {unit}", ""
