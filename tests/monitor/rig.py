"""Beat's and a worker's parts, stepped by hand against a real Redis."""

import contextlib
import io
import json
import os
import time
from datetime import UTC, datetime
from unittest import mock

import pytest
from rich.console import Console

from tests.support import wait_until
from warmer.cli.status_view import render
from warmer.config import load_schedule
from warmer.loading.runtime import Runtime
from warmer.monitor.observer import Observer
from warmer.store.clock import Clock
from warmer.warming import Dispatcher, Nudge, Warmer
from warmer.warming.agenda import RESOLVE_SLOTS

LOADERS = "tests.monitor.loaders"


def cache(keys=("a", "b", "c"), loader="item", **settings):
    keep = {"keys": list(keys)} if keys else "none"
    fixed = {"origin": "db", "key": {"id": "str"}, "python": f"{LOADERS}:{loader}"}
    return {**fixed, "ttl": "1h", "keep": keep, **settings}


def at(seconds_from_now):
    return datetime.fromtimestamp(round(time.time() + seconds_from_now), UTC).isoformat()


def write_schedule(folder, redis, **settings):
    path = folder / "schedule.yaml"
    defaults = {"redis": redis.setting, "origins": {"db": {"rate": "1000/s"}}}
    path.write_text(json.dumps(defaults | settings))
    return path


def need(program, name):
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


class Rig(contextlib.ExitStack):
    def __init__(self, path):
        super().__init__()
        self.path, self.schedule = path, load_schedule(path)
        self.observer = self.enter_context(Observer(self.schedule))
        self.tool = self._own(Runtime.connect(self.schedule, "tool"))
        self.worker = self._own(Warmer(self.schedule))
        self._beat = self._own(Dispatcher(self.schedule))
        self._pulses = [self._own(Runtime.connect(self.schedule, role)) for role in ("beat", "worker")]
        self._beat.tick(lambda nudge: None, lambda: 0)

    def _own(self, part):
        return self.enter_context(contextlib.closing(part))

    def run(self, job):
        for name in self.schedule.caches:
            for slot in RESOLVE_SLOTS if job == "resolve" else [0]:
                self.worker.run(Nudge(job, name, slot))

    def warm(self):
        self.run("resolve")
        self.run("refresh")

    def refresh_until(self, condition):
        def step():
            self.run("refresh")
            return condition(snapshot := self.look()) and snapshot

        return wait_until(step)

    def pause(self, name):
        self.tool.fleet.pause(name, time.time() + 10**6)

    def heartbeats(self):
        for runtime in self._pulses:
            runtime.fleet.beat()

    def look(self, after=0.0):
        """A snapshot with beat and a worker alive, as it would be `after` seconds of nothing being done."""
        self.heartbeats()
        clock = self.observer._runtime.clock
        with mock.patch.object(clock, "now", lambda: Clock.now(clock) + after):
            return self.observer.snapshot()


def kinds(snapshot):
    return [problem.kind for problem in snapshot.problems]


def shown(snapshot):
    """As `warmer status` prints it."""
    console = Console(file=io.StringIO(), width=1000)
    console.print(render(snapshot))
    return console.file.getvalue()
