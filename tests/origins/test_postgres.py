import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from tests.support.process import free_port
from tests.support.proxy import Proxy
from warmer.codec import make_codec
from warmer.config.settings import KeySet
from warmer.errors import ABSENT, WarmerError
from warmer.origins import Blame, blame

ONE = "SELECT id FROM items WHERE id IN :keys"


def sessions(postgres, column="state"):
    query = f"SELECT {column} FROM pg_stat_activity WHERE application_name = %s"
    return [row[0] for row in postgres.run(query, [postgres.application])]


def test_casts_and_postgres_quoting_work(postgres):
    query = r"SELECT :id::text AS a, $q$:b'$q$ AS b, E'\':c' AS c /* /* :d */ :e */, (ARRAY[1,2])[1:1] AS d"
    assert postgres.cache(query).load(5) == [{"a": "5", "b": ":b'", "c": "':c", "d": [1]}]
    assert postgres.cache("SELECT id FROM items WHERE id = ANY(:keys::int[])").load(1) == [{"id": 1}]


def test_addresses_become_text_and_other_types_stay(postgres):
    query = "SELECT '127.0.0.1'::inet AS a, ARRAY['10.0.0.0/8'::cidr] AS b, 'x'::bytea AS c, 1.10 AS d"
    expected = {"a": "127.0.0.1", "b": ["10.0.0.0/8"], "c": b"x", "d": Decimal("1.10")}
    assert postgres.cache(query, {}).load(()) == [expected]


def test_ranges_become_text(postgres):
    query = """SELECT int4range(1, 5) AS a, ARRAY[daterange('2027-01-01', NULL)] AS b, 'empty'::numrange AS c,
        int8multirange(int8range(1, 2), int8range(5, 6)) AS d"""
    expected = {"a": "[1,5)", "b": ["[2027-01-01,)"], "c": "empty", "d": "{[1,2),[5,6)}"}
    assert postgres.cache(query, {}).load(()) == [expected]


def test_infinity_is_the_last_time_that_python_has_and_can_be_stored(postgres):
    query = """SELECT 'infinity'::date AS a, ARRAY['-infinity'::timestamp, '2027-01-01'] AS b,
        'infinity'::timestamptz AS c, '-infinity'::timestamptz AS d"""
    expected = {"a": date.max, "b": [datetime.min, datetime(2027, 1, 1)]}
    expected |= {"c": datetime.max.replace(tzinfo=UTC), "d": datetime.min.replace(tzinfo=UTC)}
    assert postgres.cache(query, {}).load(()) == [expected]
    codec = make_codec(None, None)
    assert codec.decode(codec.encode(expected)) == expected


@pytest.mark.parametrize(
    "condition",
    [
        "name LIKE CONCAT('%', :q, '%')",
        "(:q IS NULL OR name = :q)",
        "'%s' <> :q AND format('%s', :q) = name AND concat_ws('', :q, :q) = name || name",
        "json_build_object('q', :q) ->> 'q' = name",
    ],
)
def test_text_is_text_where_the_query_implies_no_type(postgres, condition):
    things = postgres.cache(f"SELECT id FROM items WHERE {condition}", {"q": "str"})
    things.check()
    assert [things.load("pen"), things.load("ink"), things.load("o'x")] == [
        [{"id": 1}],
        [{"id": 2}],
        [ABSENT],
    ]
    assert sessions(postgres) == ["idle"]


def test_text_still_takes_the_type_of_its_column_beside_such_a_place(postgres):
    things = postgres.cache("SELECT name FROM items WHERE :q IS NULL OR id = :q", {"q": "str"})
    assert things.load("2") == [{"name": "ink"}]


def test_an_integer_key_counts_as_the_same_written_number_does(postgres):
    query = "SELECT :n * :n AS a, date '2027-01-01' + :n AS b"
    assert postgres.cache(query, {"n": "int"}).load(700) == [{"a": 490_000, "b": date(2028, 12, 1)}]
    assert postgres.cache("SELECT :n + 1 AS a", {"n": "int"}).load(2**40) == [{"a": 2**40 + 1}]


@pytest.mark.parametrize("condition", ["code IN :keys", "code = :code"])
def test_a_key_finds_its_padded_row(postgres, condition):
    postgres.run("CREATE TABLE codes (code char(6)); INSERT INTO codes VALUES ('ab'), ('abcdef')")
    things = postgres.cache(f"SELECT code FROM codes WHERE {condition}", {"code": "str"})
    assert things.load("ab", "abcdef", "x") == [{"code": "ab    "}, {"code": "abcdef"}, ABSENT]


@pytest.mark.parametrize("options", ["ssl=disable", "ssl=False&prepared_statement_cache_size=0&timeout=2.5"])
def test_an_apps_asyncpg_url_works(postgres, options):
    url = f"{postgres.url}&{options}".replace("postgresql", "postgresql+asyncpg", 1)
    assert postgres.cache(ONE, url=url).load(1) == [{"id": 1}]


