"""Opens the shop in a temporary folder, runs `warmer up` for it, and sends in the visitors."""

import argparse
import contextlib
import math
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from redis import Redis
from rich.console import Console
from rich.live import Live

import warmer
from tasks import SCHEDULES, seed
from tasks.demo import merchant, meter, updates, view
from tasks.demo.aside import CacheAside
from tasks.demo.traffic import Read, Side, Timeline
from warmer.cli import dashboard
from warmer.cli.supervisor import Part, Supervisor

TTL = 15
CACHES = ("product", "price")
DATABASE = "shop.db"

console = Console(markup=False, highlight=False)


def prepare(folder: Path) -> None:
    """Copies the schedule, and cuts the demo off from any server that the environment names."""
    schedules = shutil.copytree(SCHEDULES, folder / "schedules")
    (schedules / "meter.yaml").write_text("setup: tasks.demo.meter:install\n")
    for name in list(os.environ):
        if name == "REDIS_URL" or name.startswith(("WARMER_", "FLOWER_")):
            del os.environ[name]
    os.environ["TMPDIR"] = str(folder)
    os.environ.update(
        WARMER_SCHEDULE=str(schedules), DATABASE_URL=f"sqlite:///{folder / DATABASE}", SHOP_TTL=f"{TTL}s"
    )


def plan_sale(opens: float, seconds: int) -> Timeline:
    start, hold = math.ceil(opens + 0.4 * seconds), seconds // 4
    at = datetime.fromtimestamp(start, UTC).isoformat()
    os.environ.update(SALE_AT=at, SALE_LEAD=f"{hold}s", SALE_HOLD=f"{hold}s")
    seed.seed()
    return Timeline(opens, start, start + hold, opens + seconds)


def flower_port() -> int:
    """Flower's usual port, or any other if that is taken."""
    try:
        trial = socket.create_server((dashboard.ADDRESS, dashboard.PORT))
    except OSError:
        trial = socket.create_server((dashboard.ADDRESS, 0))
    with trial:
        return int(trial.getsockname()[1])


@contextlib.contextmanager
def warmer_up(port: int) -> Iterator[Supervisor]:
    """Runs `warmer up`, which ends with this process however that ends."""
    command = [sys.executable, "-m", "warmer", "up", f"--flower-port={port}"]
    # Its output is shown only if it fails.
    part = Part("warmer up", command, "warmer is up", lambda _, line: console.out(line, end=""), quiet=True)
    with Supervisor() as supervisor:
        supervisor.start([part])
        yield supervisor


def through(cache: warmer.Cache[Any]) -> Read:
    def read(key: int) -> tuple[Any, bool]:
        result = cache.lookup(key)
        return result.value, result.source is warmer.Source.ORIGIN

    return read


def stock(reader: warmer.Reader, folder: Path) -> list[Side]:
    """Both sides, each with the listed products in its cache."""
    redis = Redis(unix_socket_path=reader.schedule.redis.socket)
    aside = {name: CacheAside(reader.schedule.caches[name], redis, folder / DATABASE) for name in CACHES}
    for name in CACHES:
        for product in seed.LISTED:
            aside[name].read(product)
    # Last, because a worker that begins to follow marks the values that are already there.
    for name in CACHES:
        reader.cache(name).get_many(seed.LISTED)
    return [
        Side(meter.WARMER, {name: through(reader.cache(name)) for name in CACHES}),
        Side(
            meter.ASIDE,
            {name: cache.read for name, cache in aside.items()},
            on_price_change=lambda: aside["price"].invalidate(seed.ON_SALE),
        ),
    ]


