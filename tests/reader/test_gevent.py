"""Under gevent threads are greenlets, which outlive a fork, and locks may be older than the patching."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import pytest

from tests.reader.rig import PATIENCE
from tests.support import HttpOrigin, Process, free_port


def run(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE * 6)
    return done.stdout, done.stderr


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
    out, errors = run(_FORKS, redis_server.url)
    assert out == "the parent went on loading\n-1 [0, 0, 0, 0]\n", errors
    assert "KeyError" not in errors and "unreachable" not in errors


_FORKS_AMID_LOADS = """
from gevent import monkey
monkey.patch_all()
import gevent, itertools, json, logging, os, sys, warmer

logging.disable()
url, loader = sys.argv[2], json.loads(sys.argv[3])
if not loader:
    import sqlalchemy
    engine, url = sqlalchemy.create_engine(url), None
    os.register_at_fork(after_in_child=lambda: engine.dispose(close=False))  # as SQLAlchemy asks

    def load(id):
        with engine.begin() as connection:
            return connection.execute(sqlalchemy.text("SELECT :id + 0 AS id"), {"id": id}).one()._asdict()

    loader = {"python": load}
item = {"origin": "db", "key": {"id": "int"}, "ttl": "1h", "wait": "60s"} | loader
origins = {"db": {"rate": 5000, "timeout": "10s"} | ({"url": url} if url else {})}
reader = warmer.Reader(redis=sys.argv[1], redis_timeout="20s", origins=origins, caches={"item": item})
cache, ids, forks, parent = reader.cache("item"), itertools.count(), 0, os.getpid()

def read():
    while forks < 60 and os.getpid() == parent:
        id = next(ids)
        assert cache.get(id) == {"id": id}

readers = [gevent.spawn(read) for _ in range(4)]
for forks in range(61):
    gevent.sleep(0.003)
    if not (child := os.fork()):
        gevent.sleep(0.02)
        os._exit(0)
    os.waitpid(child, 0)
gevent.joinall(readers, raise_error=True)
print(next(ids))
"""


def fork_amid_loads(redis_server, url, **loader):
    """Returns how many keys were read, each with its own value."""
    command = [sys.executable, "-c", _FORKS_AMID_LOADS, redis_server.url, url, json.dumps(loader)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE * 6)
    assert not done.returncode, done.stderr[-2000:]
    return int(done.stdout)


def test_a_forked_child_neither_repeats_a_request_nor_takes_its_reply(redis_server):
    with HttpOrigin(lambda path: {"id": int(path[1:])}) as origin:
        assert fork_amid_loads(redis_server, origin.url, http="/{id}") == len(origin.calls)


@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "mysql+mysqlconnector"])
def test_a_forked_child_sends_nothing_on_its_parents_database_connections(redis_server, request, scheme):
    if scheme == "postgresql":
        url = request.getfixturevalue("postgres_url")
    else:
        url = request.getfixturevalue("mariadb_server").url.replace("mysql", scheme, 1)
    assert fork_amid_loads(redis_server, url, sql="SELECT :id + 0 AS id") > 20


def test_nor_on_those_of_a_python_loader(redis_server, postgres_url):
    assert fork_amid_loads(redis_server, postgres_url.replace("postgresql:", "postgresql+psycopg:")) > 20


_FORKS_IN_A_LOADER = """
from gevent import monkey
monkey.patch_all()
import asyncio, gevent, os, select, socket, subprocess, sys, threading, warmer
from concurrent.futures import ThreadPoolExecutor

how, moment = sys.argv[2:]
parent, asked = os.getpid(), threading.Event()
connection, database = socket.socketpair()

def receives():
    return connection.recv(1).decode()

def selects():
    select.select([connection], [], [])
    return receives()

def has_a_timeout():
    with gevent.Timeout(60) as timeout:
        timeouts.append((gevent.getcurrent(), timeout))
        return receives()

def uses_a_thread():
    with ThreadPoolExecutor() as pool:
        return pool.submit(receives).result()

def runs_a_program():
    connection.setblocking(True)
    program = [sys.executable, "-c", "import os; os.write(1, os.read(0, 1))"]
    return subprocess.run(program, stdin=connection, capture_output=True, text=True).stdout

async def awaits():
    connection.setblocking(False)
    return (await asyncio.get_running_loop().sock_recv(connection, 1)).decode()

def load(id):
    try:
        gevent.spawn_later(0.1, asked.set)
        return globals()[how]()
    finally:
        if os.getpid() != parent:
            print("it cleaned up in the child", flush=True)

timeouts, item = [], {"origin": "db", "key": {"id": "int"}, "python": load, "ttl": "1h", "wait": "60s"}
reader = warmer.Reader(redis=sys.argv[1], origins={"db": {"timeout": "60s"}}, caches={"item": item})
read = gevent.spawn(reader.cache("item").get, 1)
asked.wait()
database.sendall(b"12")
if moment == "about to wake":  # the loop has seen the reply, and the loader is next to run
    gevent.get_hub().wait(gevent.get_hub().loop.io(connection.fileno(), 1, priority=2))

