"""Each scenario runs in production and in the sandbox, and has one right result."""

import asyncio
import contextvars
import threading

import pytest
from werkzeug.exceptions import Forbidden

import warmer
from tests.frameworks.worlds import EXPIRED, NEAR_EXPIRY


class Source:
    """Gives `result`, or raises it."""

    def __init__(self, reader, name, result, **options):
        self.result = result
        self.cached = reader.cached(ttl="1h", name=name, **options)(lambda: self._give())

    def _give(self):
        if isinstance(self.result, Exception):
            raise self.result
        return self.result


def outcome(function):
    try:
        result = function.lookup()
    except Exception as error:
        return type(error)
    return (result.value, "stale") if result.stale else result.value


def test_a_thread_local_tenant_that_is_in_the_key_gets_its_own_row(world):
    local, rows = threading.local(), {"public": 0, "acme": 1, "globex": 2}

    @world.reader.cached(ttl="1h")
    def passed(tenant: str) -> int:
        return rows[getattr(local, "tenant", "public")]

    @world.reader.cached(ttl="1h", key_by=lambda: local.tenant)
    def keyed() -> int:
        return rows[getattr(local, "tenant", "public")]

    def visit(tenant):
        local.tenant = tenant
        return passed(tenant), keyed()

    assert [visit(tenant) for tenant in ("acme", "globex") * 2] == [(1, 1), (2, 2)] * 2
    rows.update(acme=3, globex=4)
    world.advance(NEAR_EXPIRY)
    assert [visit(tenant) for tenant in ("acme", "globex") * 2] == [(3, 3), (4, 4)] * 2


@pytest.mark.parametrize(("background", "expected"), [(False, "ann"), (True, None)])
def test_only_a_function_in_the_caller_sees_the_callers_context(world, background, expected):
    local, variable = threading.local(), contextvars.ContextVar("user", default=None)
    cached = world.reader.cached(ttl="1h", background=background)

    @cached
    def seen():
        return [getattr(local, "user", None), variable.get()]

    @cached
    async def seen_async():
        return variable.get()

    local.user = "ann"
    variable.set("ann")
    assert [*seen(), asyncio.run(seen_async())] == [expected] * 3


@pytest.mark.parametrize(
    ("error", "age", "options", "expected"),
    [
        (Forbidden(), NEAR_EXPIRY, {"default": 0}, Forbidden),
        (Forbidden(), EXPIRED, {"default": 0}, Forbidden),
        (Forbidden(), EXPIRED, {"default": 0, "background": True}, Forbidden),
        (KeyError(), EXPIRED, {"default": 0, "answer_on": KeyError}, KeyError),
        (TimeoutError(), NEAR_EXPIRY, {}, 10),
        (TimeoutError(), EXPIRED, {}, (10, "stale")),
        (TimeoutError(), "3h", {"default": 0}, 0),
        (TimeoutError(), "3h", {}, TimeoutError),
        (TimeoutError(), "3h", {"background": True}, warmer.Unavailable),
        (KeyError(), EXPIRED, {"outage_on": KeyError}, (10, "stale")),
        (KeyError(), NEAR_EXPIRY, {}, 10),
        (KeyError(), EXPIRED, {"default": 0}, 0),
        (KeyError(), EXPIRED, {}, KeyError),
        (KeyError(), EXPIRED, {"background": True}, KeyError),
    ],
    ids=repr,
)
def test_each_kind_of_failure_gives_what_it_should(world, error, age, options, expected):
    source = Source(world.reader, "price", 10, **options)
    assert source.cached() == 10
    source.result = error
    world.advance(age)
    assert [outcome(source.cached), outcome(source.cached)] == [expected] * 2


def test_a_value_that_an_answer_dropped_does_not_come_back_in_an_outage(world):
    source = Source(world.reader, "price", 10)
    assert source.cached() == 10
    source.result = Forbidden()
    world.advance(NEAR_EXPIRY)
    assert outcome(source.cached) is Forbidden
    source.result = TimeoutError()
    assert outcome(source.cached) is TimeoutError


@pytest.mark.parametrize("background", [False, True])
def test_a_value_built_on_a_default_is_not_stored(world, background):
    inner = Source(world.reader, "inner", KeyError(), default=0)
    outer = world.reader.cached(ttl="1h", name="outer", background=background)(lambda: inner.cached() + 1)
    assert outcome(outer) == 1
    inner.result = 10
    inner.cached.refresh()
    assert outcome(outer) == 11


@pytest.mark.parametrize("background", [False, True])
def test_a_value_built_on_a_stale_one_is_marked_stale(world, background):
    inner = Source(world.reader, "inner", 10)
    outer = world.reader.cached(ttl="1h", name="outer", background=background)(lambda: inner.cached() + 1)
    assert inner.cached() == 10
    inner.result = TimeoutError()
    world.advance(EXPIRED)
    assert [outcome(outer), outcome(outer)] == [(11, "stale")] * 2


def test_an_inner_functions_answer_passes_through_the_outer_ones_default(world):
    inner = Source(world.reader, "inner", Forbidden())
    outer = world.reader.cached(ttl="1h", name="outer", default=0)(lambda: inner.cached() + 1)
    assert outcome(outer) is Forbidden
