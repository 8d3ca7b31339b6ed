"""Runs the drills, prints a Markdown table, and exits with 1 if a target is missed or a fault unproven."""

import argparse
import gc
import os
import platform
import sys
import time
import traceback

from drills.crashes import kills
from drills.deploys import deploy, upgrade
from drills.events import cutover, sale
from drills.following import feed
from drills.history import history
from drills.origin_faults import contained, flood, origin
from drills.redis_faults import cluster, frozen, moved, restart, sentinel
from drills.stage import Stage
from drills.verdict import Report, table

DRILLS = {
    drill.__name__: drill
    for drill in (
        sentinel,
        moved,
        frozen,
        restart,
        origin,
        contained,
        sale,
        flood,
        kills,
        cluster,
        history,
        cutover,
        deploy,
        upgrade,
        feed,
    )
}


def run(name, drill, baseline):
    report = Report(name)
    try:
        with Stage(plain=False) as stage:
            report.warmer = drill(stage)
        if baseline:
            with Stage(plain=True) as stage:
                report.plain = drill(stage)
    except Exception as error:
        traceback.print_exc()
        report.error = repr(error)
    return report


def main(arguments=None, drills=DRILLS):
    parser = argparse.ArgumentParser(
        prog="python -m drills",
        description=__doc__,
        epilog="\n".join(f"  {name:9} {drill.__doc__}" for name, drill in drills.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="the drills to run (default: all)")
    parser.add_argument("--no-baseline", action="store_true", help="leave out plain cache-aside")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in drills]:
        parser.error(f"no drill is named {unknown[0]!r}; choose from {', '.join(drills)}")

    began, reports = time.monotonic(), []
    for name in options.names or drills:
        print(f"{name}: {drills[name].__doc__}", file=sys.stderr, flush=True)
        reports.append(run(name, drills[name], not options.no_baseline))
        gc.collect()
    print(table(reports))
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"\nRows in italics prove the fault and the load. {time.monotonic() - began:.0f} s on {machine}.")
    problems = [f"{report.name} {problem}" for report in reports for problem in report.problems()]
    print("\n".join(problems) or "Every target is met.")
    return 1 if problems else 0


if __name__ == "__main__":
    gc.disable()  # the origin lives in this process, and a pause would bunch up its record of calls
    sys.exit(main())