@pytest.mark.parametrize("mode", ["require", "true"])
def test_an_asyncpg_url_that_asks_for_tls_gets_no_less(postgres, mode):
    with pytest.raises(WarmerError, match="SSL was required"):
        postgres.cache(ONE, url=f"{postgres.url}&ssl={mode}").load(1)


def test_the_first_call_times_out_behind_a_pooler_that_lets_it_in_and_has_no_server(postgres):
    port = urlsplit(postgres.url).port
    with Proxy(port) as proxy:
        things = postgres.cache(ONE, url=postgres.url.replace(f":{port}/", f":{proxy.port}/"), timeout=0.5)
        with proxy.hold_replies(b"version()"), pytest.raises(TimeoutError):
            things.load(1)
        assert things.load(1) == [{"id": 1}]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Shanghai"])
def test_the_session_zone_does_not_move_as_of(postgres, zone):
    query = "SELECT :as_of = '2027-11-11 12:00Z'::timestamptz AS same, current_setting('timezone') AS zone"
    things = postgres.cache(query, {}, url=f"{postgres.url}%20-ctimezone%3D{zone}")
    assert things.load(()) == [{"same": True, "zone": zone}]


def test_a_key_that_the_column_cannot_hold_is_blamed(postgres):
    things = postgres.cache(ONE, {"id": "str"})
    with pytest.raises(WarmerError, match="out of range") as caught:
        things.load("1", "99999999999")
    assert blame(caught.value) is Blame.KEY
    assert things.load("1") == [{"id": 1}]
    assert sessions(postgres) == ["idle"]


def test_loads_survive_the_loss_of_every_pooled_connection(postgres):
    things = postgres.cache("SELECT id FROM items, pg_sleep(0.05) WHERE id IN :keys")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(things.load, range(4)))
    assert all(sessions(postgres, "pg_terminate_backend(pid, 5000)"))
    assert things.load(1) == [{"id": 1}]


@pytest.mark.parametrize("stage", [None, b"FROM items"])
def test_a_frozen_server_times_out_and_is_used_again_when_it_thaws(postgres, stage):
    port = urlsplit(postgres.url).port
    with Proxy(port) as proxy:
        things = postgres.cache(ONE, url=postgres.url.replace(f":{port}/", f":{proxy.port}/"), timeout=0.5)
        things.keys(KeySet(sql="SELECT 1"))
        with proxy.hold_replies(stage), pytest.raises(TimeoutError):
            things.load(1)
        assert things.load(1) == [{"id": 1}]


@pytest.mark.parametrize("stage", [None, b"BEGIN"], ids=["connecting", "opening"])
def test_a_key_set_times_out_if_the_server_freezes_before_its_query(postgres, stage):
    port = urlsplit(postgres.url).port
    with Proxy(port) as proxy:
        things = postgres.cache(ONE, url=postgres.url.replace(f":{port}/", f":{proxy.port}/"), timeout=0.5)
        with proxy.hold_replies(stage), pytest.raises(TimeoutError):
            things.keys(KeySet(sql="SELECT 1"))


def test_a_refused_connection_is_an_outage_that_names_no_password(postgres):
    things = postgres.cache(ONE, url=f"postgresql+asyncpg://me:hunter22@127.0.0.1:{free_port()}/shop")
    things.origins.prepare(things.cache)
    with pytest.raises(WarmerError, match="refused") as caught:
        things.load(1)
    assert blame(caught.value) is Blame.UNREACHABLE
    assert "hunter22" not in str(caught.value)


def test_a_slow_consumer_of_a_key_set_meets_no_timeout_and_holds_no_transaction(postgres):
    pages = postgres.cache(timeout=0.5).pages(KeySet(sql="SELECT generate_series(1, 20000)"))
    next(pages)
    assert sessions(postgres) == ["idle"]
    time.sleep(0.8)  # the consumer outlasts the timeout
    assert "1001" in next(pages)
    assert sum(map(len, pages)) == 18000
    assert sessions(postgres) == ["idle"]


@pytest.mark.parametrize(
    ("column", "condition", "found"),
    [
        ("char(6)", "IN :keys", ["café", "café "]),
        ("citext", "IN :keys", ["café", "Café"]),
        ("citext", "= ANY(:keys::text[])", ["café"]),
        ("text COLLATE lax", "IN :keys", ["café", "Café", "cafe"]),
        ("short", "IN :keys", ["café"]),
    ],
)
def test_one_call_matches_text_as_the_column_does(postgres, column, condition, found):
    postgres.run("CREATE COLLATION lax (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    postgres.run("CREATE DOMAIN short AS text CHECK (length(VALUE) < 5)")
    postgres.run(f"CREATE TABLE words (word {column}); INSERT INTO words VALUES ('café')")
    keys = ["café", "café ", "Café", "cafe", "tea"]
    things = postgres.cache(f"SELECT word, 1 AS n FROM words WHERE word {condition}", {"word": "str"})
    values = things.load(*keys, may_defer=True)
    assert [
        key for key, value in zip(keys, values, strict=True) if value is not ABSENT and value["n"]
    ] == found
