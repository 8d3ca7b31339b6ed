import asyncio
import contextvars
import functools
import subprocess
import sys
import threading
import tracemalloc
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Optional

import pytest

from warmer.config.settings import KeySet, PythonLoader
from warmer.errors import ABSENT, Absent, WarmerError
from warmer.keys import SignatureKeys
from warmer.origins import BadKey, context, resolve

tenant = contextvars.ContextVar("tenant", default=None)


async def where(_):
    return asyncio.get_running_loop(), tenant.get(), context().cache


def test_a_loader_gets_the_fields_by_position_and_its_context(subject):
    things = subject(PythonLoader(lambda a, b: (a, b, context())), {"x": "str", "y": "int"})
    [(a, b, seen)] = things.load(("eu", 2))
    assert (a, b, seen.cache, seen.as_of) == ("eu", 2, "things", datetime(2027, 11, 11, 12, tzinfo=UTC))
    assert subject(PythonLoader(lambda: None), {}).load(()) == [None]
    assert context().cache == ""
    assert abs((context().as_of - datetime.now(UTC)).total_seconds()) < 60


def test_an_unhashable_key_reaches_a_decorated_function(subject):
    assert subject(PythonLoader(sum), SignatureKeys({"ids": list[int]}, {})).load([1, 2]) == [3]


def test_a_batch_mapping_is_normalised_and_aligned(subject):
    assert subject(PythonLoader(lambda ids: {"2": None, 7: 7}), batch=9).load(1, 2) == [ABSENT, None]
    left_out, found = subject(PythonLoader(lambda ids: {"one": 1, 2: 2}), batch=9).load(1, 2)
    assert isinstance(left_out, BadKey) and found == 2
    with pytest.raises(WarmerError, match="must return a mapping"):
        subject(PythonLoader(list), batch=9).load(1)


def test_a_loaders_exception_passes_through(subject):
    error = TimeoutError("mine")

    def fail(_):
        raise error

    async def fail_later(key):
        fail(key)

    for loader in (fail, fail_later):
        with pytest.raises(TimeoutError) as caught:
            subject(PythonLoader(loader)).load(1)
        assert caught.value is error


def test_an_async_loader_runs_on_the_callers_loop_while_that_lives(subject):
    things = subject(PythonLoader(where))

    async def main():
        tenant.set("acme")
        loop = asyncio.get_running_loop()
        assert await asyncio.to_thread(things.load, 1, loop=loop) == [(loop, "acme", "things")]
        return loop, things.load(1, loop=loop)[0]  # this call blocks the loop

    gone, (background, *seen) = asyncio.run(main())
    assert background is not gone and seen == ["acme", "things"]
    assert things.load(1, loop=gone)[0][0] is things.load(1)[0][0] is background


def test_a_load_that_its_loop_never_began_moves_to_the_background(subject):
    things, loop, offered, results = (
        subject(PythonLoader(where)),
        asyncio.new_event_loop(),
        threading.Event(),
        [],
    )
    submit = loop.call_soon_threadsafe
    loop.call_soon_threadsafe = lambda *call: (submit(*call), offered.set())
    thread = threading.Thread(target=lambda: results.extend(things.load(1, loop=loop)))
    loop.call_soon(lambda: (thread.start(), offered.wait(20), loop.stop()))
    loop.run_forever()
    thread.join()
    loop.close()
    assert results[0][0] is not loop


@pytest.mark.parametrize("ending", ["cancels its tasks", "just stops"])
def test_a_load_that_outlives_its_loop_starts_again_in_the_background(subject, ending):
    began = asyncio.Event()

    async def outlast(key):
        if asyncio.get_running_loop() is loop:
            began.set()
            await asyncio.Event().wait()
        return key

    with ThreadPoolExecutor(1) as pool, asyncio.Runner() as runner:
        things, loop = subject(PythonLoader(outlast), timeout=20), runner.get_loop()

        async def begin():
            load = pool.submit(things.load, 7, loop=loop, restart=True)
            await asyncio.wait_for(began.wait(), 20)
            return load

        load = runner.run(begin())
        if ending == "cancels its tasks":
            runner.close()
        assert load.result(20) == [7]


def test_a_loader_that_raises_cancelled_by_itself_is_called_once(subject):
    calls = []

    async def give_up(key):
        calls.append(key)
        raise asyncio.CancelledError

    async def main():
        things = subject(PythonLoader(give_up))
        await asyncio.to_thread(things.load, 1, loop=asyncio.get_running_loop(), restart=True)

    with pytest.raises(WarmerError, match="cancelled"):
        asyncio.run(main())
    assert calls == [1]