if not (child := os.fork()):
    for greenlet, timeout in timeouts:
        gevent.get_hub().loop.run_callback(greenlet.throw, timeout)
    turns, counter = [], gevent.get_hub().loop.prepare()
    counter.start(turns.append, 1)
    gevent.sleep(0.1)
    counter.stop()
    traced = []
    sys.settrace(lambda *_: traced.append(1))
    (lambda: None)()
    sys.settrace(None)
    sys.exit("its loop is busy" if len(turns) > 50 else 0 if traced else "it cannot be traced")

# The parent's loop stands still until the child has had its chance.
print(monkey.get_original("os", "waitpid")(child, 0)[1], read.get())
"""


@pytest.mark.parametrize("moment", ["asleep", "about to wake"])
@pytest.mark.parametrize(
    "how", ["receives", "selects", "has_a_timeout", "uses_a_thread", "runs_a_program", "awaits"]
)
def test_a_loader_that_was_running_does_nothing_more_in_a_forked_child(redis_server, how, moment):
    assert run(_FORKS_IN_A_LOADER, redis_server.url, how, moment) == ("0 1\n", "")


_FORKS_AFTER_A_LOADER = """
from gevent import monkey
monkey.patch_all()
import gevent, os, sys, warmer
from concurrent.futures import ThreadPoolExecutor

pool = ThreadPoolExecutor(1)
item = {"key": {"id": "int"}, "python": lambda id: pool.submit(int, id).result(), "ttl": "1h"}
warmer.Reader(redis=sys.argv[1], caches={"item": item}).cache("item").get(1)
gevent.sleep(0.1)
if not (child := os.fork()):
    os._exit(pool.submit(int, 7).result(20))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


def test_a_thread_that_outlives_the_load_that_started_it_is_the_apps(redis_server):
    assert run(_FORKS_AFTER_A_LOADER, redis_server.url) == ("7\n", "")


_ASYNC_LOADERS = """
from gevent import monkey
monkey.patch_all()
import asyncio, gevent, sys, warmer

async def inner(id):
    await asyncio.sleep(0.001)
    return id

async def outer(id):
    task, value = asyncio.current_task(), reader.cache("inner").get(id)  # which blocks its loop
    assert asyncio.current_task() is task
    return await inner(value)

def plain(id):
    return gevent.spawn(asyncio.run, inner(asyncio.run(inner(id)))).get()

async def in_the_apps_loop():
    first = await warmer.AsyncReader(**settings).cache("inner").get(20)
    return first, reader.cache("inner").get(21), reader.cache("plain").get(22)

loaders = inner, outer, plain
caches = {each.__name__: {"key": {"id": "int"}, "python": each, "ttl": "1h"} for each in loaders}
reader = warmer.Reader(**(settings := {"redis": sys.argv[1], "caches": caches}))
for name, ids in ("inner", [1, 2, 3]), ("outer", [4, 5, 6]), ("plain", [7, 8]):
    print([each.get() for each in [gevent.spawn(reader.cache(name).get, id) for id in ids]])
print(asyncio._get_running_loop(), asyncio.run(in_the_apps_loop()))
"""


def test_loaders_and_the_app_do_not_see_each_others_event_loops(redis_server):
    assert run(_ASYNC_LOADERS, redis_server.url) == ("[1, 2, 3]\n[4, 5, 6]\n[7, 8]\nNone (20, 21, 22)\n", "")


def test_a_probe_that_goes_on_in_a_forked_child_reports_no_outage(sync_rig, caplog):
    (server,) = sync_rig.cache()._open().bound.shards.link.topology.primaries
    with mock.patch.object(server.dialer, "_pid", -1):
        sync_rig.spawn(server._probe).result(PATIENCE)
    assert "unreachable" not in caplog.text


_COLLECTS_IN_THE_HUB = """
from gevent import monkey
monkey.patch_all()
import gc, gevent, sys, threading, warmer
from tests.support import wait_until

gc.disable()
item = {"key": {"id": "int"}, "python": str, "ttl": "1h"}
cycle = [warmer.Reader(redis=sys.argv[1], caches={"item": item})]
cycle += [cycle, cycle[0].cache("item").get(1)]
del cycle
gevent.get_hub().loop.run_callback(gc.collect)
wait_until(lambda: threading.active_count() == 1)
"""


def test_a_reader_may_be_collected_where_nothing_may_block(redis_server):
    assert run(_COLLECTS_IN_THE_HUB, redis_server.url) == ("", "")


_WAITS_ON_A_SET_EVENT = """
from gevent import monkey
monkey.patch_all()
import gevent, threading
from warmer import threads

event = threading.Event()
other = gevent.spawn(event.wait)
gevent.sleep(0)
other.kill(block=False)  # it stops waiting just before the waiters are told, as at a timeout
event.set()
with gevent.Timeout(5):
    print(threads.wait(event, 0.01))
"""


def test_a_wait_for_an_event_that_has_just_been_set_returns():
    assert run(_WAITS_ON_A_SET_EVENT) == ("True\n", "")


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
