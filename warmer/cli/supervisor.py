"""Runs the parts of `warmer up` as child processes: relays their output, restarts them, ends them."""

import logging
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from warmer.errors import WarmerError

log = logging.getLogger("warmer")

GRACE = 10.0
_POLL = 0.05
_LONGEST_WAIT = 10.0
_STEADY_AFTER = 10.0

# The leader of each part's process group. Its input closes when we die, even by kill -9, and it
# then takes the whole group with it.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")


class Part:
    """Ready once it prints `ready`, or once `ready()` is true. A quiet part's output shows on a crash."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        ready: str | Callable[[], bool],
        show: Callable[[str, str], None],
        *,
        env: Mapping[str, str] | None = None,
        quiet: bool = False,
    ) -> None:
        self.name = name
        self._command, self._ready, self._show = command, ready, show
        self._env, self._quiet = {**os.environ, **(env or {})}, quiet
        self._announced = False
        self._held: deque[str] = deque(maxlen=10)
        self._wait = 0.0
        self._restart_at: float | None = None

    def start(self) -> None:
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self._env,
            errors="backslashreplace",
            process_group=self._guard.pid,
        )
        self._started_at, self._restart_at = time.monotonic(), None
        self._relay = threading.Thread(target=self._relay_output, args=(self.process.stdout,), daemon=True)
        self._relay.start()

    def _relay_output(self, output: IO[str]) -> None:
        with output:
            for line in output:
                if self._quiet:
                    self._held.append(line)
                else:
                    self._show(self.name, line)
                if isinstance(self._ready, str) and self._ready in line:
                    self._announced = True

    def is_ready(self) -> bool:
        return self._announced if isinstance(self._ready, str) else self._ready()

    def kill(self) -> None:
        """Ends the part and whatever it started."""
        if self._guard.returncode is None:
            os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self.process.kill()  # in case it left the group
        self.process.wait()
        self._relay.join(1)

    def crash(self) -> str | None:
        """How the part ended, once its last words are shown; None while it runs."""
        status = self.process.poll()
        if status is None:
            return None
        self.kill()
        while self._held:
            self._show(self.name, self._held.popleft())
        return f"{self.name} " + (
            f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        )

    def keep_running(self) -> None:
        now = time.monotonic()
        if self._restart_at is not None:
            if now >= self._restart_at:
                self.start()
        elif ending := self.crash():
            steady = now - self._started_at > _STEADY_AFTER
            self._wait = 0.25 if steady else min(max(0.25, self._wait * 2), _LONGEST_WAIT)
            self._restart_at = now + self._wait
            extra = {"event": "restart", "child": self.name}
            log.warning("%s; starting it again in %gs", ending, self._wait, extra=extra)


class Supervisor:
    """Use as a context manager. SIGINT, SIGTERM and SIGHUP end the parts gently; a second one, at once."""

    def __init__(self) -> None:
        self._stages: list[Sequence[Part]] = []
        self._signals = 0

    @property
    def stopping(self) -> bool:
        return self._signals > 0

    def __enter__(self) -> "Supervisor":
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGTERM, self._on_signal)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup
            signal.signal(signal.SIGHUP, self._on_signal)
        return self

    def _on_signal(self, *_: object) -> None:
        self._signals += 1

    def start(self, parts: Sequence[Part]) -> None:
        """Starts one stage and waits for it. A part that fails now would fail again, so that is an error."""
        started: list[Part] = []
        self._stages.append(started)
        for part in parts:
            if not self.stopping:
                part.start()
                started.append(part)
        while not self.stopping and not all(part.is_ready() for part in started):
            for part in started:
                if ending := part.crash():
                    raise WarmerError(f"{ending} while starting (its output is above)")
            time.sleep(_POLL)

    def watch(self) -> None:
        while not self.stopping:
            for stage in self._stages:
                for part in stage:
                    part.keep_running()
            time.sleep(_POLL)

    def __exit__(self, *_: object) -> None:
        for stage in reversed(self._stages):  # Redis last, so that workers can finish their tasks
            deadline = time.monotonic() + GRACE
            for part in stage:
                part.process.terminate()
            while any(part.process.poll() is None for part in stage):
                if self._signals > 1 or time.monotonic() > deadline:
                    break
                time.sleep(_POLL)
            for part in stage:
                part.kill()