def test_an_async_loader_may_load_another_inline(subject):
    async def countdown(n):
        return n and things.load(n - 1)[0] + 1

    things = subject(PythonLoader(countdown))
    assert things.load(2) == [2]


def test_an_async_loader_is_cancelled_at_the_timeout(subject):
    cancelled = threading.Event()

    async def hang(key):
        try:
            await asyncio.sleep(key)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    with pytest.raises(TimeoutError):
        subject(PythonLoader(hang), timeout=0.3).load(60)
    assert cancelled.wait(20)


def test_hooks_wrap_user_code_but_not_the_consumer_of_keys(subject):
    log = []

    @contextmanager
    def around():
        log.append("in")
        yield
        log.append("out")

    def ids():
        log.append(context().as_of.hour)
        yield 1

    hooks = {"setup": lambda: log.append("setup"), "around_load": around}
    subject(PythonLoader(log.append), **hooks).load("load")
    for _ in subject(PythonLoader(str), **hooks).pages(KeySet(python=ids)):
        log.append(context().cache)
    assert log == ["setup", "in", "load", "out", "in", 12, "out", ""]


def test_a_failed_setup_is_tried_again(subject):
    outcomes = [0, 1]
    things = subject(PythonLoader(str), setup=lambda: 1 / outcomes.pop(0))
    with pytest.raises(ZeroDivisionError):
        things.load(1)
    assert things.load(1) == ["1"] and not outcomes


def test_key_sets_take_lists_and_sync_or_async_functions(subject):
    async def returned():
        return ["today+1"]

    async def yielded():
        for _ in range(1001):
            yield "today+1"

    things = subject(PythonLoader(str), {"day": "date"})
    for function in (returned, yielded, lambda: {date(2027, 11, 12)}):
        keys = things.keys(KeySet(keys=({"day": "today"},), python=function))
        assert set(keys) == {date(2027, 11, 11), date(2027, 11, 12)}
    with pytest.raises(WarmerError, match="not str"):
        things.keys(KeySet(python=lambda: "today"))


def test_a_large_key_set_is_not_held_in_memory(subject):
    pages = subject(PythonLoader(str), {"k": "str"}).pages(
        KeySet(python=lambda: map("{:400}".format, range(20_000)))
    )
    tracemalloc.start()
    try:
        assert sum(map(len, pages)) == 20_000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000  # the keys alone take 9 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("annotation", "batch", "expected"),
    [
        (Decimal | Absent, None, Decimal),
        ("list[Decimal] | None | Absent", None, list[Decimal] | None),
        (Optional[Decimal], None, Decimal | None),  # noqa: UP045
        (Mapping[int, Decimal | Absent], 5, Decimal),
        (dict, 5, None),
        (Any, None, None),
        ("Missing", None, None),
    ],
)
def test_the_result_type_is_that_of_one_value(subject, annotation, batch, expected):
    async def loader(key):
        return key

    loader.__annotations__ = {"key": "OnlyForCheckers", "return": annotation}
    things = subject(PythonLoader(functools.partial(loader)), batch=batch)
    assert things.origins.result_type(things.cache) == expected


def test_check_compares_signatures_with_the_key(subject):
    fields = {"region": "str", "day": "date"}
    subject(PythonLoader(lambda keys: 1 / 0), fields, batch=5).check()
    with pytest.raises(WarmerError, match=r"cannot be called as \(region, day\)"):
        subject(PythonLoader(lambda region: 1), fields).check()
    with pytest.raises(WarmerError, match="around_load"):
        subject(PythonLoader(lambda key: 1), around_load=lambda cache: None).check()


def test_resolve_imports_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "local_shop_code.py").write_text("class Shop:\n    size = 3\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    assert resolve("local_shop_code:Shop.size") == 3
    assert resolve(len) is len
    for ref, cause in [("os.getcwd", "module:name"), ("no_such_code:f", "No module"), ("os:nope", "nope")]:
        with pytest.raises(WarmerError, match=cause):
            resolve(ref)


def test_importing_the_layer_loads_no_heavy_library():
    code = "import sys, warmer.origins, warmer.django; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "warmer.origins" in loaded
    assert not loaded & {"sqlalchemy", "httpx", "httpcore", "psycopg", "django", "warmer.origins.coroutines"}
