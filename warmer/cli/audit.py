"""`warmer audit`: whether the values that readers take for fresh are what the origin has."""

from typing import TYPE_CHECKING, Annotated

import typer

from warmer.cli import tools
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, complain, say

if TYPE_CHECKING:
    from warmer.monitor.audit import Findings

_MOST_KEYS = 10


def audit(
    cache: Annotated[str, typer.Argument(metavar="CACHE")],
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    sample: Annotated[int, typer.Option(metavar="N", min=1, help="The most keys to check.")] = 1000,
) -> None:
    """Compare fresh values with the origin's, storing nothing. Exits with 1 unless they are all right."""
    from warmer.monitor.audit import Audit

    with tools.users_prints_aside():
        settings, found = tools.schedule_with(schedule, cache)
        if found.function and found.function.needs_caller:
            raise tools.usage(
                f"only a caller can load {cache!r}, because its key lacks some of its arguments"
            )
        with tools.connected(settings) as runtime, tools.progress_bar(cache) as progress:
            findings = Audit(runtime.bind(found), progress).run(sample)
    _report(cache, findings)
    raise typer.Exit(0 if findings.right and not (findings.wrong or findings.failed) else 1)


def _report(cache: str, findings: "Findings") -> None:
    wrong, judged = len(findings.wrong), findings.right + len(findings.wrong)
    failed = f", and {len(findings.failed):,} failed to load" if findings.failed else ""
    if judged:
        share = f"{100 * wrong / judged:.3g}%"
        say(f"{cache}: {wrong:,} wrong of {tools.counted(judged, 'key')} checked ({share}){failed}")
    elif failed or findings.changing:
        say(f"{cache}: no key could be checked{failed}")
    else:
        say(f"{cache}: nothing to check: found no fresh value that this schedule can load")
    if wrong:
        say(f"  wrong: {tools.some_keys(sorted(findings.wrong), _MOST_KEYS)}")
    tools.complain_by_cause(findings.failed)
    if findings.changing:
        say(f"  not judged: {tools.counted(findings.changing, 'key')} that went stale or kept changing")
    if findings.need_callers:
        say(f"  left out: {tools.counted(findings.need_callers, 'key')} that only a caller can load")
    if findings.cut_short:
        complain("  Redis is too large to search for more keys. A larger --sample searches further.")
