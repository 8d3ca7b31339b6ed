"""Workers and the command line find cached functions through `imports`."""

import asyncio
import importlib.util
import os
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support import Fleet, RedisServer, wait_until
from tests.support.fleet import WARMER, environment

SCHEDULE = """
redis: {url}
namespace: found
imports: [weather]
events:
  storm:
    warm:
      weather.forecast: {{keys: [[Bergen, 1, FAHRENHEIT]]}}
"""

WEATHER = """
from __future__ import annotations

import dataclasses, enum, os, pathlib

import celery
import warmer

HERE = pathlib.Path(__file__).parent
reader = warmer.Reader(HERE / "schedule.yaml")


def note(what):
    with open(HERE / "loads", "a") as loads:
        print(what, file=loads)


@reader.cached(ttl="1h", keep={"keys": [{"city": "Oslo"}]})
def forecast(city: str, days: int = 3, unit: Unit = "C") -> Forecast:
    note(city)
    return Forecast(city, days, unit, os.getpid())


@reader.cached(ttl="1h", name="tide", on_miss="background", wait="30s", ignore="client")
async def tide(port: str, client="default") -> tuple[str, int]:
    return client, os.getpid()


@reader.cached(ttl="1h", on_miss="background", wait="30s")
def current_app():
    return celery.current_app.main


class Unit(enum.Enum):
    CELSIUS = "C"
    FAHRENHEIT = "F"


@dataclasses.dataclass
class Forecast:
    city: str
    days: int
    unit: Unit
    pid: int


if os.environ.get("OWN_APP"):
    app = celery.Celery("theirs")
    app.set_default()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weather")
    with RedisServer() as server:
        (folder / "schedule.yaml").write_text(SCHEDULE.format(url=server.url))
        (folder / "weather.py").write_text(WEATHER)
        (folder / "loads").touch()
        with Fleet(folder / "schedule.yaml", env={"OWN_APP": "1"}):
            yield folder


@pytest.fixture(scope="module")
def weather(folder):
    spec = importlib.util.spec_from_file_location("weather", folder / "weather.py")
    module = importlib.util.module_from_spec(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "weather", module)
        spec.loader.exec_module(module)
        with closing(module.reader):
            yield module


def loads(folder, city):
    return (folder / "loads").read_text().split().count(city)


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def cli(folder, command, *arguments):
    return run(folder, *WARMER, command, "-s", "schedule.yaml", *arguments)


def test_keep_applies_to_a_function(folder, weather):
    wait_until(lambda: loads(folder, "Oslo"))
    forecast = weather.forecast("Oslo", days=3, unit=weather.Unit.CELSIUS)
    assert forecast == weather.Forecast("Oslo", 3, weather.Unit.CELSIUS, forecast.pid)
    assert forecast.pid != os.getpid()


def test_an_event_applies_to_a_function(folder, weather):
    assert weather.reader.trigger("storm")
    wait_until(lambda: loads(folder, "Bergen"))
    assert weather.forecast("Bergen", 1, weather.Unit.FAHRENHEIT).pid != os.getpid()


def test_a_worker_runs_an_async_function_with_the_default_of_its_ignored_parameter(weather):
    client, pid = asyncio.run(weather.tide("Hull", client="mine"))
    assert client == "default"
    assert pid != os.getpid()


def test_a_worker_leaves_the_projects_celery_app_current(weather):
    assert weather.current_app() == "theirs"


def test_making_and_attaching_apps_leaves_the_current_one_alone(folder):
    script = """
import celery, warmer.worker
theirs = celery.Celery("theirs")
warmer.worker.create_app("schedule.yaml").finalize()
warmer.worker.attach(celery.Celery("other", set_as_current=False), "schedule.yaml")
print(celery.current_app.main)
"""
    assert run(folder, sys.executable, "-c", script) == "theirs\n"


def test_the_command_line_applies_to_a_function(folder, weather):
    mine = weather.forecast("Rome", 2)
    assert str(mine.pid) in cli(folder, "get", "weather.forecast", "city=Rome,days=2")
    cli(folder, "warm", "weather.forecast", "Rome,2,C")
    wait_until(lambda: weather.forecast("Rome", 2).pid != mine.pid)
    cli(folder, "invalidate", "weather.forecast", "city=Rome,days=2")
    wait_until(lambda: weather.forecast("Rome", 2) == mine)
    assert loads(folder, "Rome") == 3


def test_a_script_shares_its_values_with_those_who_import_it(folder, weather):
    (folder / "script").mkdir()
    script = folder / "script" / "weather.py"
    script.write_text(WEATHER.replace(").parent", ").parents[1]") + "print(forecast('Lima').pid)")
    assert int(run(folder, sys.executable, script)) == weather.forecast("Lima").pid
