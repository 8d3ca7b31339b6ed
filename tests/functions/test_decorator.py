import asyncio
import enum
import inspect
import itertools
import threading
import time
from datetime import date, timedelta

import pytest

import warmer
from tests.support import RedisServer, apart, wait_until

_namespaces = itertools.count()


@pytest.fixture(scope="module")
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def options(server):
    return {"redis": server.url, "namespace": f"decorator-{next(_namespaces)}"}


@pytest.fixture
def reader(options):
    with warmer.Reader(**options, origins={"narrow": {"concurrency": 1}}) as reader:
        yield reader


@pytest.fixture
def serial():
    """A loader that returns `serial()` shows by its value which load a call got."""
    return itertools.count(1).__next__


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


class Level(enum.IntEnum):
    LOW = 1


def test_positional_keyword_and_default_arguments_give_one_key(reader, serial):
    @reader.cached(ttl="1h")
    def forecast(city, /, days=3, *, unit="C"):
        return serial(), city, days, unit

    calls = [forecast("Oslo"), forecast("Oslo", 3), forecast("Oslo", days=3), forecast("Oslo", unit="C")]
    assert calls == [(1, "Oslo", 3, "C")] * 4
    assert forecast("Oslo", unit="F") == (2, "Oslo", 3, "F")
    assert forecast.invalidate("Oslo", unit="C", days=3) is True
    assert (forecast("Oslo")[0], forecast("Oslo", unit="F")[0]) == (3, 2)


def test_arguments_that_python_calls_equal_are_distinct_keys_in_every_tier(reader):
    @reader.cached(ttl="1h")
    def show(value):
        return repr(value)

    values = [1, True, 1.0, "1", b"1", Level.LOW, Size.SMALL, None, "None", 0.0, -0.0]
    values += [(1,), (True,), [1], {"a": 1}, {"a": True}, {1: (None, Size.LARGE)}, (), ""]
    for _ in range(3):
        assert [show(value) for value in values] == list(map(repr, values))
    reader.close()
    assert [(r.value, r.source) for r in map(show.lookup, values)] == [(repr(v), "redis") for v in values]


def test_the_order_of_a_dict_or_of_keywords_does_not_matter(reader, serial):
    @reader.cached(ttl="1h")
    def search(where, *words, **flags):
        return serial(), where, words, flags

    first = search({"a": 1, "b": 2}, "x", "y", new=True, cheap=False)
    assert first == (1, {"a": 1, "b": 2}, ("x", "y"), {"new": True, "cheap": False})
    assert search({"b": 2, "a": 1}, "x", "y", cheap=False, new=True) == first
    assert search({"a": 1, "b": 2}, "y", "x", new=True, cheap=False)[0] == 2
    assert search({}, ("x", "y")) == (3, {}, (("x", "y"),), {})
    assert search({}, "x", "y") == (4, {}, ("x", "y"), {})


def test_in_the_background_annotations_convert_arguments(reader, serial):
    @reader.cached(ttl="1h", background=True)
    def stock(id: int, size: Size):
        return serial(), id, size.name

    assert stock("42", "LARGE") == stock(42, Size.LARGE) == stock(42, 2) == (1, 42, "LARGE")
    with pytest.raises(warmer.InvalidKey, match="stock"):
        stock(True, Size.LARGE)


def test_today_moves_on_even_after_local_hits(reader, monkeypatch):
    @reader.cached(ttl="1w", background=True)
    def report(day: date):
        return day

    first = [report("today") for _ in range(3)][-1]
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 86400)
    assert report("today") - first >= timedelta(days=1)


def test_a_bad_call_fails_as_it_would_without_the_cache(reader):
    @reader.cached(ttl="1h")
    def price(id):
        """What it costs."""

    with pytest.raises(TypeError, match=r"price\(\) missing 1 required positional argument: 'id'"):
        price()
    with pytest.raises(warmer.InvalidKey, match="ignore="):
        price(object())
    assert (price.__name__, price.__doc__) == ("price", "What it costs.")
    assert str(inspect.signature(price)) == "(id)"


