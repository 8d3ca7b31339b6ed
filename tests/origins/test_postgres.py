import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from tests.support.process import free_port
from tests.support.proxy import Proxy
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
