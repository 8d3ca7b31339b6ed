"""Where a function runs, what it sees there, and who waits for it (P5, P11)."""

import asyncio
import contextlib
import contextvars
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmer
import warmer.testing
from tests.functions.rig import DUE, ON_ERROR, REVALIDATING
from tests.reader.rig import PATIENCE, comes_to, seen
from tests.support import wait_until
from tests.support.fleet import environment

language, thread = contextvars.ContextVar("language", default="en"), threading.local()


def surroundings():
    return language.get(), getattr(thread, "tenant", None), threading.get_ident()


@pytest.fixture(params=["production", "sandbox"])
def anywhere(request, reader):
    with warmer.testing.sandbox() if request.param == "sandbox" else contextlib.nullcontext():
        yield reader


def as_german_tenant(work):
    def run():
        language.set("de")
        thread.tenant = "acme"
        return work(), threading.get_ident()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def test_a_function_sees_its_callers_thread_and_context(anywhere):
    found, caller = as_german_tenant(anywhere.cached(ttl="1h")(surroundings))
    assert found == ("de", "acme", caller)


@pytest.mark.parametrize("how", [{"background": True}, {"keep": {"hot": 5}}])
def test_a_background_function_sees_only_its_arguments(anywhere, how):
    (*found, where), caller = as_german_tenant(anywhere.cached(ttl="1h", **how)(surroundings))
    assert found == ["en", None] and where != caller


def test_an_async_function_runs_in_its_callers_task_and_its_changes_stay(anywhere):
    @anywhere.cached(ttl="1h")
    async def switch():
        return language.set("fr").old_value, id(asyncio.current_task())

    async def main():
        language.set("de")
        assert await switch() == ("de", id(asyncio.current_task()))
        return language.get()

    assert asyncio.run(main()) == "fr"


def test_a_function_gets_the_very_arguments_and_a_background_one_private_copies(reader):
    got = []
    here = reader.cached(ttl="1h", name="here")(lambda ids: got.append(ids))
    there = reader.cached(ttl="1h", name="there", background=True)(lambda ids: got.append(ids))
    ids = [1, 2]
    here(ids), there(ids)
    assert got == [ids, ids] and got[0] is ids and got[1] is not ids


@pytest.mark.parametrize(("age", "stale"), [(DUE, ()), (REVALIDATING, ("stale",))])
def test_near_expiry_one_caller_reloads_in_its_own_call_and_the_others_get_the_present_value(
    rig, origin, age, stale
):
    here, there = rig.cached(), rig.cached()
    here(1)
    rig.age(1, age)
    origin.rows[1] = "v2"
    with origin.paused() as pause:
        reloading = rig.spawn(seen, here, 1)
        pause.wait()
        for function in (here, there):
            value, _, *marks = seen(function, 1)
            assert (value, tuple(marks)) == ("v1", stale)
    assert reloading.result() == ("v2", "origin")
    wait_until(lambda: there(1) == "v2")
    assert origin.loads() == 2


def test_misses_in_several_processes_share_one_call(rig, origin):
    functions = [rig.cached() for _ in range(3)]
    with origin.paused() as pause:
        calls = [rig.spawn(function, 1) for function in functions for _ in range(4)]
        pause.wait()
        rig.wait_for_waiters(11)
    assert ([call.result() for call in calls], origin.loads()) == (["v1"] * 12, 1)


def test_without_redis_misses_in_one_process_share_one_call(rig, origin):
    rig.server.kill()
    item = rig.cached()
    with origin.paused() as pause:
        calls = [rig.spawn(item, 1) for _ in range(6)]
        pause.wait()
        rig.wait_for_waiters(5)
    assert ([call.result() for call in calls], item(1), origin.loads()) == (["v1"] * 6, "v1", 1)


def test_a_call_that_an_invalidation_overtakes_is_not_stored_nor_given_to_later_calls(rig, origin):
    here, there = rig.cached(), rig.cached()
    with origin.paused() as pause:
        early = rig.spawn(here, 1)
        pause.wait()
        origin.let_others_pass()
        origin.rows[1] = "v2"
        assert there.invalidate(1)
        assert there(1) == "v2"
    assert (early.result(), here(1), rig.cached()(1)) == ("v1", "v2", "v2")


@pytest.mark.parametrize("leader", ["here", "elsewhere"])
def test_after_wait_one_waiter_calls_too_and_its_value_is_stored_and_serves_the_rest(rig, origin, leader):
    item = rig.cached(wait="700ms")
    with origin.paused() as pause:
        stuck = rig.spawn(item if leader == "here" else rig.cached(), 1)
        pause.wait()
        origin.let_others_pass()
        waiters = [rig.spawn(item, 1) for _ in range(5)]
        assert [each.result(PATIENCE) for each in waiters] == ["v1"] * 5
        assert (origin.loads(), rig.stored(1), stuck.done()) == (2, True, False)
    assert stuck.result() == "v1"


