"""Runs sections and prints their results as Markdown."""

import argparse
import multiprocessing
import os
import pkgutil
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.hit_ratio import read_trace
from tests.support import RedisServer

SECTIONS = {
    "local": ("Local hits", "reads:local"),
    "redis": ("Redis hits", "reads:from_redis"),
    "nested": ("Nested values", "reads:nested"),
    "parallel": ("Threads, tail and cores", "parallel:parallel"),
    "import": ("Import time", "imports:imports"),
    "hit-ratio": ("Hit ratio", "hit_ratio:hit_ratio"),
    "refresh": ("Refresh", "refresh:refresh"),
    "scale": ("A million keys", "scale:scale"),
    "idle": ("200 idle caches", "idle:idle"),
    "follow-delay": ("From a commit to a reader", "following.delay:delay"),
    "follow-trace": ("A shop's trace, with writes", "following.trace:trace"),
    "follow-bulk": ("100,000 products in one statement", "following.bulk:bulk"),
    "follow-speed": ("The feed's speed", "following.speed:speed"),
    "writers": ("Cost to writers", "writers:writers"),
}
_ON_A_TRACE = ("hit-ratio", "follow-trace")
_LIBRARIES = ("redis", "hiredis", "msgspec", "celery", "cachebox", "cachekit", "cashews", "dogpile.cache")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Measure warmer beside its peers."
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; default: all")
    parser.add_argument(
        "--trace",
        type=Path,
        metavar="PATH",
        help="for hit-ratio and follow-trace: xz of big-endian 32-bit keys",
    )
    parser.add_argument("--update", type=Path, metavar="PAGE", help="also replace the tables in this page")
    options = parser.parse_args()
    names = options.sections or list(SECTIONS)
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]!r} (choose from {', '.join(SECTIONS)})")
    try:
        trace = options.trace and read_trace(options.trace)
    except ValueError as error:
        parser.error(str(error))
    try:
        for name in ("machine", *names) if options.update else ():
            report.replace_block(options.update.read_text("utf-8"), name, "")
    except (OSError, ValueError) as error:
        parser.error(f"cannot update {options.update}: {error}")

    def publish(name: str, text: str) -> None:
        print(text, flush=True)
        if page := options.update:
            page.write_text(report.replace_block(page.read_text("utf-8"), name, text), "utf-8")

    publish("machine", _machine())
    verdicts = []
    for name in names:
        title, function = SECTIONS[name]
        print(f"\n## {title}\n", flush=True)
        if name in _ON_A_TRACE and not trace:
            print("Skipped: it needs --trace PATH.")
            continue
        rows = _run_apart(function, *([trace] if name in _ON_A_TRACE else []))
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
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"{os.cpu_count()} {platform.machine()} cores, {platform.system()}, "
        f"Python {platform.python_version()}, Redis {redis} on loopback.\nPackages: {libraries}."
    )


if __name__ == "__main__":
    main()
