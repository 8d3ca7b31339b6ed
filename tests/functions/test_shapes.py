"""Methods, wrappers and spellings: no call gets another's value, and each works as without the cache."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

import pytest

import warmer

if TYPE_CHECKING:
    from collections.abc import Sequence


def passing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_the_bound_methods_of_two_instances_cannot_share_a_name(reader):
    class Shop:
        def __init__(self, currency):
            self.currency = currency

        def price(self):
            return self.currency

    euro = reader.cached(ttl="1h")(Shop("EUR").price)
    with pytest.raises(warmer.ScheduleError, match="name="):
        reader.cached(ttl="1h")(Shop("USD").price)
    assert (euro(), reader.cached(ttl="1h", name="dollar")(Shop("USD").price)()) == ("EUR", "USD")


def rate():
    return 1


def test_two_closures_under_wraps_cannot_share_a_name_but_a_reloaded_module_may(reader):
    def times(factor):
        return functools.wraps(rate)(lambda: factor * rate())

    assert reader.cached(ttl="1h")(times(2))() == 2
    with pytest.raises(warmer.ScheduleError, match="name="):
        reader.cached(ttl="1h")(times(3))
    module = {"__name__": "again", "reader": reader, "passing": passing}
    for _ in range(2):
        exec("@reader.cached(ttl='1h')\n@passing\ndef f(): return 1", module)
    assert module["f"]() == 1


@pytest.mark.parametrize("options", [{}, {"ignore": "cls"}, {"ignore": "cls", "background": True}], ids=str)
def test_an_inherited_classmethod_has_a_value_for_each_class(reader, options):
    calls = []

    class Animal:
        @reader.cached(ttl="1h", **options)
        @classmethod
        def kind(cls):
            calls.append(cls)
            return cls.__name__

    class Cat(Animal):
        pass

    assert [each.kind() for each in (Animal, Cat, Cat(), Animal) * 2] == [
        "Animal",
        "Cat",
        "Cat",
        "Animal",
    ] * 2
    Cat.kind.invalidate()
    assert (Animal.kind(), Cat.kind(), calls) == ("Animal", "Cat", [Animal, Cat, Cat])


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **{"session": "supplied"} | kwargs)

    return wrapper


def session_first(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("supplied", *args, **kwargs)

    return wrapper


def own_signature(function):
    @functools.wraps(function)
    def wrapper(id):
        return function("supplied", id)

    return wrapper


@pytest.mark.parametrize("place", [{}, {"background": True}], ids=["caller", "background"])
@pytest.mark.parametrize(
    ("function", "ignore"),
    [
        *[(with_session(lambda id, session=None: (id, session)), each) for each in ((), "session")],
        *[(with_session(lambda id, session: (id, session)), each) for each in ((), "session")],
        *[(with_session(lambda id, *, session: (id, session)), each) for each in ((), "session")],
        *[(session_first(lambda session, id: (id, session)), each) for each in ((), "session")],
        (own_signature(lambda session, id: (id, session)), ()),
    ],
)
def test_a_decorator_below_may_supply_an_argument(reader, function, ignore, place):
    cached = reader.cached(ttl="1h", name="f", ignore=ignore, **place)(function)
    assert [cached(1), cached(2), cached(1), cached(id=2)] == [(1, "supplied"), (2, "supplied")] * 2
    assert cached.lookup(1).source == "local"
    cached.invalidate(1)
    assert cached.lookup(1).source == "origin"


@pytest.mark.parametrize("place", [{}, {"background": True}], ids=["caller", "background"])
def test_a_default_that_is_spelt_out_is_not_taken_for_one_that_a_decorator_supplies(reader, place):
    cached = reader.cached(ttl="1h", name="f", **place)(with_session(lambda id, session="own": session))
    assert [cached(1), cached(1, session="own")] * 2 == ["supplied", "own"] * 2
    assert [cached(1), cached(1, session="own"), cached(1, session="x")] == ["supplied", "own", "x"]


def test_a_decorator_below_may_take_arguments_of_its_own(reader):
    def scaled(function):
        return functools.wraps(function)(lambda *args, times=1: times * function(*args))

    cached = reader.cached(ttl="1h", name="f")(scaled(lambda id: id))
    assert [cached(2), cached(2, times=3), cached(2, times=4), cached(2)] == [2, 6, 8, 2]


def bare(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def annotated(function):
    def wrapper(id) -> Awaitable[int]:
        return function(id)

    return wrapper


@pytest.mark.parametrize("wrap", [passing, bare, annotated])
def test_a_plain_wrapper_of_an_async_function_is_awaited_on_a_miss_and_on_any_hit(sync_rig, wrap):
    calls = []

    async def double(id):
        calls.append(id)
        return 2 * id

    here, there, writer = (sync_rig.process().cached(ttl="1h", name="f")(wrap(double)) for _ in range(3))

    async def main():
        assert [await here(1), await here(1), await there(1), calls] == [2, 2, 2, [1]]
        assert await writer.invalidate(1) is True
        assert (await writer.lookup(1)).source == "origin"

    asyncio.run(main())


def test_a_plain_wrapper_that_runs_an_async_function_stays_plain(reader):
    async def double(id):
        return 2 * id

    cached = reader.cached(ttl="1h")(functools.wraps(double)(lambda *args: asyncio.run(double(*args))))
    assert cached.invalidate(1)
    assert [cached(1), cached(1), cached.lookup(1).source] == [2, 2, "local"]


def test_an_awaitable_that_nothing_announced_reaches_the_caller_uncached(reader, caplog):
    cached = reader.cached(ttl="1h", name="f")(lambda id: asyncio.sleep(0, id))
    assert [asyncio.run(cached(1)), asyncio.run(cached(1))] == [1, 1]
    assert "async def" in caplog.text


def test_a_decorator_above_a_method_sees_its_name_and_signature(reader):
    class Shop:
        @passing
        @reader.cached(ttl="1h", ignore="self")
        def price(self, id=0):
            return id

    assert (Shop().price(3), Shop.price.__name__, str(inspect.signature(Shop().price))) == (
        3,
        "price",
        "(id=0)",
    )


def test_a_handle_tells_apart_tuples_that_python_calls_equal(reader):
    show = reader.cached(ttl="1h", name="show")(lambda a, b: repr((a, b)))
    handle = reader.cache(show.name)
    for key in [(1, 1), (1, True), (1, 1.0), (True, 1)] * 3:
        assert handle.get(key) == show(*key) == repr(key)


def test_each_spelling_of_a_key_has_its_own_value_and_one_invalidation_drops_them_all(reader):
    calls = []

    @reader.cached(ttl="1h")
    def show(id: int, day: date = date(2027, 1, 2)):
        calls.append(id)
        return repr(id), repr(day)

    spellings = [(42,), ("42",), (42, "2027-01-02"), (True,), ("abc",)]
    for _ in range(3):
        assert [show(*each) for each in spellings] == [show.__wrapped__(*each) for each in spellings]
    calls.clear()
    show.invalidate("42")
    assert [show.lookup(*each).source for each in spellings] == ["origin"] * 3 + ["local"] * 2


def test_spellings_without_end_are_right_and_take_little_room(reader):
    @reader.cached(ttl="1h")
    def show(id: int):
        return id

    spellings = ["0" * zeros + "7" for zeros in range(200)]
    assert [show(each) for each in spellings] == spellings
    assert len(reader._runtime().upkeeps()) < 40


class Stop(NamedTuple):
    name: str


def test_a_result_that_needs_a_name_imported_only_for_type_checkers_names_that_import(reader):
    @reader.cached(ttl="1h")
    def stops() -> "Sequence[Stop]":
        return [Stop("Oslo")]

    @reader.cached(ttl="1h")
    def names() -> "Sequence[str]":
        return ["Oslo"]

    assert names() == ["Oslo"]
    with pytest.raises(warmer.InvalidValue, match=r"needs Sequence: import that outside `if TYPE_CHECKING`"):
        stops()


@pytest.mark.parametrize("place", [{}, {"background": True}], ids=["caller", "background"])
def test_an_id_is_never_taken_for_the_ignored_argument_that_a_decorator_puts_in_front(reader, place):
    orders = session_first(lambda session, user, page=1: (user, page))
    cached = reader.cached(ttl="1h", name="f", ignore="session", **place)(orders)
    for _ in range(2):
        assert [cached(user=2), cached(7, 2), cached(8, 2), cached(7)] == [(2, 1), (7, 2), (8, 2), (7, 1)]
    cached.invalidate(user=7, page=2)
    assert cached.lookup(7, 2).source == "origin"
    plain = reader.cached(ttl="1h", name="g", ignore="session", **place)(passing(orders.__wrapped__))
    assert (plain(object(), 7), plain.lookup(object(), 7).source) == ((7, 1), "local")


def test_the_first_use_of_a_plain_wrapper_may_be_lookup(reader):
    async def double(id):
        return 2 * id

    running = functools.wraps(double)(lambda *args: asyncio.run(double(*args)))
    assert reader.cached(ttl="1h", name="f")(running).lookup(1).value == 2
    assert asyncio.run(reader.cached(ttl="1h", name="g")(passing(double)).refresh(1)) == 2


def test_another_reader_cannot_cache_another_objects_method_under_the_same_name(redis_server):
    class Shop:
        def price(self):
            return id(self)

    one, other = (warmer.Reader(redis=redis_server.url) for _ in range(2))
    one.cached(ttl="1h")(Shop().price)
    with pytest.raises(warmer.ScheduleError, match="name="):
        other.cached(ttl="1h")(Shop().price)


def test_a_batch_of_mixed_spellings_gets_its_own_values(reader):
    @reader.cached(ttl="1h", batch=10)
    def show(ids: list[int]):
        return {id: repr(id) for id in ids}

    assert [show(["1", 2]), show([1, "2"])] == [{"1": "'1'", 2: "2"}, {1: "1", "2": "'2'"}]


def test_refresh_reaches_every_spelling(reader):
    versions = iter(range(9))

    @reader.cached(ttl="1h")
    def version(id: int):
        return next(versions)

    assert [version(1), version("1"), version("1"), version.refresh(1), version("1")] == [0, 1, 1, 2, 3]


def test_a_method_that_is_decorated_from_outside_has_its_methods_at_once(reader):
    class Shop:
        def price(self):
            return 4

    price = reader.cached(ttl="1h", ignore="self")(Shop.price)
    assert (price(Shop()), price.lookup(Shop()).source, price.clear()) == (4, "local", True)
    with pytest.raises(TypeError, match="put @property above it"):
        reader.cached(ttl="1h")(property(Shop.price))