def test_a_waiter_with_a_stale_value_waits_only_until_soft_timeout(rig, origin):
    item = rig.cached(soft_timeout="50ms")
    item(1)
    rig.age(1, ON_ERROR)
    with origin.paused() as pause:
        rig.spawn(item, 1)
        pause.wait()
        assert seen(item, 1)[::2] == ("v1", "stale")


def test_a_function_slower_than_wait_and_the_default_timeout_is_served_and_cached(sync_rig, origin):
    item = sync_rig.cached()
    with origin.paused() as pause:
        calls = [sync_rig.spawn(item, 1) for _ in range(4)]
        pause.wait()
        wait_until(lambda: origin.loads() == 2, what="five seconds to pass, and one waiter to call too")
    assert [call.result() for call in calls] == ["v1"] * 4
    assert (seen(sync_rig.cached(), 1), origin.loads()) == (("v1", "redis"), 2)


def test_a_thousand_tasks_that_miss_distinct_keys_all_run_at_once(reader):
    running, everybody = set(), asyncio.Event()

    @reader.cached(ttl="1h")
    async def item(id: int):
        running.add(id)
        if len(running) == 1000:
            everybody.set()
        await everybody.wait()
        return id

    async def main():
        return await asyncio.wait_for(asyncio.gather(*map(item, range(1000))), PATIENCE * 3)

    assert asyncio.run(main()) == list(range(1000))


@pytest.mark.parametrize("fault", ["down", "flushed"])
def test_while_redis_is_down_or_newly_empty_sixteen_loads_run_and_the_others_queue(sync_rig, origin, fault):
    reader = sync_rig.process()
    item = sync_rig.cached(reader)
    item(-1)
    sync_rig.server.kill() if fault == "down" else sync_rig.server.admin.flushall()
    (upkeep,) = reader._runtime().upkeeps()
    with origin.paused():
        calls = [sync_rig.spawn(item, id) for id in range(40)]
        wait_until(lambda: len(upkeep.cache.loads._slots._waiting) == 24 and origin.loads() == 1 + 16)
    assert [call.result() for call in calls] == ["v1"] * 40


def test_nested_loads_do_not_queue_and_recursion_may_go_deep(sync_rig, reader):
    sync_rig.server.kill()

    @reader.cached(ttl="1h")
    def triangle(n: int):
        return n and n + triangle(n - 1)

    assert triangle(200) == 20100


def test_a_call_that_reenters_its_own_key_does_not_wait_and_only_the_outer_value_is_stored(reader):
    @reader.cached(ttl="1h", ignore="depth", wait="1h")
    def item(id, depth=2):
        return depth and 1 + item(id, depth - 1)

    @reader.cached(ttl="1h", ignore="depth", wait="1h")
    async def awaited(id, depth=2):
        return depth and 1 + await asyncio.create_task(awaited(id, depth - 1))

    assert [item(1), item(1, 0), asyncio.run(awaited(1)), asyncio.run(awaited(1, 0))] == [2] * 4


def test_when_the_leader_is_cancelled_a_waiter_takes_over(sync_rig, reader):
    calls, finish = [], asyncio.Event()

    @reader.cached(ttl="1h", origin="db", wait="1h")
    async def item(id):
        calls.append(asyncio.current_task())
        await finish.wait()
        return len(calls)

    async def main():
        tasks = [asyncio.create_task(item(1)) for _ in range(12)]
        for cancelled in range(7):
            await asyncio.to_thread(wait_until, lambda count=cancelled: len(calls) > count)
            calls[cancelled].cancel()
        await asyncio.to_thread(wait_until, lambda: len(calls) == 8)
        finish.set()
        return await asyncio.gather(*(task for task in tasks if task not in calls[:7]))

    assert asyncio.run(main()) == [8] * 5
    assert asyncio.run(item(2)) == 9  # seven cancellations opened no breaker


def test_an_interrupt_passes_through_and_leaves_the_key_free(sync_rig, reader):
    outcomes = [lambda: "v1", lambda: next(iter(())), lambda: exit(3)]
    item = reader.cached(ttl="1h", name="item", wait="1h", default="hidden")(lambda id: outcomes.pop()())
    with pytest.raises(SystemExit):
        item(1)
    assert [item(1), item(1)] == ["hidden", "v1"]


