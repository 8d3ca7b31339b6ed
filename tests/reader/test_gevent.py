"""Under gevent threads are greenlets, which outlive a fork, and locks may be older than the patching."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import pytest

from tests.reader.rig import PATIENCE
from tests.support import Process, free_port

_FORKS = """
from gevent import monkey
monkey.patch_all()
import gevent, multiprocessing, os, sys, threading, warmer

parent, loading, finish = os.getpid(), threading.Event(), threading.Event()

def load(id):
    if id == -1:
        loading.set()
        finish.wait()
        print("the parent" if os.getpid() == parent else "a child", "went on loading", flush=True)
    return id

item = {"key": {"id": "int"}, "python": load, "ttl": "1h", "local": False, "wait": "60s"}
origins = {"db": {"rate": 5000, "timeout": "60s"}}
reader = warmer.Reader(redis=sys.argv[1], origins=origins, caches={"item": item | {"origin": "db"}})
cache = reader.cache("item")

@reader.cached(ttl="1h", local=False)
def user(id: int):
    return id

def read(rounds):
    for id in [*range(100)] * rounds:
        if (user(id), cache.get(id)) != (id, id):
            print("a crossed reply", flush=True)

def child():
    finish.set()
    gevent.joinall([gevent.spawn(read, 2) for _ in range(4)], raise_error=True)

read(1)
slow = gevent.spawn(cache.get, -1)
loading.wait()
readers = [gevent.spawn(read, 10) for _ in range(8)]
children = []
for _ in range(4):
    gevent.sleep(0.01)  # every reader is now in the middle of a call
    children.append(multiprocessing.get_context("fork").Process(target=child))
    children[-1].start()
gevent.joinall(readers, raise_error=True)
for each in children:
    each.join()
finish.set()
print(slow.get(), [each.exitcode for each in children])
"""


def test_forked_children_share_no_connection_or_load_with_their_parent(redis_server):
    command = [sys.executable, "-W", "ignore", "-c", _FORKS, redis_server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE * 6)
    assert done.stdout == "the parent went on loading\n-1 [0, 0, 0, 0]\n", done.stderr
    assert "KeyError" not in done.stderr and "unreachable" not in done.stderr


def test_a_probe_that_goes_on_in_a_forked_child_reports_no_outage(sync_rig, caplog):
    (server,) = sync_rig.cache()._open().bound.shards.link.topology.primaries
    with mock.patch.object(server.dialer, "_pid", -1):
        sync_rig.spawn(server._probe).result(PATIENCE)
    assert "unreachable" not in caplog.text


_APP = """
import os, time, warmer

def setup():
    time.sleep(0.05)
    ready.append(os.getpid())

ready = []
item = {"key": {"id": "int"}, "python": lambda id: os.getpid() in ready, "ttl": "1h"}
reader = warmer.Reader(redis=os.environ["REDIS_URL"], setup=setup, caches={"item": item})

@reader.cached(ttl="1h")
def double(number: int):
    return number * 2

if os.environ["READS_AT_IMPORT"]:
    double(0)

def app(environ, start_response):
    number = int(environ["PATH_INFO"][1:])
    start_response("200 OK", [])
    return [f"{double(number)} {reader.cache('item').get(number)}".encode()]
"""


@pytest.mark.parametrize("reads_at_import", ["", "yes"])
def test_a_preloaded_gevent_worker_serves_many_first_reads_at_once(redis_server, tmp_path, reads_at_import):
    (tmp_path / "app.py").write_text(_APP)
    address, together = f"127.0.0.1:{free_port()}", threading.Barrier(8)
    command = [
        sys.executable,
        "-m",
        "gunicorn",
        "-k",
        "gevent",
        "--preload",
        "--no-control-socket",
        "-b",
        address,
        "app:app",
    ]
    environment = {"REDIS_URL": redis_server.url, "READS_AT_IMPORT": reads_at_import}

    def get(number):
        with httpx.Client(timeout=PATIENCE, trust_env=False) as client:
            together.wait()
            return client.get(f"http://{address}/{number}").text

    with (
        Process(command, tmp_path / "log", cwd=tmp_path, env=environment) as server,
        ThreadPoolExecutor(8) as threads,
    ):
        server.wait_for_log("Booting worker")
        assert list(threads.map(get, range(1, 9))) == [f"{number * 2} True" for number in range(1, 9)]
