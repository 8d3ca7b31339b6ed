import dataclasses
from datetime import datetime
from urllib.parse import urlsplit
from uuid import UUID

import pytest

from tests.origins.conftest import NOON
from tests.support import Proxy, free_port, wait_until
from warmer.config.settings import KeySet
from warmer.errors import ABSENT, WarmerError
from warmer.keys import KeySchema
from warmer.origins import Blame, blame

ONE = "SELECT id FROM items WHERE id IN :keys"


def sessions(mysql, column="id"):
    query = "FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"
    return [row[0] for row in mysql.run(f"SELECT {column} {query}")]


def on_port(url, port):
    return url.replace(f":{urlsplit(url).port}/", f":{port}/")


@pytest.mark.parametrize("scheme", ["mysql", "mariadb", "mysql+aiomysql", "mariadb+mysqlconnector"])
def test_any_scheme_that_an_app_may_have_works(mariadb, scheme):
    assert mariadb.cache(ONE, url=mariadb.url.replace("mysql+pymysql", scheme)).load(1) == [{"id": 1}]


@pytest.mark.parametrize("condition", ["id = :id", "id IN :keys", "id = 1"])
@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("DATE_FORMAT('2027-11-11', '%Y-%m')", "2027-11"),
        ("DATE_FORMAT('2027-11-11 01:02:03', '%H:%i:%s %%')", "01:02:03 %"),
        ("'%(new)% %(0)d'", "%(new)% %(0)d"),
    ],
)
def test_percent_signs_reach_the_server_as_written(mysql, expression, value, condition):
    things = mysql.cache(f"SELECT id, {expression} AS v FROM items WHERE {condition}")
    things.check()
    assert things.load(1) == [{"id": 1, "v": value}]


def test_text_that_mysqlconnector_would_alter_is_refused_with_the_remedy(mysqlconnector):
    with pytest.raises(WarmerError, match=r"warmer\[mysql\]"):
        mysqlconnector.cache("SELECT '%s %(a)s' AS v, :id").check()


def test_its_own_comments_and_quoting_hide_colons(mysql):
    query = """SELECT 5--:id AS a, "\\":b" AS b # it's :c\n, :id AS c -- :d"""
    assert mysql.cache(query).load(1) == [{"a": 6, "b": '":b', "c": 1}]


@pytest.mark.parametrize(("column", "noon"), [("timestamp", "14:00"), ("datetime", "12:00")])
def test_as_of_is_an_instant_beside_a_timestamp_and_utc_beside_a_datetime(mysql, column, noon):
    mysql.run(f"CREATE TABLE prices (price integer, since {column} NULL, until {column} NULL)")
    change = f"'2027-11-11 {noon}'"
    mysql.run(f"INSERT INTO prices VALUES (10, '2027-01-01', {change}), (5, {change}, '2028-01-01')")
    query = "SELECT price FROM prices WHERE since <= :as_of AND :as_of < until"
    things = mysql.cache(query, {})
    assert [things.load((), as_of=NOON + late)[0]["price"] for late in (-0.001, 0, 0.001)] == [10, 5, 5]
    assert mysql.cache().keys(KeySet(sql=query)) == [5]


def test_a_query_without_as_of_keeps_the_servers_zone_on_a_connection_that_has_had_one(mysql):
    things = mysql.cache(f"SELECT FROM_UNIXTIME({int(NOON)}) AS noon, connection_id() AS id", {})
    numbers = dataclasses.replace(things.cache, key=KeySchema({"id": "int"}))
    (page,) = things.origins.keys(numbers, KeySet(sql="SELECT connection_id() AS id, :as_of"), NOON)
    assert things.load(()) == [{"noon": datetime(2027, 11, 11, 14), "id": page.popitem()[1]}]


def test_accents_case_and_trailing_spaces_match_as_the_column_says_in_one_call(mysql):
    mysql.run("INSERT INTO items VALUES (5, 'café', 1)")
    things = mysql.cache("SELECT id, name FROM items WHERE name IN :keys", {"name": "str"})
    found = things.load("café", "cafe", "CAFE ", "caff", may_defer=True)
    assert found == [{"id": 5, "name": "café"}] * 3 + [ABSENT]


@pytest.mark.parametrize("column", ["char(36) CHARSET ascii", "char(36) CHARSET utf8mb3", "uuid"])
def test_uuids_are_found_in_any_character_set(mysql, column):
    one, other = (UUID(f"abcdef00-0000-4000-8000-0000000000f{n}") for n in "01")
    mysql.run(f"CREATE TABLE owned (u {column} PRIMARY KEY, b binary(16))")
    mysql.run(f"INSERT INTO owned VALUES ('{one}', X'{other.hex}')")
    row = {"u": str(one), "b": other.bytes}
    things = mysql.cache("SELECT * FROM owned WHERE u IN :keys", {"u": "uuid"})
    assert things.load(one, other, may_defer=True) == [row, ABSENT]
    things = mysql.cache("SELECT * FROM owned WHERE (u, b) IN :keys", {"u": "uuid", "b": "uuid"})
    assert things.load((one, other), (other, one), may_defer=True) == [row, ABSENT]