def test_none_is_a_value_and_absent_is_not(reader, serial):
    @reader.cached(ttl="1h")
    def find(exists):
        serial()
        return None if exists else warmer.ABSENT

    assert [find(True), find(True), find(False), find(False)] == [None] * 4
    assert (find.lookup(True).found, find.lookup(False).found, serial()) == (True, False, 3)


def test_changing_a_result_changes_no_other(reader):
    @reader.cached(ttl="1h")
    def basket():
        return {"items": []}

    for _ in range(3):
        basket()["items"].append("tea")
    assert basket() == {"items": []}


def test_an_ignored_argument_reaches_the_function_but_not_the_key(reader):
    @reader.cached(ttl="1h", ignore=["client", "options"])
    def fetch(client, id, **options):
        return client["name"], id, options

    assert fetch({"name": "a"}, 1, retries=2) == fetch({"name": "b"}, 1) == ("a", 1, {"retries": 2})
    assert fetch(id=2, client={"name": "b"}) == ("b", 2, {})
    fetch.invalidate(None, 1)
    assert fetch({"name": "c"}, 1) == ("c", 1, {})


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"ignore": ["clinet"]}, "'clinet', which is no parameter"),
        ({"ignore": "client", "keep": {"hot": 5}}, "workers cannot load it"),
        ({"ignore": "client", "on_miss": "background"}, "workers cannot"),
        ({"origin": "wide"}, "not an origin"),
        ({"jiter": "5%"}, "jitter"),
        ({"tags": ["tenant:{tenant}"]}, "tenant"),
        ({"fallback": asyncio.sleep}, "cannot await"),
    ],
)
def test_a_bad_setting_fails_at_import(reader, settings, complaint):
    with pytest.raises(warmer.ScheduleError, match=complaint):
        reader.cached(ttl="1h", name="fetch", **settings)(lambda client, id: None)


def test_methods_bind_their_helpers_too(reader, serial):
    class Shop:
        @reader.cached(ttl="1h", ignore="self")
        def price(self, id=0):
            """What it costs."""
            return serial(), self.currency

        @reader.cached(ttl="1h", ignore="cls")
        @classmethod
        def brand(cls, id=0):
            return serial(), cls.__name__

        @reader.cached(ttl="1h")
        @staticmethod
        def tax(id=0):
            return serial(), id

        @staticmethod
        @reader.cached(ttl="1h")
        def fee(id=0):
            return serial(), id

    shop = Shop()
    shop.currency = "EUR"
    for method, extra in [
        *[(shop.price, "EUR"), (shop.brand, "Shop"), (Shop.brand, "Shop")],
        *[(shop.tax, 7), (Shop.tax, 7), (shop.fee, 7), (Shop.fee, 7)],
    ]:
        load, rest = method(7)
        assert (rest, method.lookup(id=7).value) == (extra, (load, extra))
        method.invalidate(7)
        assert method(7) == (load + 1, extra)
        assert str(inspect.signature(method)) == "(id=0)"
    assert Shop.price(Shop(), 7) == shop.price(7)
    assert (shop.price.__name__, shop.price.__doc__) == ("price", "What it costs.")


def test_classmethod_may_stand_above_the_decorator(reader):
    class Shop:
        @classmethod
        @reader.cached(ttl="1h", ignore="cls")
        def brand(cls, id=0):
            return cls.__name__, id

    assert Shop.brand(1) == ("Shop", 1)


def test_a_function_may_call_a_parameter_cls(reader):
    @reader.cached(ttl="1h")
    def seats(cls):
        return cls.upper()

    assert (seats("economy"), seats.lookup("economy").source) == ("ECONOMY", "local")


def test_a_cached_property_and_an_enums_method_work(reader, serial):
    class Colour(enum.Enum):
        RED = 1
        BLUE = 2

        @property
        @reader.cached(ttl="1h")
        def stock(self):
            return serial()

    assert [Colour.RED.stock, Colour.BLUE.stock, Colour.RED.stock] == [1, 2, 1]


