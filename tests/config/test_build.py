import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from warmer import config
from warmer.config import FOREVER, Default, HttpLoader, KeySet, LocalSettings, OriginSettings, PythonLoader
from warmer.errors import ScheduleError
from warmer.keys import KeySchema


def forecast(city):
    return city


def decorated(schedule, name="forecast", **options):
    key, function = KeySchema({"city": "str"}), config.FunctionSettings(in_caller=False)
    return config.build_cache(schedule, name, forecast, key, {"ttl": "1h", **options}, function)


def test_a_full_schedule_gives_its_settings(shop):
    schedule = config.load_schedule(shop)
    db, api = schedule.origins["db"], schedule.origins["stock-api"]
    book, offer, stock, chart = schedule.caches.values()
    assert (schedule.namespace, schedule.path) == ("shop:eu", str(shop))
    assert (db.url, db.rate, db.breaker.failure_rate) == ("postgresql://shop@localhost/shop", 10, 0.25)
    assert (api.rate, api.headers) == (50, {"Authorization": "Bearer test"})
    assert (book.origin, book.batch, book.place) == (db, 500, f"{shop}:20")
    assert book.keep == KeySet(sql="SELECT id FROM books WHERE promoted", hot=5000)
    assert (offer.ttl, offer.batch, offer.loader.many) == (5400, None, True)
    assert (offer.stale_if_error, offer.local, offer.keep) == (FOREVER, None, KeySet(hot=1000))
    assert stock.loader == HttpLoader(
        "/stock", "POST", {"store": "{store}", "limit": 10}, ("data", "items", 0)
    )
    assert (stock.default, stock.local) == (
        Default({"count": 0, "known": False}),
        LocalSettings(memory=8_000_000),
    )
    assert chart.origin == schedule.origins["python.chart"] == OriginSettings("python.chart")
    assert chart.keep.keys == ({"genre": "crime", "day": "today-1"}, ("poetry", "2027-03-21"))
    assert chart.key.timezone is schedule.timezone
    day, weekdays = schedule.events.values()
    assert (day.at, day.lead, day.hold) == (datetime(2027, 4, 23, 7, tzinfo=UTC), 600, 7200)
    assert day.warm == {"book": KeySet(kept=True), "offer": KeySet(keys=("1", "2"), cutover=True)}
    assert (weekdays.cron, weekdays.timezone) == ("30 6 * * 1-5", UTC)


def test_scalars_keep_the_text_that_was_typed(shop):
    caches = config.load_schedule(shop).caches
    assert caches["stock"].keep.keys == ("Köln", "010", "1.10", "no", "12:30")
    assert caches["chart"].version == "1.10"


@pytest.mark.parametrize(("ttl", "derived"), [("1h", (600, 360, 60)), ("30", (5, 3, 30))])
def test_windows_follow_from_the_ttl(load, ttl, derived):
    cache = load(f"caches: {{c: {{python: a:b, ttl: {ttl}}}}}").caches["c"]
    assert (cache.refresh_ahead, cache.stale_while_revalidate, cache.missing_ttl) == derived


@pytest.mark.parametrize(
    ("setting", "field", "value"),
    [
        ("keep: none", "keep", KeySet()),
        ("keep: false", "keep", KeySet()),
        ("keep: always", "keep", KeySet(keys=((),))),
        ("key: {a: string}, keep: [x, null]", "keep", KeySet(keys=("x", "null"))),
        ("key: {a: int}, keep: {keys: 7}", "keep", KeySet(keys=("7",))),
        ("key: {a: int}, batch: 50", "batch", 50),
        ("default: null", "default", Default(None)),
        ("default: ''", "default", Default("")),
        ("default: [1, -2.5, '3', 010, no, True]", "default", Default([1, -2.5, "3", "010", "no", True])),
        ("jitter: 0, wait: 0", "wait", 0),
        ("wait: ", "wait", 5),
        ("local: on", "local", LocalSettings()),
    ],
)
def test_short_forms_mean_what_they_say(load, setting, field, value):
    assert getattr(load(f"caches: {{c: {{python: a:b, ttl: 1h, {setting}}}}}").caches["c"], field) == value