def trade(
    sides: Sequence[Side], timeline: Timeline, log: meter.Log, supervisor: Supervisor, database: Path
) -> list[updates.Price]:
    """Returns the merchant's updates."""
    made: list[updates.Price] = []
    stop, by_name, line_at = threading.Event(), {side.name: side for side in sides}, timeline.opens + 4
    with ThreadPoolExecutor() as pool, Live(console=console, transient=True, auto_refresh=False) as live:
        serving = [pool.submit(side.serve, timeline, stop) for side in sides]
        serving.append(pool.submit(updates.run, database, timeline.closes, stop, made))
        try:
            while not stop.is_set():
                time.sleep(0.25)
                if supervisor.stopping or all(each.done() for each in serving):
                    stop.set()
                for query in log.news():
                    if query.at < timeline.opens:
                        continue
                    if query.side == meter.POLL:
                        by_name[meter.WARMER].polls += 1
                    else:
                        by_name[query.side].queries[int(query.at - timeline.opens)] += 1
                        by_name[query.side].keys_loaded += query.keys
                if console.is_interactive:
                    live.update(view.panel(sides, made, timeline, time.time()), refresh=True)
                elif time.time() >= line_at:
                    console.out(view.line(sides, timeline, time.time()))
                    line_at += 4
        finally:
            stop.set()
    for each in serving:
        each.result()
    return made


def conclude(ours: Side, made: Sequence[updates.Price]) -> int:
    wrong, waited = sum(each.wrong for each in ours.sale), sum(each.waited for each in ours.sale)
    if wrong or waited or not all(each.reads for each in ours.sale):
        console.print(f"\nThe cutover fell short: {wrong} wrong prices, {waited} waits.", style="bold red")
        return 1
    if math.inf in updates.delays(made, ours.updated_prices):
        console.print("\nFollowing fell short: an UPDATE never reached the visitors.", style="bold red")
        return 1
    console.print("\nWith warmer, no sale price came early or stayed late, and no read of one waited.")
    console.print("`follow: true` brought every UPDATE to its visitors, with no call to invalidate.")
    console.print("`Keys loaded` shows what staying warm costs. The set-up is in schedules/.")
    return 0


def run(folder: Path, seconds: int) -> int:
    prepare(folder)
    log, port, start_up = meter.Log(folder / "queries"), flower_port(), 5.0
    console.print(
        f"A shop of {len(seed.PRODUCTS):,} products on SQLite, cached in two ways for the same visitors. "
        f"Both caches start full, with a ttl of {TTL} s less jitter. Cache-aside drops the sale's prices "
        "when they change. SQLite counts the queries. Every few seconds another process, which knows of "
        "neither cache, runs:"
    )
    console.print(f"  {merchant.UPDATE.replace('?', str(updates.PRODUCT))}", style="bold")
    # The sale's time is in the schedule, so it is fixed before the time to start up is known.
    for _ in range(4):
        began = time.time()
        timeline = plan_sale(began + start_up, seconds)
        with warmer_up(port) as supervisor, warmer.Reader() as reader:
            sides = [] if supervisor.stopping else stock(reader, folder)
            if supervisor.stopping:
                return 130
            now = time.time()
            if now > timeline.sale_starts - reader.schedule.events["flash-sale"].lead:
                console.print("Starting took so long that the sale has to be put off.")
                start_up = 1.5 * (now - began)
                continue
            console.print(f"Flower is at http://{dashboard.ADDRESS}:{port}\n", style="bold")
            timeline = timeline._replace(opens=now)
            made = trade(sides, timeline, log, supervisor, folder / DATABASE)
            console.print(view.summary(sides, made, timeline, time.time()))
            return 130 if supervisor.stopping else conclude(sides[0], made)
    raise warmer.WarmerError("this machine is too busy to start the shop in time")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tasks.demo", description=__doc__)
    parser.add_argument("--seconds", type=int, default=48, help="how long the shop is open (default 48)")
    seconds = parser.parse_args().seconds
    if not 8 <= seconds <= 3600:
        parser.error("--seconds must be from 8 to 3600")
    try:
        with tempfile.TemporaryDirectory(prefix="warmer-demo-") as folder:
            return run(Path(folder), seconds)
    except KeyboardInterrupt:
        return 130
    except warmer.WarmerError as error:
        print(error, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
