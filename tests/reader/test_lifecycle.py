"""Closing, garbage collection, forks and exit."""

import gc
import subprocess
import sys
import threading

import pytest

import warmer
from tests.reader.rig import PATIENCE, comes_to, hold_locally, seen
from tests.support import wait_until


def ours():
    return {thread for thread in threading.enumerate() if thread.name.startswith("warmer")}


def exercise(cache):
    assert [cache.get(1), cache.set(2, "v"), cache.invalidate(1), cache.get(1)] == ["v1", True, True, "v1"]


def leaves_nothing(rig, threads_before):
    wait_until(lambda: ours() <= threads_before, 10, "the reader's threads to end")
    wait_until(
        lambda: rig.server.admin.info("clients")["connected_clients"] == 1, 10, "its connections to close"
    )


def test_close_ends_every_thread_and_connection_and_may_be_repeated(rig):
    before, reader = ours(), rig.reader()
    exercise(reader.cache("item"))
    assert ours() - before
    reader.close()
    reader.close()
    leaves_nothing(rig, before)


def test_close_during_an_outage_ends_every_thread(rig):
    before, reader = ours(), rig.reader()
    exercise(reader.cache("item"))
    rig.server.kill()
    assert reader.cache("item").get(3) == "v1"
    reader.close()
    wait_until(lambda: ours() <= before, 10)


def test_a_read_that_is_waiting_when_its_reader_closes_gets_its_value_and_leaves_nothing(sync_rig, origin):
    before, reader = ours(), sync_rig.reader()
    with origin.paused() as pause:
        read = sync_rig.spawn(reader.cache("item").get, 1)
        pause.wait()
        reader.close()
    assert read.result() == "v1"
    leaves_nothing(sync_rig, before)


def test_a_closed_reader_starts_afresh_with_a_working_local_cache(rig, origin):
    reader, writer, before = rig.reader(), rig.cache(), ours()
    cache = reader.cache("item")
    hold_locally(cache, 1)
    first_life = ours() - before
    reader.close()
    writer.set(1, "v2")
    assert seen(cache, 1) == ("v2", "redis")
    wait_until(lambda: not first_life & ours())
    assert seen(cache, 1) == ("v2", "local")
    writer.set(1, "v3")
    comes_to(cache, 1, "v3")


def test_a_handle_keeps_its_reader_alive_and_the_collector_closes_it_after_that(sync_rig):
    before = ours()
    cache = warmer.Reader(**sync_rig.settings()).cache("item")
    exercise(cache)
    gc.collect()
    assert seen(cache, 1) == ("v1", "local")
    del cache

    def collected():
        gc.collect()
        return ours() <= before

    wait_until(collected, 10)
    leaves_nothing(sync_rig, before)


_PRELUDE = """
import asyncio, os, sys, threading, time, warmer
from tests.support import apart, wait_until
parent, loading, finish = os.getpid(), threading.Event(), threading.Event()

def load(id):
    if id == 9 and os.getpid() == parent:
        loading.set()
        finish.wait()
    return "loaded"

item = {"key": {"id": "int"}, "python": load, "ttl": "1h", "wait": "20s"}
settings = {"redis": sys.argv[1], "caches": {"item": item}}
cache, writer = (apart(warmer.Reader(**settings)).cache("item") for _ in range(2))
"""

_FORK = """
later = warmer.AsyncReader(**settings).cache("item")
assert [cache.get(1), cache.get(1), asyncio.run(later.get(1))] == ["loaded"] * 3
threading.Thread(target=cache.get, args=(9,)).start()
loading.wait()
wait, go = os.pipe()
if not (child := os.fork()):
    os.read(wait, 1)
    assert [cache.get(1), asyncio.run(later.get(1))] == ["set before the child's first read"] * 2
    assert [cache.get(2), cache.lookup(2).source] == ["loaded", "local"]
    assert cache.get(9) == "loaded"
    writer.set(2, "set in the child")
    wait_until(lambda: cache.get(2) == "set in the child")
    sys.exit()
finish.set()
writer.set(1, "set before the child's first read")
os.write(go, b".")
assert os.waitpid(child, 0)[1] == 0
assert [cache.get(2), cache.lookup(2).source] == ["set in the child", "local"]
writer.set(2, "set after the child's exit")
wait_until(lambda: cache.get(2) == "set after the child's exit")
"""


def run_script(server, script, rootpath):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", _PRELUDE + script, server.url]
    done = subprocess.run(command, cwd=rootpath, capture_output=True, text=True, timeout=PATIENCE * 3)
    return done.returncode, done.stderr


def test_a_forked_child_inherits_no_copy_or_load_and_disturbs_nothing_of_its_parents(
    redis_server, pytestconfig
):
    assert run_script(redis_server, _FORK, pytestconfig.rootpath) == (0, "")


_FORK_AMID_A_NESTED_LOAD = """
from warmer.origins import waits
outer = warmer.Reader(**settings).cached(ttl="1h", name="outer")(lambda: cache.get(9))
threading.Thread(target=outer).start()
wait_until(lambda: waits.any_waits("item"))
if not (child := os.fork()):
    os._exit(waits.any_waits("item"))
finish.set()
assert os.waitpid(child, 0)[1] == 0
"""


def test_a_forked_child_has_no_load_of_its_parents_to_borrow_a_slot_from(redis_server, pytestconfig):
    assert run_script(redis_server, _FORK_AMID_A_NESTED_LOAD, pytestconfig.rootpath) == (0, "")


_UWSGI = """
import types
worker = 0
sys.modules["uwsgi"] = types.SimpleNamespace(worker_id=lambda: worker, mule_id=int, masterpid=int)
assert [cache.lookup(1).source for _ in range(2)] == ["origin", "redis"] and writer.set(2, "set")
wait_until(lambda: threading.active_count() == 1)
worker = 1  # without a master, the first process goes on as a worker
assert cache.get(2) == "set"
wait_until(lambda: cache.lookup(2).source == "local")
"""


def test_no_thread_stays_in_a_process_that_uwsgi_is_going_to_fork(redis_server, pytestconfig):
    assert run_script(redis_server, _UWSGI, pytestconfig.rootpath) == (0, "")


_EXITS_DURING_A_RELOAD = """
async def reload(id):
    loading.set()
    await asyncio.sleep(0.3)  # the script has ended by then
    return await asyncio.to_thread(str, "reloaded")

reader = warmer.Reader(redis=sys.argv[1], caches={"late": item | {"python": reload}})
cache = reader.cache("late")
"""


@pytest.mark.parametrize("ending", ["", "; reader.close()"], ids=["just ends", "closes"])
def test_a_reload_that_is_finished_at_exit_can_still_use_a_thread_pool(redis_server, pytestconfig, ending):
    first = 'cache.set(1, "old"); cache.invalidate(1, within="1m"); cache.get(1); loading.wait()'
    second = 'found = cache.lookup(1); assert (found.value, found.source) == ("reloaded", "redis"), found'
    for script in first + ending, second:
        assert run_script(redis_server, _EXITS_DURING_A_RELOAD + script, pytestconfig.rootpath) == (0, "")


def test_a_process_exits_quietly_with_an_open_reader_and_a_hung_loader(redis_server, pytestconfig):
    script = "threading.Thread(target=cache.get, args=(9,), daemon=True).start(); loading.wait()"
    assert run_script(redis_server, script, pytestconfig.rootpath) == (0, "")
