"""Signs of life for `warmer health --self`, which reach it through files and need no server.

Each process of a beat or a worker keeps one file, and holds a lock on it for as long as it lives. A thread
writes there which of the process's loops has gone longest without a turn, and since when. So a stuck loop
shows, and so does a process in which no thread runs. The monotonic clock is the same for all processes.
"""

import atexit
import contextlib
import fcntl
import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from warmer import threads
from warmer.config.private import ensure_private_dir, is_private
from warmer.errors import WarmerError

log = logging.getLogger("warmer")

_EVERY = 0.5
_LENGTH = 100

LastTurn = Callable[[], float | None]
"""The monotonic time of a loop's latest turn, or None while it has good reason to wait."""

_loops: dict[int, dict[str, LastTurn]] = {}  # by pid, since a fork's child has none of its parent's


class Sign(NamedTuple):
    role: str
    pid: int
    loop: str
    silent_for: float


def folder() -> Path:
    """In TMPDIR, which in a container is the container's own."""
    return Path(os.environ.get("TMPDIR") or "/tmp", f"warmer-{os.geteuid()}")


def watch(role: str, loop: str, last_turn: LastTurn) -> None:
    """Have this process's file answer for a loop, in place of any earlier one of that name."""
    first = os.getpid() not in _loops
    _loops.setdefault(os.getpid(), {})[loop] = last_turn
    if first:
        try:
            file = _create(role)
        except (OSError, WarmerError):
            problem = "`warmer health --self` will fail, as %s is not this user's to write (set TMPDIR)"
            log.warning(problem, folder(), extra={"event": "no_pulse"})
        else:
            threads.start("pulse", lambda: _keep_writing(file, role))


def signs() -> list[Sign]:
    """Of this user's processes that are alive."""
    found = []
    for path in sorted(folder().glob("*.pulse")) if is_private(str(folder() / "any")) else ():
        if text := _read_if_held(path):
            role, pid, at, loop = text.split(maxsplit=3)
            found.append(Sign(role, int(pid), loop.strip(), time.monotonic() - float(at)))
    return found


def _create(role: str) -> int:
    ensure_private_dir(str(folder() / "any"))
    for path in folder().glob("*.pulse"):
        if _read_if_held(path) is None:
            path.unlink(missing_ok=True)
    # Named only once it is locked, or another process might take it for a dead one's.
    file, name = tempfile.mkstemp(dir=folder())
    fcntl.lockf(file, fcntl.LOCK_EX)  # unlike flock's, a child does not inherit this lock
    _write(file, role)
    path, pid = Path(name).rename(name + ".pulse"), os.getpid()
    atexit.register(lambda: path.unlink(missing_ok=True) if pid == os.getpid() else None)
    return file


def _keep_writing(file: int, role: str) -> None:
    while True:
        time.sleep(_EVERY)
        with contextlib.suppress(OSError):
            _write(file, role)
            os.utime(file)  # so that no cleaner of old files takes it


def _write(file: int, role: str) -> None:
    turns = [(at, loop) for loop, last_turn in list(_loops[os.getpid()].items()) if (at := last_turn())]
    at, loop = min(turns, default=(time.monotonic(), "process"))
    os.pwrite(file, f"{role} {os.getpid()} {at:020.3f} {loop}".ljust(_LENGTH).encode(), 0)


def _read_if_held(path: Path) -> str | None:
    with contextlib.suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return file.read()
    return None
