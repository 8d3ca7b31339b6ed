"""Runs sections and prints their results as Markdown."""

import argparse
import multiprocessing
import os
import pkgutil
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import report
from benchmarks.traces import read_trace
from tests.support import RedisServer


class Section(NamedTuple):
    title: str
    takes: str  # on two idle cores
    function: str
    arguments: tuple[Any, ...] = ()
    options: tuple[str, ...] = ()  # of the command line, passed after the arguments


SECTIONS = {
    "local": Section("Local hits", "20 s", "reads:local"),
    "redis": Section("Redis hits", "15 s", "reads:from_redis"),
    "nested": Section("Nested values", "20 s", "reads:nested"),
    "immutable": Section("Values that cannot change", "10 s", "immutable:immutable"),
    "dependencies": Section("Values with dependencies", "5 s", "dependencies:dependencies"),
    "misses": Section("Misses on loopback", "15 s", "misses:misses", (0,)),
    "misses-2ms": Section("Misses, 2 ms from Redis", "15 s", "misses:misses", (2,)),
    "misses-20ms": Section("Misses, 20 ms from Redis", "20 s", "misses:misses", (20,)),
    "sql-miss": Section("A miss of a SQL cache", "5 s", "round_trips:sql_miss"),
    "first-hit": Section("A new process's first hit", "10 s", "round_trips:first_hit"),
    "writes": Section("Setting and invalidating", "15 s", "writes:writes"),
    "parallel": Section("Threads, tail and cores", "30 s", "parallel:parallel"),
    "import": Section("Import time", "10 s", "imports:imports"),
    "hit-ratio": Section("Hit ratio", "15 s", "hit_ratio:hit_ratio", options=("trace",)),
    "refresh": Section("Refresh", "1 min", "refresh:refresh"),
    "worker-loads": Section("A worker's loads of single keys", "30 s", "worker_loads:worker_loads"),
    "scale": Section("A million keys", "2 min", "scale:scale"),
    "idle": Section("200 idle caches", "40 s", "idle:idle"),
    "fleet": Section("Many readers on a cluster", "6 min", "fleet:fleet", options=("readers", "keys")),
    "follow-delay": Section("From a commit to a reader", "2 min", "following.delay:delay"),
    "follow-trace": Section(
        "A shop's trace, with writes", "7 min", "following.trace:trace", options=("trace",)
    ),
    "follow-bulk": Section("100,000 products in one statement", "1 min", "following.bulk:bulk"),
    "follow-speed": Section("The feed's speed", "2 min", "following.speed:speed"),
    "writers": Section("Cost to writers", "1 min", "writers:writers"),
}
_LIBRARIES = ("redis", "hiredis", "msgspec", "celery", "cachebox", "cachekit", "cashews", "dogpile.cache")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    sections = [f"  {name:<14}{each.takes:>6}  {each.title}" for name, each in SECTIONS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure warmer beside its peers.",
        epilog="\n".join(["sections, and roughly how long each takes on two idle cores:", *sections]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help="default: all, or with --update, all that its page has"
    )
    parser.add_argument(
        "--trace",
        type=read_trace,
        metavar="PATH",
        help="for hit-ratio and follow-trace: xz of big-endian 32-bit keys",
    )
    parser.add_argument("--readers", type=_count, default=50, metavar="N", help="for fleet; default 50")
    parser.add_argument("--keys", type=_count, default=10**6, metavar="N", help="for fleet; default 1000000")
    parser.add_argument("--update", type=Path, metavar="PAGE", help="also replace the tables in this page")
    return parser


def _chosen(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]!r} (choose from {', '.join(SECTIONS)})")
    if not options.update:
        return options.sections or list(SECTIONS)
    try:
        page = options.update.read_text("utf-8")
        names = options.sections or [name for name in SECTIONS if report.has_block(page, name)]
        for name in ("machine", *names):
            report.replace_block(page, name, "")
    except (OSError, ValueError) as error:
        parser.error(f"cannot update {options.update}: {error}")
    return names


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    names = _chosen(parser, options)

    def publish(name: str, text: str) -> None:
        print(text, flush=True)
        if page := options.update:
            page.write_text(report.replace_block(page.read_text("utf-8"), name, text), "utf-8")

    publish("machine", _machine())
    verdicts = []
    for name in names:
        section = SECTIONS[name]
        print(f"\n## {section.title}\n", flush=True)
        if "trace" in section.options and not options.trace:
            print("Skipped: it needs --trace PATH.")
            continue
        given = [getattr(options, option) for option in section.options]
        rows = _run_apart(section.function, *section.arguments, *given)
        publish(name, report.table(rows))
        verdicts += [row.met for row in rows if row.met is not None]
    if verdicts:
        print(f"\n{sum(verdicts)} of {len(verdicts)} targets met.")


def _run_apart(function: str, *arguments: Any) -> list[report.Row]:
    """In a new process, so that no section inherits another's threads or heap."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            rows: list[report.Row] = pool.submit(
                pkgutil.resolve_name(f"benchmarks.{function}"), *arguments
            ).result()
        except report.Unsound as error:
            sys.exit(f"The measurement is void: {error}")
    return rows


def _machine() -> str:
    with RedisServer() as server:
        redis = server.admin.info("server")["redis_version"]
    libraries = ", ".join(
        f"{name} {each.version}" for name in _LIBRARIES for each in distributions(name=name)
    )
    return (
        f"{os.cpu_count()} {platform.machine()} cores, {platform.system()}, "
        f"Python {platform.python_version()}, Redis {redis} on loopback.\nPackages: {libraries}."
    )


if __name__ == "__main__":
    main()