def test_a_fallback_is_computed_from_the_key_and_never_stored(reader):
    stock = {}

    @reader.cached(ttl="1h", ignore="client", fallback=lambda id, unit: f"no {unit} of {id}")
    def level(client, id, *, unit="kg"):
        return stock[id]

    result = level.lookup(None, 7)
    assert (result.value, result.found, result.source) == ("no kg of 7", False, "default")
    stock[7] = "plenty"
    wait_until(lambda: level(None, 7) == "plenty")


def test_an_async_function_takes_a_sync_or_an_async_fallback(reader):
    async def guess(id):
        await asyncio.sleep(0)
        return -id

    async def broken(id):
        raise ConnectionError

    awaited = reader.cached(ttl="1h", name="awaited", fallback=guess)(broken)
    called = reader.cached(ttl="1h", name="called", fallback=abs)(broken)

    async def main():
        return await awaited(3), (await awaited.lookup(4)).value, await called(-5)

    assert asyncio.run(main()) == (-3, -4, 5)


def test_nested_calls_do_not_wait_for_their_own_slot(reader, serial):
    @reader.cached(ttl="1h", origin="narrow", ignore="depth")
    def fibonacci(n, depth=0):
        serial()
        return n if n < 2 else fibonacci(n - 1, depth + 1) + fibonacci(n - 2, depth + 1)

    @reader.cached(ttl="1h", origin="narrow")
    async def inner(n):
        return n + 1

    @reader.cached(ttl="1h", origin="narrow")
    async def outer(n):
        return sum(await asyncio.gather(inner(n), inner(n + 1)))

    assert (fibonacci(10), serial()) == (55, 12)
    assert asyncio.run(outer(1)) == 5


def test_an_async_function_runs_on_its_callers_loop(options):
    reader, loops = warmer.AsyncReader(**options), []

    class Api:
        @reader.cached(ttl="1h", ignore="self")
        async def user(self, id):
            loops.append((asyncio.get_running_loop(), threading.current_thread()))
            return id

    async def main():
        async with reader:
            api = Api()
            assert await asyncio.gather(*[api.user(1) for _ in range(20)]) == [1] * 20
            assert await api.user.invalidate(1) is True
            assert (await api.user.lookup(1)).source == "origin"
            assert await api.user.clear() is True
            assert (await api.user.lookup(1)).source == "origin"
        assert loops == [(asyncio.get_running_loop(), threading.current_thread())] * 3
        loops.clear()
        await api.user.clear()
        await reader.aclose()

    asyncio.run(main())
    asyncio.run(main())
    assert inspect.iscoroutinefunction(Api.user) and inspect.iscoroutinefunction(Api().user)


def test_two_closures_cannot_share_a_name(reader):
    def scaler(factor, **settings):
        @reader.cached(ttl="1h", **settings)
        def scale(n):
            return n * factor

        return scale

    double = scaler(2)
    with pytest.raises(warmer.ScheduleError, match="name="):
        scaler(3)
    assert (double(5), scaler(3, name="triple")(5)) == (10, 15)


def test_the_handle_of_a_function_has_the_rest_of_a_caches_methods(reader, serial):
    @reader.cached(ttl="1h", tags=["tenant:{tenant}"])
    def user(tenant: str, id: int = 1):
        return serial()

    users = reader.cache(user.name)
    assert [user("a"), user("b"), user("a")] == [1, 2, 1]
    assert users.get_many([("a", 1), ("a", 2)]) == {("a", 1): 1, ("a", 2): 3}
    users.set(("a", 1), 99)
    assert user("a") == 99
    reader.invalidate_tag("tenant:a")
    assert [user("a"), user("b")] == [4, 2]


def test_readers_made_from_code_alone_share_values_and_invalidations(options, serial):
    def rate(currency):
        return serial()

    with warmer.Reader(**options) as one, apart(warmer.Reader(**options)) as other:
        here, there = (each.cached(ttl=timedelta(hours=1))(rate) for each in (one, other))
        assert [here("EUR"), there("EUR"), there("EUR")] == [1, 1, 1]
        here.invalidate("EUR")
        wait_until(lambda: there("EUR") == 2)