def test_an_app_that_leaves_loads_to_workers_needs_no_origin_url(load):
    text = "{origins: {db: }, caches: {c: {origin: db, sql: SELECT 1, ttl: 1h, on_miss: background}}}"
    assert load(text).caches["c"].origin.url is None


def test_python_data_may_hold_objects():
    default = {"price": Decimal("1.10"), 1: (2,)}
    cache = {"key": {"city": str}, "python": forecast, "ttl": timedelta(hours=1), "default": default}
    schedule = config.build_schedule({"redis": None, "caches": {"c": {**cache, "version": "${AS_IS}"}}})
    built = schedule.caches["c"]
    assert (built.loader, built.ttl, built.key.types) == (PythonLoader(forecast), 3600, ("str",))
    assert (built.default, built.version, schedule.path) == (Default(default), "${AS_IS}", None)


def test_a_fault_in_python_data_is_placed_by_its_dotted_name():
    with pytest.raises(ScheduleError) as caught:
        config.build_schedule(
            {"origins": {"db": {"rate": True}}, "caches": {"c": {"python": 3, "ttl": -1.0}}}
        )
    assert [fault.place for fault in caught.value.faults] == [
        "caches.c.python",
        "caches.c.ttl",
        "origins.db.rate",
    ]


def test_a_decorated_function_keeps_no_keys_unless_asked():
    schedule = config.build_schedule({"origins": {"api": {"rate": 5}}})
    plain = decorated(schedule, type=list[int], fallback=forecast)
    assert (plain.keep, plain.origin.name) == (KeySet(), "python.forecast")
    assert (plain.type, plain.fallback) == (list[int], forecast)
    kept = decorated(schedule, origin="api", keep={"keys": ["Oslo"]})
    assert (kept.keep.keys, kept.origin.rate) == (("Oslo",), 5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rows": "many"}, "has no setting 'rows'"),
        ({"origin": "api"}, "is not an origin"),
        ({"tags": ["{town}"]}, "not a field of the key"),
        ({"name": "a b"}, "not a valid name"),
        ({"ttl": None}, "`ttl` is missing"),
    ],
)
def test_a_decorators_options_are_checked(options, expected):
    with pytest.raises(ScheduleError, match=expected):
        decorated(config.build_schedule({}), **options)


def test_events_on_decorated_functions_are_checked_when_those_are_added(load):
    schedule = load("imports: app\nevents:\n  e: {warm: {forecast: [Oslo]}}")
    cache = decorated(schedule)
    merged = config.add_caches(schedule, [cache])
    assert (merged.caches, list(merged.origins)) == ({"forecast": cache}, ["python.forecast"])
    with pytest.raises(ScheduleError, match=r"s.yaml:3: .*not a cache \(did you mean 'forecasts'"):
        config.add_caches(schedule, [decorated(schedule, "forecasts")])
    with pytest.raises(ScheduleError, match="key 1 does not fit"):
        config.add_caches(schedule, [replace(cache, key=KeySchema({"id": "int"}))])


def test_a_function_cannot_take_the_name_of_a_declared_cache(load):
    schedule = load("caches:\n  forecast: {python: a:b, ttl: 1h}")
    with pytest.raises(ScheduleError, match=r"declared twice, here and at s.yaml:2"):
        config.add_caches(schedule, [decorated(schedule)])


def test_reading_a_schedule_imports_only_a_yaml_parser(shop):
    script = f"""
import sys, warmer.config, warmer.policy.calendar
assert "ruamel.yaml" not in sys.modules
warmer.config.load_schedule({str(shop)!r})
assert not {{"croniter", "sqlalchemy", "httpx", "pydantic", "celery", "shop"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
