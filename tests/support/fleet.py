"""Real `warmer beat` and `warmer worker` processes for one schedule."""

import os
import sys
from pathlib import Path

from tests.support.process import Process, Service

ROOT = Path(__file__).resolve().parents[2]
WARMER = (sys.executable, "-m", "warmer")


def environment(**extra):
    """For a child process that imports from this checkout."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"} | extra


class Fleet(Service):
    """Ready once entered. `beats` and `workers` are `Process`es: kill, freeze, thaw or restart each.

    They run in `cwd` (default: the folder that holds the schedule), so loaders beside it are found.
    """

    def __init__(self, schedule, *, beats=1, workers=1, worker_options=(), env=None, cwd=None):
        self.schedule = Path(schedule).resolve()
        self.beats, self.workers = [], []
        self._counts, self._worker_options = (beats, workers), worker_options
        self._cwd = cwd or self.schedule.parent
        self._env = environment(**env or {})

    def _open(self):
        beats, workers = self._counts
        for _ in range(workers):
            self.add_worker(wait=False)
        for _ in range(beats):
            self.add_beat(wait=False)
        self.wait_ready()

    def add_beat(self, *options, wait=True):
        return self._add("beat", self.beats, options, wait)

    def add_worker(self, *options, wait=True):
        return self._add("worker", self.workers, (*self._worker_options, *options), wait)

    def _add(self, role, peers, options, wait):
        command = [*WARMER, role, "--schedule", self.schedule, *options]
        process = Process(command, self.folder / f"{role}-{len(peers)}.log", cwd=self._cwd, env=self._env)
        peers.append(self._stack.enter_context(process))
        if wait:
            process.wait_for_log(f"{role} is ready")
        return process

    def wait_ready(self):
        """Waits for every process, such as after a restart."""
        for role, peers in (("worker", self.workers), ("beat", self.beats)):
            for process in peers:
                process.wait_for_log(f"{role} is ready")

    def logs(self):
        return "\n".join(f"== {each.log_path.stem}\n{each.log()}" for each in self.beats + self.workers)

    def __exit__(self, kind, error, traceback):
        if error is not None:
            error.add_note(self.logs()[-8000:])
        super().__exit__()
