"""What the readers of one process share, and what they leave behind."""

import asyncio
import gc
import json
import subprocess
import sys
import threading
import weakref

import pytest

import warmer
from tests.reader.rig import PATIENCE
from tests.support import wait_until
from tests.support.fleet import environment
from warmer.loading import Runtime


def ours():
    return {thread for thread in threading.enumerate() if thread.name.startswith("warmer")}


@pytest.mark.parametrize("other", [{}, {"ttl": "2h"}, {"top": {"redis_timeout": "200ms"}}], ids=str)
def test_a_change_through_one_reader_is_seen_at_once_through_any_other(sync_rig, origin, other):
    async def main():
        async with warmer.AsyncReader(**sync_rig.settings(**other)) as awaited:
            for version in range(100):
                origin.rows[1] = version
                blocking.cache("item").invalidate(1)
                assert [await awaited.cache("item").get(1) for _ in range(2)] == [version] * 2

    with warmer.Reader(**sync_rig.settings()) as blocking:
        asyncio.run(main())
        assert blocking.cache("item").get(1) == 99  # the other's closing closed nothing of this one's


def test_readers_of_one_schedule_share_threads_and_without_redis_still_one_load(sync_rig, origin):
    sync_rig.server.kill()
    readers = [sync_rig.enter_context(warmer.Reader(**sync_rig.settings())) for _ in range(10)]
    before = ours()
    assert [reader.cache("item").get(1) for reader in readers] == ["v1"] * 10
    assert origin.loads() == 1
    wait_until(lambda: len(ours() - before) <= 4)


@pytest.mark.parametrize("place", [{}, {"background": True}], ids=["caller", "background"])
def test_two_thousand_functions_leave_a_handful_of_threads_and_go_with_their_reader(redis_server, place):
    before, reader = ours(), warmer.Reader(redis=redis_server.url)
    functions = [reader.cached(ttl="1h", name=f"f{n}", **place)(lambda id: id) for n in range(2000)]
    assert [function(1) for function in functions] == [1] * 2000
    wait_until(lambda: len(ours() - before) <= 3, 5, "all but three threads to end")
    alive = weakref.ref(reader)
    del reader, functions
    wait_until(lambda: gc.collect() >= 0 and not alive())
    wait_until(lambda: ours() <= before)  # with no more collections, which would starve the closing thread


AT_IMPORT = """
import asyncio, sys, warmer

def load(id):
    return -id

settings = {"redis": sys.argv[1], "caches": {"item": {"python": "app:load", "key": {"id": "int"}, "ttl": 60}}}
FIRST = warmer.Reader(**settings).cache("item").get(1)
SECOND = asyncio.run(warmer.AsyncReader(**settings).cache("item").get(2))
print(FIRST, SECOND)
"""


@pytest.mark.parametrize("start", [["-c", "import app"], ["app.py"]], ids=["imported", "script"])
@pytest.mark.parametrize("kind", ["Reader", "AsyncReader"])
def test_a_module_may_read_at_import_through_its_own_loader(redis_server, tmp_path, start, kind):
    lines = [line for line in AT_IMPORT.splitlines() if "warmer." not in line or f".{kind}(" in line]
    (tmp_path / "app.py").write_text("\n".join(["FIRST = SECOND = ''", *lines]))
    command = [sys.executable, *start, redis_server.url]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert (set(done.stdout.split()), done.stderr) == ({"-1" if kind == "Reader" else "-2"}, "")


SCRIPT = """
import json, sys, threading, time, warmer
began, exiting = threading.Event(), threading.Event()

def load(id):
    began.set()
    exiting.wait(20)
    return "v2"

settings = json.loads(sys.argv[1])
settings["caches"]["item"]["python"] = load
reader = warmer.Reader(**settings)
assert reader.cache("item").get(1) == "v1" and began.wait(20)
ending = threading.Event()
threading.Thread(target=lambda: ending.wait() and time.sleep(0.3) or exiting.set(), daemon=True).start()
threading._register_atexit(ending.set)  # the first thing that happens at exit
if sys.argv[2] == "closes":
    reader.close()
"""


@pytest.mark.parametrize("ending", ["closes", "just ends"])
def test_a_short_script_stores_the_reload_that_it_began_and_keeps_no_slot(sync_rig, ending):
    sync_rig.cache(jitter=0).get(1)
    sync_rig.age(1, 3300)
    settings = sync_rig.settings(jitter=0)
    command = [sys.executable, "-c", SCRIPT, json.dumps(settings, default=lambda _: None), ending]
    subprocess.run(command, env=environment(), check=True, timeout=PATIENCE * 3)
    result = sync_rig.cache(jitter=0).lookup(1)
    assert (result.value, result.source) == ("v2", "redis")
    schedule = warmer.Reader(**settings).schedule
    runtime = Runtime.connect(schedule, "observer")
    sync_rig.callback(runtime.close)
    budget = runtime.store.budget(schedule.origins["db"], runtime.store.app(schedule))
    assert budget.state(runtime.clock.now()).in_flight == 0
