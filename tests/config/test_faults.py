import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmer.config import OriginSettings, build_schedule, table
from warmer.config.statement import sql_binds
from warmer.errors import ScheduleError

ORIGINS = "origins: {db: {url: 'sqlite://'}, api: {url: 'http://127.0.0.1'}, bare: {}}\n"
SQL = "origin: db, ttl: 1h, key: {id: int}, "
HTTP = "origin: api, ttl: 1h, key: {id: int}, "
PYTHON = "python: a:b, ttl: 1h, key: {id: int}, "


def test_every_fault_is_reported_once_in_line_order(faults):
    assert faults("""\
        origins:
          shop-db: {url: "sqlite://", rate: fast}
        caches:
          book:
            origin: shopdb
            sql: SELECT 1
            tll: 1h
        events:
          sale:
            warm:
              books: kept
              book: kept
        timezone: Europe/Berln
        """) == [
        "s.yaml:2: origins.shop-db.rate: 'fast' is not a rate above zero "
        "(write it like 50/s, 600/min or 100/10s)",
        "s.yaml:5: caches.book: 'shopdb' is not an origin (did you mean 'shop-db'?)",
        "s.yaml:7: caches.book has no setting 'tll' (did you mean 'ttl'?)",
        "s.yaml:11: events.sale.warm: 'books' is not a cache (did you mean 'book'?)",
        "s.yaml:13: timezone: 'Europe/Berln' is not a time zone (did you mean 'Europe/Berlin'?)",
    ]


