"""One Redis and its origins, and the processes that either release runs against them.

Nothing here imports warmer: each release runs in processes of its own, through its public API.
"""

import contextlib
import io
import json
import os
import select
import signal
import sqlite3
import subprocess
import sys
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import HttpOrigin, Process, RedisServer, wait_until
from tests.support.process import Service

HERE = Path(__file__).resolve().parent
PROJECT = HERE / "project"
OLD_COMMIT = "020e1c3b85f55db35dbd4cda2cfef0072d0ae3bd"  # 0.1.0, stored format 1


@dataclass(frozen=True)
class Release:
    folder: Path

    def command(self, module, *arguments):
        """The process refuses to run if it finds any other release first."""
        return [sys.executable, HERE / "launch.py", self.folder, module, *arguments]


def old_release(folder, *paths):
    """0.1.0, or some paths of it, from git's history."""
    command = ["git", "archive", "--format=zip", OLD_COMMIT, *paths]
    archive = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, check=True).stdout
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return Release(folder)


class Api(HttpOrigin):
    """Answers each path with the path itself, unless `answers` has a value or an error for it."""

    def __init__(self):
        super().__init__(self._value)
        self.answers = {"/featured": [1]}
        self._gates = {}

    def _value(self, path):
        answer = self.answers.get(path, path)
        if gate := self._gates.pop(path, None):
            gate.wait()
        if isinstance(answer, Exception):
            raise answer
        return answer

    @contextlib.contextmanager
    def holding(self, path):
        """The next call reads its answer, then waits for the block's end. Yields a wait for that call."""
        gate = self._gates[path] = threading.Event()
        try:
            yield lambda: wait_until(lambda: path not in self._gates, what=f"a call of {path}")
        finally:
            gate.set()


class App:
    """A process that evaluates expressions in `project/shop.py`. A `Result` comes back as a dict."""

    def __init__(self, release, child, log):
        self.release, self._child, self._log = release, child, log

    def __call__(self, expression):
        self.begin(expression)
        return self.finish()

    @property
    def pid(self):
        return self._child.pid

    def begin(self, expression):
        print(expression, file=self._child.stdin, flush=True)

    def finish(self):
        answered, _, _ = select.select([self._child.stdout], [], [], 60)
        line = self._child.stdout.readline() if answered else ""
        assert line, f"no answer from the app in {self.release.folder}:\n{self._log.read_text()}"
        return json.loads(line)

    def wait_for(self, expression, **expected):
        """Reads until the result has these fields, and returns it."""
        seen = {}

        def matches():
            seen.clear()
            seen.update(self(expression))
            return expected.items() <= seen.items()

        try:
            wait_until(matches, what=f"{expression} to give {expected}")
        except TimeoutError as error:
            error.add_note(f"It gave {seen}")
            raise
        return seen


class Deployment(Service):
    def _open(self):
        self.redis = self._stack.enter_context(RedisServer())
        self.api = self._stack.enter_context(Api())
        self.vendor = self._stack.enter_context(Api())
        self._logs = []
        self.sql("CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT)")
        self.sql("INSERT INTO products VALUES (1, 'Tea'), (2, 'Tea: 100%')")

    def __exit__(self, kind, error, traceback):
        for log in self._logs:  # pytest shows them if the test failed
            print(f"== {log.name}\n{log.read_text(errors='replace')[-3000:]}")
        super().__exit__()

    def sql(self, statement):
        with contextlib.closing(sqlite3.connect(self.folder / "shop.db")) as database, database:
            database.execute(statement)

    def _options(self, release, cwd=PROJECT):
        env = os.environ | {
            "PYTHONPATH": str(release.folder),
            "PYTHONUNBUFFERED": "1",
            "REDIS_URL": self.redis.url,
            "DATABASE_URL": f"sqlite:///{self.folder}/shop.db",
            "API_URL": self.api.url,
            "VENDOR_URL": self.vendor.url,
        }
        return {"cwd": cwd, "env": env}

    def _new_log(self, role):
        self._logs.append(self.folder / f"{len(self._logs)}-{role}.log")
        return self._logs[-1]

    def app(self, release):
        log = self._new_log("app")
        with log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            child = subprocess.Popen(release.command("console"), text=True, **pipes, **self._options(release))
        self._stack.enter_context(child)
        self._stack.callback(child.kill)
        return App(release, child, log)

    def fleet(self, *, cwd=PROJECT, **roles):
        """Starts a `beat` and a `worker` of these releases, and returns them once they are ready."""
        processes = {}
        for role, release in sorted(roles.items(), reverse=True):
            options = self._options(release, cwd)
            process = Process(release.command("warmer", role), self._new_log(role), **options)
            processes[role] = self._stack.enter_context(process)
        for role, process in processes.items():
            process.wait_for_log(f"{role} is ready")
        return list(processes.values())

    def stop(self, fleet):
        for process in fleet:
            process.send(signal.SIGTERM)
        for process in fleet:
            process.wait()

    def cli(self, release, *arguments, cwd=PROJECT, exits=(0,)):
        done = subprocess.run(
            release.command("warmer", *arguments),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
            **self._options(release, cwd),
        )
        assert done.returncode in exits, done.stdout + done.stderr
        assert done.stdout or not done.returncode, done.stderr  # a crash exits with 1 too
        return done.stdout

    def status(self, release):
        """`warmer status --json`, with its caches, origins and events by name."""
        status = json.loads(self.cli(release, "status", "--json", exits=(0, 1)))
        for part in ("caches", "origins", "events"):
            status[part] = {each["name"]: each for each in status[part]}
        return status

    def wait_for_status(self, release, condition, what):
        return wait_until(lambda: condition(status := self.status(release)) and status, 30, what)
