import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.support import Process, free_port, wait_until
from tests.support.fleet import ROOT, environment


class Example:
    """A copy of an example app, and the processes that run it."""

    def __init__(self, name, folder, stack, env):
        self.folder = shutil.copytree(ROOT / "examples" / name, folder / name)
        self.port = free_port()
        self.http = stack.enter_context(
            httpx.Client(
                base_url=f"http://127.0.0.1:{self.port}",
                headers={"Connection": "close"},  # so that any worker may take the next request
                timeout=30,
                trust_env=False,
            )
        )
        self.env = environment(HOME=str(folder), XDG_RUNTIME_DIR=str(folder), **env)
        self.processes = []
        self._stack = stack

    def run(self, *arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def start(self, module, *arguments):
        log = self.folder / f"{len(self.processes)}-{module}.log"
        process = Process([sys.executable, "-m", module, *arguments], log, cwd=self.folder, env=self.env)
        self.processes.append(self._stack.enter_context(process))
        return process

    def start_uvicorn(self, workers):
        server = self.start("uvicorn", "app:app", "--port", self.port, "--workers", workers)
        server.wait_for(lambda: server.log().count("startup complete") >= workers, "its workers")

    def get_all(self, paths):
        with ThreadPoolExecutor(len(paths)) as pool:
            return list(pool.map(self.http.get, paths))

    def until_each(self, workers, path, condition):
        """Asks until each of so many processes has given an answer that meets `condition`."""
        satisfied = set()

        def ask():
            replies = [reply for reply in self.get_all([path] * 6) if reply.status_code == 200]
            satisfied.update(reply.headers["X-Process"] for reply in replies if condition(reply))
            return len(satisfied) == workers

        wait_until(ask, 40, f"{workers} processes to agree on {path}")

    def until_each_has_a_copy(self, workers, path):
        self.until_each(workers, path, lambda reply: reply.headers["X-Source"] == "local")


@pytest.fixture
def example(tmp_path, redis_server):
    made = []

    def make(name, **env):
        made.append(Example(name, tmp_path, stack, {"REDIS_URL": redis_server.url, **env}))
        return made[-1]

    with ExitStack() as stack:
        yield make
        for process in (process for each in made for process in each.processes):
            print(f"== {process.log_path.name}\n{process.log()[-3000:]}")
