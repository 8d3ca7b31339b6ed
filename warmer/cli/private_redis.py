"""The Redis that `warmer up` runs for a schedule that names none."""

import contextlib
import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from warmer.errors import WarmerError

if TYPE_CHECKING:
    from warmer.config.settings import Schedule


def private_socket_of(schedule: "Schedule") -> str | None:
    return schedule.redis.socket if schedule.redis.kind == "private" else None


def command(path: str) -> list[str]:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise WarmerError(
            "the schedule names no `redis`, and neither redis-server nor valkey-server is on PATH "
            "(install one, with `apt install redis-server` or `brew install redis`; or set `redis` to a URL)"
        )
    settings = {
        "port": "0",
        "unixsocket": path,
        "unixsocketperm": "700",
        "save": "",
        "appendonly": "no",
        "dir": os.path.dirname(path),  # not the project's folder, where it would load any dump.rdb
    }
    return [program, *(word for name, value in settings.items() for word in (f"--{name}", value))]


@contextlib.contextmanager
def linked(schedule: Path, path: str) -> Iterator[None]:
    """Lets readers find the socket by a file of the schedule's folder, or by the folder of its only file."""
    from warmer.config.files import schedule_files
    from warmer.config.private import private_socket

    others = schedule_files(schedule)
    with contextlib.suppress(OSError):  # a folder that cannot be listed has no readers
        if schedule_files(schedule.parent) == [schedule]:
            others.append(schedule.parent)
    names = {private_socket(other) for other in others} - {path}
    links = [Path(name) for name in names if not is_listening(name)]
    if os.path.islink(path):  # it leads to the server of another `warmer up`
        os.unlink(path)
    for link in links:
        link.unlink(missing_ok=True)
        link.symlink_to(path)
    try:
        yield
    finally:
        for link in links:
            with contextlib.suppress(OSError):
                if os.readlink(link) == path:
                    link.unlink()


def is_listening(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(path) == 0


def require_running(schedule: "Schedule") -> None:
    path = private_socket_of(schedule)
    if path and not is_listening(path):
        raise WarmerError(
            "the schedule names no `redis`, and its private one is not running "
            "(start `warmer up`, or set `redis` to a URL)"
        )
