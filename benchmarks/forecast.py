"""`warmer plan` against real runs of beat and a worker, with calls counted at the origin.

Each schedule is warmed once, as a deployment would, which measures its load times. The plan is then made
before the period that it covers begins. Exits non-zero if a forecast is more than 15% off.
"""

import argparse
import contextlib
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tests.support import Fleet, HttpOrigin, RedisServer
from tests.support.fleet import WARMER, environment

TOLERANCE = 0.15
LEAD, HOLD = 10, 5
BEFORE, AFTER = 3, 4  # seconds of routine work on either side of the event
START_UP = 7

# Run in the worker. SQLite itself reports each statement, with its values filled in.
ORIGIN_CODE = """
import json, time, sqlalchemy, warmer

def record(what):
    with open("calls", "a") as calls:
        calls.write(json.dumps([time.time(), what]) + "\\n")

def trace():
    def connected(connection, _):
        connection.set_trace_callback(lambda sql: sql.startswith("SELECT") and record(sql))
    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", connected)

def quote(id):
    time.sleep(0.2)
    record([id, warmer.context().as_of.timestamp()])
    return id
"""


class Call(NamedTuple):
    at: float
    keys: list[int]
    as_of: float | None = None


class Case(NamedTuple):
    settings: dict[str, Any]
    keyset: dict[str, Any]
    keys: range  # those that `keyset` stands for
    calls: Callable[[], list[Call]]


def _recorded(folder: Path) -> list[Any]:
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


@contextlib.contextmanager
def http(folder: Path) -> Iterator[Case]:
    """Per-key HTTP, bound by rate"""
    with HttpOrigin(delay=0.01) as api:
        cache = {"origin": "o", "key": {"id": "int"}, "http": "/{id}", "ttl": "20s", "keep": list(range(200))}
        settings = {"origins": {"o": {"url": api.url, "rate": "100/s"}}, "caches": {"item": cache}}
        keys = range(200, 750)
        yield Case(
            settings, {"keys": list(keys)}, keys, lambda: [Call(c.at, [int(c.path[1:])]) for c in api.calls]
        )


@contextlib.contextmanager
def sql(folder: Path) -> Iterator[Case]:
    """Batched SQL, two caches, cutover"""
    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as database, database:
        for table, rows in (("items", 30_000), ("shops", 300)):
            database.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, name TEXT)")
            database.executemany(f"INSERT INTO {table} VALUES (?, ?)", ((n, f"n{n}") for n in range(rows)))
    shared = {"origin": "o", "key": {"id": "int"}}
    item = {
        "sql": "SELECT id, name FROM items WHERE id IN :keys AND :as_of IS NOT NULL",
        "batch": 200,
        "ttl": "30s",
        "keep": {"sql": "SELECT id FROM items WHERE id < 20000", "every": "10s"},
    }
    shop = {
        "sql": "SELECT * FROM shops WHERE id IN :keys",
        "ttl": "6s",
        "keep": {"sql": "SELECT id FROM shops"},
    }
    settings = {
        "setup": "origin:trace",
        "origins": {"o": {"url": f"sqlite:///{folder}/shop.db", "rate": "50/s"}},
        "caches": {"item": shared | item, "shop": shared | shop},
    }

    def call(at: float, statement: str) -> Call:
        if not (load := re.search(r"items WHERE id IN \((.*)\) AND \('(.*)'", statement)):
            return Call(at, [])
        as_of = datetime.fromisoformat(load[2]).replace(tzinfo=UTC).timestamp()
        return Call(at, [int(key) for key in load[1].split(",")], as_of)

    keyset = {"sql": "SELECT id FROM items WHERE id >= 15000", "cutover": True}
    yield Case(settings, keyset, range(15_000, 30_000), lambda: [call(*each) for each in _recorded(folder)])


@contextlib.contextmanager
def python(folder: Path) -> Iterator[Case]:
    """Slow Python, bound by concurrency, cutover"""
    cache = {
        "origin": "o",
        "key": {"id": "int"},
        "python": "origin:quote",
        "ttl": "40s",
        "keep": list(range(80)),
    }
    settings = {"origins": {"o": {"concurrency": 8}}, "caches": {"item": cache}}
    keyset = {"kept": True, "keys": list(range(80, 90)), "cutover": True}
    yield Case(
        settings,
        keyset,
        range(90),
        lambda: [Call(at, [key], as_of) for at, (key, as_of) in _recorded(folder)],
    )


CASES = {case.__name__: case for case in (http, sql, python)}


def compare(name: str) -> list[tuple[str, float, float]]:
    """Each figure's name, forecast and measurement."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "origin.py").write_text(ORIGIN_CODE)
        case, path = stack.enter_context(CASES[name](folder)), folder / "schedule.yaml"
        settings = case.settings | {"redis": stack.enter_context(RedisServer()).url}

        def warmer(command: str, *words: str) -> str:
            line = [*WARMER, command, "-s", path, *words]
            return subprocess.check_output(line, cwd=folder, env=environment(), text=True, timeout=60)

        path.write_text(json.dumps(settings))
        for cache in settings["caches"]:
            warmer("warm", cache)
        since = int(time.time()) + START_UP
        opens = since + BEFORE
        start, until = opens + LEAD, opens + LEAD + HOLD + AFTER
        event = {"at": _iso(start), "lead": LEAD, "hold": HOLD, "warm": {"item": case.keyset}}
        path.write_text(json.dumps(settings | {"events": {"sale": event}}))
        with Fleet(path):
            plan = json.loads(warmer("plan", "--json", "--from", _iso(since), "--until", _iso(until)))
            if time.time() > since:
                sys.exit("The measurement is void: the machine is too busy to start in time.")
            time.sleep(until - time.time())
        calls = [call for call in case.calls() if since <= call.at < until]
    return [
        ("Origin calls", plan["origins"][0]["calls"], len(calls)),
        ("Warm-up, s", plan["events"][0]["warm_up"], _ready_at(case, calls, opens, start) - opens),
    ]


def _ready_at(case: Case, calls: list[Call], opens: float, start: float) -> float:
    """When each key had been loaded since the lead opened and, in a cutover, as of the start too."""
    reloads, stagings = set(case.keys), set(case.keys if case.keyset.get("cutover") else ())
    for call in sorted(calls):
        if call.as_of == start:
            stagings.difference_update(call.keys)
        elif opens <= call.at and (call.as_of is None or call.as_of < start):
            reloads.difference_update(call.keys)
        if not reloads and not stagings:
            return call.at
    sys.exit(f"The event never became ready: {len(reloads)} keys not reloaded, {len(stagings)} not staged.")


def _iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forecast", description=__doc__)
    parser.add_argument("--only", choices=CASES, help="one schedule")
    only, missed = parser.parse_args().only, False
    print("| Schedule | Figure | Forecast | Measured | Off by |\n|---|---|---|---|---|")
    for name in [only] if only else CASES:
        for figure, forecast, measured in compare(name):
            error = forecast / measured - 1
            missed |= abs(error) > TOLERANCE
            verdict = f"{error:+.1%}{' **missed**' if abs(error) > TOLERANCE else ''}"
            amounts = " | ".join(f"{round(amount, 2):,g}" for amount in (forecast, measured))
            print(f"| {CASES[name].__doc__} | {figure} | {amounts} | {verdict} |", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
