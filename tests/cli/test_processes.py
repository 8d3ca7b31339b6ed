import itertools
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

import warmer
from tests.support import Process, free_port, wait_until
from tests.support.fleet import WARMER, environment
from tests.worker.probe import round_trip
from warmer.cli import logs, private_redis
from warmer.config import private_socket
from warmer.config.private import ensure_private_dir
from warmer.worker import create_app

NAMES = ("schedules", "schedules/caches.yaml")


@pytest.fixture
def project(run, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "configure", lambda *_: None)  # pytest's own log capture stays
    run("init")
    yield tmp_path
    for name, suffix in itertools.product(NAMES, (".sock", ".lock")):
        Path(private_socket(tmp_path / name)).with_suffix(suffix).unlink(missing_ok=True)


def up(project, *options):
    return Process([*WARMER, "up", *options], project / "up.log", cwd=project, env=environment())


def processes():
    """The parent and the command line of each live process."""
    table = subprocess.check_output(
        ["ps", "-Aww", "-o", "pid=,ppid=,stat=,args="], text=True, errors="replace"
    )
    rows = [line.split(None, 3) for line in table.splitlines()]
    return {int(pid): (int(parent), line) for pid, parent, state, line in rows if not state.startswith("Z")}


def children(process):
    return {pid: line for pid, (parent, line) in processes().items() if parent == process.pid}


def test_up_runs_a_new_project_with_flower_behind_its_login(project, run):
    port = free_port()
    with up(project, "--flower-port", port, "--flower-login", "me:open-sesame") as running:
        running.wait_for_log("warmer is up")
        started = children(running)
        assert "open-sesame" not in repr(started) + processes()[running.pid][1] + running.log()
        assert "beat     | " in running.log()

        status, output = run("up", "--no-flower")
        assert status == 1
        assert f"already running for schedules, as process {running.pid}" in output

        app = create_app("schedules")
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as flower:
            assert flower.get("/tasks").status_code == 401
            flower.auth = ("me", "open-sesame")
            wait_until(lambda: round_trip(app) and "refresh:probe" in flower.get("/api/tasks").text)

        running.send(signal.SIGINT)
        assert running.wait() == 0
        assert not started.keys() & processes().keys()
        assert "Traceback" not in running.log()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_up_serves_flower_on_loopback_with_no_login_and_ends_on_a_signal(project, ending):
    port = free_port()
    with up(project, "--flower-port", port, "--log-format", "json") as running:
        running.wait_for_log("warmer is up")
        assert httpx.get(f"http://127.0.0.1:{port}/tasks", trust_env=False).status_code == 200
        started = children(running)
        running.send(ending)
        assert running.wait() == 0
        assert not started.keys() & processes().keys()
    entries = [json.loads(line) for line in running.log().splitlines()]
    assert {entry["part"] for entry in entries if entry.get("event") == "ready"} == {
        "beat",
        "worker",
        "flower",
    }


def test_up_restarts_a_crashed_part_and_leaves_nothing_behind_when_it_is_killed(project):
    with up(project, "--no-flower") as running:
        running.wait_for_log("warmer is up")
        app = create_app("schedules")
        with app.connection() as connection:
            redis = connection.default_channel.client
            assert redis.config_get("port", "save") == {"port": "0", "save": ""}
            redis.shutdown()
        running.wait_for_log("redis exited with 0; starting it again")
        round_trip(app)
        started = children(running)
        running.send(signal.SIGKILL)
        wait_until(lambda: not started.keys() & processes().keys(), what="the parts to end")


@pytest.mark.parametrize(("started", "read"), [NAMES, NAMES[::-1]])
def test_a_folder_and_its_file_lead_to_one_private_redis(project, run, started, read):
    with up(project, "--no-flower", "--schedule", started) as running:
        running.wait_for_log("warmer is up")
        with warmer.Reader(project / started) as writer:
            writer.cache("greeting").set("you", "written through Redis")
        with warmer.Reader(project / read) as reader:
            assert reader.cache("greeting").get("you") == "written through Redis"
        running.send(signal.SIGINT)
        assert running.wait() == 0
    assert not os.path.lexists(private_socket(project / read))


def test_a_file_that_has_its_own_private_redis_keeps_it(project):
    (project / "schedules/more.yaml").write_text("caches:")
    own, folders = private_socket(project / "schedules/caches.yaml"), private_socket(project / "schedules")
    ensure_private_dir(own)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(own)
        server.listen()
        with private_redis.linked(project / "schedules", folders):
            assert os.readlink(private_socket(project / "schedules/more.yaml")) == folders
            assert not os.path.islink(own)
        with private_redis.linked(project / "schedules/caches.yaml", own):
            assert not os.path.lexists(folders)  # the folder is more than this file
        assert private_redis.is_listening(own)


def test_up_fails_when_a_part_cannot_start(project):
    (project / "schedules/more.yaml").write_text("imports: [no_such_module]")
    with up(project, "--no-flower") as running:
        assert running.wait(60) == 1
    assert "no_such_module" in running.log()
    assert "while starting" in running.log()
    assert not Path(private_socket(project / "schedules")).exists()


@pytest.mark.parametrize("command", ["beat", "worker", "flower"])
def test_a_part_says_that_the_private_redis_is_not_running(project, run, monkeypatch, command):
    monkeypatch.setenv("WARMER_FLOWER_PORT", str(free_port()))
    status, output = run(command)
    assert status == 1
    assert "start `warmer up`" in output


def test_a_faulty_schedule_is_reported_as_plain_text(project, run):
    (project / "schedules/more.yaml").write_text("namespaec: shop")
    status, output = run("worker")
    assert status == 2
    assert "more.yaml:1" in output


def test_a_busy_flower_port_is_named(project, run):
    with socket.create_server(("127.0.0.1", port := free_port())):
        status, output = run("flower", "--port", port)
    assert status == 1
    assert f"port {port} is in use" in output


def test_flower_needs_a_login_to_listen_beyond_loopback(project, run):
    status, output = run("flower", "--address", "0.0.0.0", "--port", free_port())
    assert status == 2
    assert "needs a login" in output


def test_a_login_without_a_user_is_refused_and_not_repeated(project, run, monkeypatch):
    monkeypatch.setenv("WARMER_FLOWER_LOGIN", "open-sesame")
    status, output = run("flower", "--port", free_port())
    assert status == 2
    assert "USER:PASSWORD" in output
    assert "open-sesame" not in output