@pytest.mark.parametrize("keys", [("😀",), ("pen", "😀"), ("pen", "ink", "😀", "😁")])
def test_text_that_the_column_cannot_hold_is_blamed_on_the_key(mysql, keys):
    mysql.run("ALTER TABLE items MODIFY name varchar(9) CHARSET utf8mb3")
    with pytest.raises(WarmerError, match="collations") as caught:
        mysql.cache("SELECT name FROM items WHERE name IN :keys", {"name": "str"}).load(*keys)
    assert blame(caught.value) is Blame.KEY


def test_two_columns_that_cannot_be_compared_are_blamed_on_the_query(mysql):
    mysql.run("CREATE TABLE other (name text COLLATE utf8mb4_unicode_ci)")
    with pytest.raises(WarmerError, match="collations") as caught:
        mysql.cache("SELECT id FROM items JOIN other USING (name) WHERE id IN :keys").load(1)
    assert blame(caught.value) is Blame.BROKEN


def test_a_stored_aggregate_does_not_add_up_a_batch(mysql):
    mysql.run(
        "CREATE AGGREGATE FUNCTION tally(x int) RETURNS int BEGIN DECLARE n int DEFAULT 0; "
        "DECLARE CONTINUE HANDLER FOR NOT FOUND RETURN n; LOOP FETCH GROUP NEXT ROW; SET n = n + 1; "
        "END LOOP; END"
    )
    things = mysql.cache("SELECT shelf, tally(id) AS n FROM items WHERE shelf IN :keys", {"shelf": "int"})
    assert things.load(7, 8) == [{"shelf": 7, "n": 2}, {"shelf": 8, "n": 1}]


@pytest.mark.parametrize("slow", ["SLEEP(60)", "BENCHMARK(1e11, md5(1))"])
def test_the_server_ends_a_slow_query_and_its_result_is_no_value(mysql, slow):
    with pytest.raises(TimeoutError):
        mysql.cache(f"SELECT {slow} AS n", {}, timeout=0.2).load(())
    wait_until(lambda: "Query" not in sessions(mysql, "command"), timeout=5)


def test_each_load_sees_the_latest_commit_and_holds_no_lock_afterwards(mysql):
    things = mysql.cache("SELECT id, name FROM items WHERE id IN :keys")
    things.load(1)
    mysql.run("UPDATE items SET name = 'quill'")
    assert things.load(1) == [{"id": 1, "name": "quill"}]
    mysql.run("LOCK TABLES items WRITE NOWAIT")


def test_a_load_survives_the_loss_of_its_pooled_connection(mysql):
    things = mysql.cache(ONE)
    things.load(1)
    (session,) = sessions(mysql)
    mysql.run(f"KILL {session}")
    wait_until(lambda: not sessions(mysql))
    assert things.load(1) == [{"id": 1}]


@pytest.mark.timeout(20)
@pytest.mark.parametrize("driver", ["pymysql", "mysqlconnector", "mysqlconnector?use_pure=true"])
@pytest.mark.parametrize(("pooled", "stage"), [(False, None), (True, None), (True, b"FROM items")])
def test_a_frozen_server_times_out_and_is_used_again_when_it_thaws(mariadb, pooled, stage, driver):
    name, _, options = driver.partition("?")
    with Proxy(urlsplit(mariadb.url).port) as proxy:
        url = on_port(mariadb.url, proxy.port).replace("pymysql", name)
        things = mariadb.cache(ONE, url=f"{url}?{options}", timeout=0.7)
        if pooled:
            things.keys(KeySet(sql="SELECT 1"))
        with proxy.hold_replies(stage), pytest.raises(TimeoutError):
            things.load(1)
        assert things.load(1) == [{"id": 1}]


@pytest.mark.parametrize("stage", [None, b"SET time_zone"], ids=["connecting", "opening"])
def test_a_key_set_times_out_if_the_server_freezes_before_its_query(mariadb, stage):
    with Proxy(urlsplit(mariadb.url).port) as proxy:
        things = mariadb.cache(ONE, url=on_port(mariadb.url, proxy.port), timeout=0.7)
        with proxy.hold_replies(stage), pytest.raises(TimeoutError):
            things.keys(KeySet(sql="SELECT 1"))


def test_a_refused_connection_or_password_is_an_outage_that_names_no_password(mysql):
    url = mysql.url.replace("root@", "root:hunter22@")
    nowhere = on_port(url, free_port())
    for each, expected in (url, Blame.OUTAGE), (nowhere, Blame.UNREACHABLE):
        with pytest.raises(WarmerError) as caught:
            mysql.cache(ONE, url=each).load(1)
        assert blame(caught.value) is expected and "hunter22" not in str(caught.value)
