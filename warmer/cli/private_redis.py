"""The Redis that `warmer up` runs for a schedule that names none."""

import os
import shutil
import socket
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
