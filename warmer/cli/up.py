"""`warmer up`: every part in one terminal."""

import contextlib
import fcntl
import functools
import json
import logging
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from warmer.cli import dashboard, logs, private_redis
from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, say
from warmer.cli.logs import LogFormat, LogFormatOption, LogLevel, LogLevelOption
from warmer.cli.parts import ConcurrencyOption, PoolOption, WorkerPool
from warmer.cli.supervisor import Part, Supervisor
from warmer.errors import ScheduleError, WarmerError

log = logging.getLogger("warmer")

_printing = threading.Lock()


def _show(style: LogFormat, name: str, line: str) -> None:
    if not (line := line.rstrip()):
        return
    if style is LogFormat.TEXT:
        line = f"{name:<9}| {line}"
    elif not line.startswith('{"time": '):
        line = json.dumps({"part": name, "message": line})
    # The terminal may be gone, and a part whose output is not drained would block.
    with _printing, contextlib.suppress(OSError):
        say(line)


@contextlib.contextmanager
def _alone(schedule: Path) -> Iterator[None]:
    from warmer.config.private import ensure_private_dir, private_socket

    socket = private_socket(schedule.expanduser())
    ensure_private_dir(socket)
    path = Path(socket).with_suffix(".lock")
    with path.open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise WarmerError(
                f"`warmer up` is already running for {schedule}, as process {lock.read()} "
                "(stop that one, or add to it with `warmer worker`)"
            ) from None
        if not os.fstat(lock.fileno()).st_nlink:  # its holder ended between our open and our lock
            with _alone(schedule):
                yield
            return
        lock.truncate(0)
        print(os.getpid(), end="", file=lock, flush=True)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def up(
    schedule: ScheduleOption = DEFAULT_SCHEDULE,
    workers: Annotated[int, typer.Option(min=1, max=64, help="How many worker processes.")] = 1,
    pool: PoolOption = WorkerPool.THREADS,
    concurrency: ConcurrencyOption = None,
    flower: Annotated[bool, typer.Option(help="Whether to run the dashboard.")] = True,
    flower_address: dashboard.AddressOption = dashboard.ADDRESS,
    flower_port: dashboard.PortOption = dashboard.PORT,
    flower_login: dashboard.LoginOption = None,
    log_format: LogFormatOption = LogFormat.TEXT,
    log_level: LogLevelOption = LogLevel.INFO,
) -> None:
    """Run beat, workers and Flower, and a private Redis if the schedule names none."""
    dashboard.hide_login(flower_login)

    from warmer.config import broker_faults, load_schedule

    settings = load_schedule(schedule)
    if faults := broker_faults(settings):
        raise ScheduleError(faults)
    logs.configure("up", log_format, log_level)
    show = functools.partial(_show, log_format)
    place = dashboard.Dashboard(flower_address, flower_port, flower_login)

    def part(name: str, role: str, *options: str) -> Part:
        shared = [f"--schedule={schedule}", f"--log-format={log_format}", f"--log-level={log_level}"]
        command = [sys.executable, "-u", "-m", "warmer", role, *shared, *options]
        # WARMER_APP would point beat at another broker than these workers use.
        return Part(name, command, f"{role} is ready", show, env={"WARMER_APP": ""})

    sizing = [f"--pool={pool}", *([f"--concurrency={concurrency}"] if concurrency else [])]
    parts = [part(f"worker-{number + 1}", "worker", *sizing) for number in range(workers)]
    parts.append(part("beat", "beat"))
    with _alone(schedule), contextlib.ExitStack() as links, Supervisor() as supervisor:
        if flower:
            place.check()
            parts.append(part("flower", "flower", f"--address={flower_address}", f"--port={flower_port}"))
        if socket := private_redis.private_socket_of(settings):
            links.enter_context(private_redis.linked(schedule.expanduser(), socket))
            listening = functools.partial(private_redis.is_listening, socket)
            supervisor.start([Part("redis", private_redis.command(socket), listening, show, quiet=True)])
        supervisor.start(parts)
        if not supervisor.stopping:
            where = f"Flower is at {place.url}; " if flower else ""
            log.info("warmer is up: %sCtrl-C stops it", where, extra={"event": "up"})
        supervisor.watch()