@pytest.mark.parametrize(
    ("cache", "expected"),
    [
        ("python: a:b", "`ttl` is missing"),
        ("ttl: 1h", "there is no loader"),
        ("ttl: 0, python: a:b", "is too short"),
        ("ttl: [1h], python: a:b", "cannot be this list"),
        ("ttl: 1h, python: a.b", "write module:name"),
        ("ttl: 1h, sql: SELECT 1", "`origin` is missing"),
        ("ttl: 1h, python: a:b, key: id", "must be a mapping"),
        ("ttl: 1h, python: a:b, key: {id: float}", "not one of the choices"),
        ("ttl: 1h, python: a:b, batch: 5", "nothing to batch"),
        ("ttl: 1h, origin: api, sql: SELECT 1", "needs a database URL"),
        ("ttl: 1h, origin: db, http: /x", "needs an http"),
        ("ttl: 1h, origin: bare, sql: SELECT 1", "has none"),
        ("ttl: 1h, origin: db, key: {keys: int}, sql: 'SELECT :keys'", "rename the key field"),
        (SQL + "sql: 'SELECT :id', python: a:b", "both loaders"),
        (SQL + "sql: 'SELECT :ids'", "did you mean ':id'"),
        (SQL + "sql: 'SELECT :id IN :keys'", "both :keys and :id"),
        (SQL + "sql: SELECT 1", "does not use the key"),
        (SQL + "sql: 'SELECT :id', batch: 5", "one key a call"),
        (SQL + "sql: 'SELECT :id', keep: {sql: 'SELECT :id'}", "only :as_of"),
        (HTTP + "http: 'http://127.0.0.2/{id}'", "cannot name a host"),
        (HTTP + "http: '//127.0.0.2/{id}'", "cannot name a host"),
        (HTTP + "http: '{id}/x'", "cannot name a host"),
        (HTTP + "http: '/{idd}'", "did you mean 'id'"),
        (HTTP + "http: '/{id.real}'", "malformed template"),
        (HTTP + "http: '/x#{id}'", "holds a #"),
        (HTTP + "http: /x", "does not use the key"),
        (HTTP + "http: {path: /x, body: {a: ['{other}']}}", "not a field of the key"),
        (HTTP + "http: {path: /x, body: '{id}', method: get}", "takes no `body`"),
        (HTTP + "http: {path: '/{id}', select: 'a[*].b'}", "not a plain path"),
        (HTTP + "http: {path: '/{id}', headers: {X-Id: '{idd}'}}", "did you mean 'id'"),
        (HTTP + "http: {path: '/{id}', headers: {X-Id: '{'}}", "malformed template"),
        (HTTP + "http: {path: '/{id}', headers: {Content-Length: '{id}'}}", "sets Content-Length itself"),
        (HTTP + "http: {path: '/{id}', headers: {X-A: a, x-a: b}}", "given twice"),
        (HTTP + "http: {path: '/{id}', next: links}", "did you mean 'link'"),
        (HTTP + "http: {path: '/{id}', next: {param: cursor}}", "`select` is missing"),
        (PYTHON + "rows: many", "only to `sql`"),
        (PYTHON + "jitter: 10", "write it like 10%"),
        (PYTHON + "jitter: 50%, refresh_ahead: 30m", "no time between refreshes"),
        (PYTHON + "jitter: 90%", "no time between refreshes"),
        (PYTHON + "keep: {keys: [1, x]}", "expected an int, got 'x'"),
        (PYTHON + "keep: {sql: SELECT 1}", "needs a database URL"),
        (PYTHON + "keep: {keys: [1], idle: 1h}", "only to `hot`"),
        (PYTHON + "keep: {cutover: true}", "no setting 'cutover'"),
        (PYTHON + "keep: always", "without a `key`"),
        (PYTHON + "default: 1, fallback: a:c", "keep one"),
        (PYTHON + "tags: ['t:{tenant}']", "not a field of the key"),
        (PYTHON + "wait:5s", "space after the colon"),
    ],
)
def test_a_mistake_in_a_cache_gives_one_fault(faults, cache, expected):
    [fault] = faults(f"{ORIGINS}caches:\n  c: {{{cache}}}")
    assert fault.startswith("s.yaml:3: ")
    assert expected in fault


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("cron: '@daily'", "`warm` is missing"),
        ("warm: {}", "names no cache"),
        ("warm: {q: {}}", "no keys of 'q'"),
        ("warm: {q: {hott: 5}}", "did you mean 'hot'"),
        ("warm: {q: [x]}", "expected an int"),
        ("warm: {h: kept}", "keeps none"),
        ("warm: {q: kept}, cron: '@daily', at: 2027-01-01", "keep one"),
        ("warm: {q: kept}, cron: '0 0 12 * * *'", '"0 12 * * *"'),
        ("warm: {q: kept}, at: 2026-11-01 01:30, timezone: America/New_York", "ambiguous"),
        ("warm: {p: {kept: true, cutover: true}}", "add `lead"),
        ("warm: {q: {kept: true, cutover: true}}, lead: 1m", "needs :as_of"),
        ("warm: {h: {keys: [1], cutover: true}}, lead: 1m", "HTTP loader"),
        ("warm: {q: kept}, from: {origin: db, sql: SELECT 1}, cron: '@daily'", "`from` and `cron` both"),
        ("warm: {q: kept}, from: {origin: db, sql: SELECT 1}, at: 2099-01-01", "`from` and `at` both"),
        ("warm: {q: kept}, from: {origin: db, sql: a}, on_change: {origin: db, sql: b}", "and `on_change`"),
        ("warm: {q: kept}, from: sales", "write it like {origin: db, sql: 'SELECT id, starts_at"),
        ("warm: {q: kept}, from: {origin: db, sql: 'SELECT :event_id'}", "only :as_of"),
        ("warm: {q: {sql: 'SELECT :event_id'}}", "an event with `from` can bind :event_id"),
        ("warm: {q: {sql: 'SELECT :id'}}, from: {origin: db, sql: SELECT 1}", "only :as_of and :event_id"),
        ("warm: {q: kept}, on_change: SELECT 1", "write it like {origin: db, sql:"),
        ("warm: {q: kept}, on_change: {sql: SELECT 1}", "`origin` is missing"),
        ("warm: {q: kept}, on_change: {origin: db}", "`sql` is missing"),
        ("warm: {q: kept}, on_change: {origin: bd, sql: SELECT 1}", "'bd' is not an origin"),
        ("warm: {q: kept}, on_change: {origin: api, sql: SELECT 1}", "needs a database URL"),
        ("warm: {q: kept}, on_change: {origin: bare, sql: SELECT 1}", "has none"),
        ("warm: {q: kept}, on_change: {origin: db, sql: 'SELECT :id'}", "only :as_of"),
        ("warm: {q: kept}, on_change: {origin: db, sql: SELECT 1, every: 0}", "too short"),
        ("warm: {q: kept}, on_change: {origin: db, sql: SELECT 1, every: 1ms}", "set `every: 2ms` or more"),
    ],
)
def test_a_mistake_in_an_event_gives_one_fault(faults, event, expected):
    caches = f"q: {{{SQL} sql: 'SELECT :id'}}, h: {{{HTTP} http: '/{{id}}', keep: none}}, p: {{{PYTHON}}}"
    [fault] = faults(f"{ORIGINS}caches: {{{caches}}}\nevents:\n  e: {{{event}}}")
    assert fault.startswith("s.yaml:4: ")
    assert expected in fault


