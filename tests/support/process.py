"""Ports, waiting, and child processes that cannot outlive their parent."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import weakref
from collections import deque
from pathlib import Path

HOST = "127.0.0.1"

_reserved = deque()
_lifelines = weakref.WeakSet()


def _drop_lifelines():
    for pipe in list(_lifelines):
        pipe.close()


# A forked child that kept these pipes open would keep the servers alive after their owner's death.
os.register_at_fork(after_in_child=_drop_lifelines)


def free_port(also_above=0):
    """A TCP port that no other test process will pick. Nor will one pick the port `also_above` higher.

    It lies below the ephemeral range, so no outgoing connection takes it while its server is down.
    The UDP port of the same number, held open, is the reservation that other processes see.
    """
    for port in random.SystemRandom().sample(range(12000, 32000 - also_above), 200):
        if all(map(_reserve, {port, port + also_above})):
            return port
    raise RuntimeError("found no free port")


def _reserve(port):
    claim = socket.socket(type=socket.SOCK_DGRAM)
    try:
        claim.bind((HOST, port))
        with socket.socket() as trial:
            trial.bind((HOST, port))
    except OSError:
        claim.close()
        return False
    _reserved.append(claim)
    if len(_reserved) > 64:
        _reserved.popleft().close()
    return True


def wait_until(condition, timeout=20.0, what=None, *, ignore=()):
    """Returns the first truthy result of `condition`. Exceptions in `ignore` count as "not yet"."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        try:
            if last := condition():
                return last
        except ignore as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what or condition}; last saw {last!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)


class Process:
    """A command with its output in `log_path`. It can be started again after it ends.

    It shares a process group with a shell that waits on a pipe from us. However we die, the pipe
    closes and the shell kills the group.
    """

    def __init__(self, command, log_path, **popen_options):
        self.command = [str(word) for word in command]
        self.log_path = Path(log_path)
        self._options = popen_options
        self._child = self._guard = None
        self._log_start = 0

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    def log(self):
        """The output of every run so far."""
        return self.log_path.read_text(errors="replace")

    def start(self):
        self.kill()
        self._guard = subprocess.Popen(
            ["sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        _lifelines.add(self._guard.stdin)
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._guard.pid,
                **self._options,
            )
        return self

    def wait_for(self, condition, what, timeout=60.0, ignore=()):
        """Like `wait_until`, but fails at once if the process ends, and shows its output."""

        def check():
            running = self.running
            with contextlib.suppress(*ignore):
                if result := condition():
                    return result
            if not running:
                raise ChildProcessError(f"{self.command[0]} ended before {what}")

        try:
            return wait_until(check, timeout, what)
        except (TimeoutError, ChildProcessError) as error:
            error.add_note(self.log()[-4000:])
            raise

    def wait_for_log(self, text, timeout=60.0):
        """Waits until the current run has printed `text`."""
        self.wait_for(
            lambda: text.encode() in self.log_path.read_bytes()[self._log_start :], repr(text), timeout
        )

    def wait(self, timeout=30.0):
        return self._child.wait(timeout)

    def send(self, number):
        self._child.send_signal(number)

    def freeze(self):
        os.killpg(self._guard.pid, signal.SIGSTOP)
        self._guard.send_signal(signal.SIGCONT)
        os.waitpid(self.pid, os.WUNTRACED)

    def thaw(self):
        os.killpg(self._guard.pid, signal.SIGCONT)

    def stop(self, number=signal.SIGTERM, timeout=30.0):
        """Asks the process to end, and returns its exit status."""
        try:
            self.send(number)
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self):
        if self._guard is None:
            return
        os.killpg(self._guard.pid, signal.SIGKILL)
        self._guard.communicate()
        self._guard = None
        if self._child is not None:
            self._child.wait()

    def restart(self):
        return self.start()


class Service:
    """Owns a scratch folder and whatever `_open` pushes on `_stack`, even if starting fails."""

    def __enter__(self):
        with contextlib.ExitStack() as self._stack:
            self.folder = Path(tempfile.mkdtemp(prefix="warmer-test-"))
            self._stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self._open()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _open(self):
        raise NotImplementedError