def test_an_origins_timeout_only_frees_the_slot_of_a_sync_function(sync_rig, origin):
    item = sync_rig.cached(
        sync_rig.process(origins={"db": {"concurrency": 1, "timeout": "200ms"}}), origin="db"
    )
    with origin.paused() as pause:
        slow = sync_rig.spawn(item, 1)
        pause.wait()
        origin.let_others_pass()
        assert item(2) == "v1"
    assert (slow.result(), sync_rig.stored(1)) == ("v1", True)


def test_a_function_that_names_an_origin_keeps_to_its_concurrency(rig, origin):
    limits = {"origins": {"db": {"concurrency": 2}}}
    patient = rig.cached(rig.process(**limits), origin="db")
    with origin.paused():
        calls = [rig.spawn(patient, id) for id in range(5)]
        wait_until(lambda: origin.loads() == 2)
        with pytest.raises(warmer.Unavailable) as raised:
            rig.cached(rig.process(**limits), origin="db", wait="200ms")(9)
        assert (raised.value.reason, origin.loads()) == ("budget", 2)
    assert [call.result() for call in calls] == ["v1"] * 5


def test_an_async_function_may_have_a_timeout_and_a_sync_one_only_in_the_background(reader):
    async def endless():
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(reader.cached(ttl="1h", timeout="20ms")(endless)())
    with pytest.raises(warmer.ScheduleError, match="background=True"):
        reader.cached(ttl="1h", timeout="1s")(surroundings)
    over = threading.Event()
    with pytest.raises(warmer.Unavailable, match=r"0\.02s"):
        reader.cached(ttl="1h", name="hung", timeout="20ms", background=True)(lambda: over.wait(PATIENCE))()
    over.set()


def test_a_background_function_is_reloaded_behind_the_reads(rig, origin):
    item = rig.cached(background=True)
    item(1)
    rig.age(1, DUE)
    origin.rows[1] = "v2"
    with origin.paused() as pause:
        assert item(1) == "v1"
        pause.wait()
    wait_until(lambda: item(1) == "v2")


def test_the_handles_of_a_function_of_the_other_kind_load_it(sync_rig):
    async def awaited(id):
        return language.get()

    settings = {"redis": sync_rig.server.url}
    with warmer.Reader(**settings) as blocking, contextlib.closing(asyncio.Runner()) as runner:
        other = warmer.AsyncReader(**settings)
        (
            blocking.cached(ttl="1h", name="a")(awaited),
            other.cached(ttl="1h", name="b")(lambda id: language.get()),
        )
        comes_to(blocking.cache("a"), 1, "en")
        assert runner.run(other.cache("b").get(1)) == "en"
        runner.run(other.aclose())


def test_cold_loads_that_wait_for_calls_on_their_own_threads_do_not_hang(sync_rig, reader):
    sync_rig.server.kill()
    everybody = threading.Barrier(16)

    @reader.cached(ttl="1h", wait="100ms")
    def item(id: int):
        if id < 0:
            return id
        everybody.wait(PATIENCE)
        return sync_rig.spawn(item, -id).result(PATIENCE)

    calls = [sync_rig.spawn(item, id) for id in range(1, 17)]
    assert [call.result() for call in calls] == [-id for id in range(1, 17)]


INTERRUPTED = """
import gc, signal, sys, warmer
from tests.support import wait_until

class Limit(Exception): pass

def interrupt(*_):
    if armed:
        raise Limit

reader = warmer.Reader(redis=sys.argv[1])
item = reader.cached(ttl="1h", name="item")(lambda id: id)
armed = item(0)
signal.signal(signal.SIGALRM, interrupt)
for id in range(1, 1500):
    try:
        armed = True
        signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + id % 40))
        item(id)
        armed = False
    except Exception:
        armed = False
wait_until(lambda: gc.collect() >= 0 and not reader._runtime().store.leases._held)
assert item(-1) == -1
"""

# Exits with 3 if a signal can leave any lock held, with no part of warmer involved.
BARE_LOCK = """
import signal, sys, threading

def interrupt(*_):
    raise InterruptedError

signal.signal(signal.SIGALRM, interrupt)
lock = threading.Lock()
for _ in range(2000):
    try:
        signal.setitimer(signal.ITIMER_REAL, 5e-5)
        for _ in range(10**7):
            with lock:
                pass
    except InterruptedError:
        if lock.locked():
            sys.exit(3)
"""


def test_a_time_limits_signal_at_any_moment_of_a_miss_crashes_nothing_and_leaves_no_lease(redis_server):
    if subprocess.run([sys.executable, "-c", BARE_LOCK], timeout=PATIENCE).returncode == 3:
        pytest.skip("this Python's `with` can skip `__exit__` on a signal (CPython issue 148874)")
    command = [sys.executable, "-c", INTERRUPTED, redis_server.url]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=PATIENCE * 3)
    assert done.returncode == 0, done.stderr[-2000:]