@pytest.mark.parametrize("name", ["a b", "a:b", "a{b}", "-a", "a*", "a\n", "", "a" * 201])
def test_names_that_would_mean_something_to_redis_or_a_shell_are_refused(name):
    with pytest.raises(ScheduleError, match="not a valid name"):
        build_schedule({"origins": {name: {}}})


def test_colons_in_literals_comments_and_casts_are_not_binds():
    query = r"""SELECT ':a', 'it''s :b', E'\' :c', ":d", $$ :e $$, $x$ :f $x$, x::int, v[1:2] -- it's :h
        /* :i */ FROM t WHERE id = :id::int AND at < (:as_of)"""
    assert sql_binds(query, None) == ["id", "as_of"]
    assert sql_binds(r"SELECT 'c:\', :id", None) == ["id"]
    assert sql_binds(r"SELECT 'it\'s :a', :id", OriginSettings("db", "mysql://")) == ["id"]
    assert sql_binds("SELECT [a :b], :id", OriginSettings("db", "sqlite:///shop.db")) == ["id"]
    postgres = OriginSettings("db", "postgresql+psycopg://")
    assert sql_binds("SELECT /* /* :a */ :b */ $a$ $A$ :c $a$, x IN :KEYS", postgres) == ["KEYS"]


_WORDS = st.sampled_from(
    ["1h", "a:b", "/{id}", "int", "id", "c", "kept", "redis://h", "SELECT :id", "*", "["]
)
_NAMES = st.sampled_from(sorted({*table.KEEP.settings, *table.HTTP.settings, *table.TLS.settings, "id", "c"}))
_JUNK = st.recursive(
    _WORDS | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_NAMES, inner, max_size=2),
    max_leaves=3,
)
_SLOTS = [
    (part, name)
    for part, record in enumerate([table.SCHEDULE, table.REDIS, table.ORIGIN, table.CACHE, table.EVENT])
    for name in record.settings
]


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(_JUNK)
def test_any_value_in_any_setting_gives_a_schedule_or_a_schedule_error(value):
    for part, name in _SLOTS:
        redis, origin = {"sentinels": ["a"], "master": "m"}, {"url": "http://127.0.0.1"}
        cache, event = (
            {"origin": "o", "key": {"id": "int"}, "http": "/{id}", "ttl": 9},
            {"warm": {"c": "kept"}},
        )
        top = {"redis": redis, "origins": {"o": origin}, "caches": {"c": cache}, "events": {"e": event}}
        [top, redis, origin, cache, event][part][name] = value
        with contextlib.suppress(ScheduleError):
            schedule = build_schedule(top)
            assert None not in [
                *schedule.origins.values(),
                *schedule.caches.values(),
                *schedule.events.values(),
            ]
