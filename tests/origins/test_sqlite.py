import sqlite3
from contextlib import closing
from uuid import UUID

import pytest

from warmer.config.settings import KeySet
from warmer.errors import ABSENT, WarmerError
from warmer.origins import Blame, blame


def test_a_missing_file_is_an_error_and_is_not_created(sqlite, tmp_path):
    with pytest.raises(WarmerError, match=r"typo\.db does not exist"):
        sqlite.cache(url=f"sqlite:///{tmp_path}/typo.db").load(1)
    assert not (tmp_path / "typo.db").exists()


def test_a_replaced_file_is_read_afresh(sqlite, tmp_path):
    things = sqlite.cache("SELECT v FROM t", {}, url=f"sqlite:///{tmp_path}/live.db")
    for version in (1, 2):
        with closing(sqlite3.connect(tmp_path / "next.db")) as connection:
            connection.execute(f"CREATE TABLE t AS SELECT {version} AS v")
        (tmp_path / "next.db").replace(tmp_path / "live.db")
        assert things.load(()) == [{"v": version}]


@pytest.mark.parametrize(
    "noon",
    [
        "2027-11-11 12:00:00",
        "2027-11-11 12:00",
        "2027-11-11 12:00:00.000000",
        "2027-11-11T12:00:00Z",
        "2027-11-11T20:00:00+08:00",
    ],
)
def test_as_of_compares_as_an_instant_with_any_iso_text(sqlite, noon):
    sqlite.run("CREATE TABLE prices (price integer, valid_from datetime, valid_to text)")
    sqlite.run("INSERT INTO prices VALUES (10, '2027-01-01', ?), (5, ?, 'infinity')", (noon, noon))
    things = sqlite.cache("SELECT price FROM prices WHERE valid_from <= :as_of AND :as_of < valid_to", {})
    at = 1_825_934_400.0
    prices = [things.load((), as_of=at + offset)[0]["price"] for offset in (-0.001, 0, 0.001)]
    assert prices == [10, 5, 5]


@pytest.mark.parametrize(
    "condition", ["since <= :as_of", ":as_of < coalesce(p.until, 1e10)", ":as_of BETWEEN since AND until"]
)
def test_as_of_beside_epoch_seconds_is_refused_with_a_remedy_that_works(sqlite, condition):
    sqlite.run("CREATE TABLE prices AS SELECT 5 AS price, 1825934399 AS since, 1825934401 AS until")
    query = f"SELECT price FROM items, prices p WHERE id = 1 AND {condition}"
    things = sqlite.cache(query, {})
    for attempt in things.check, lambda: things.load(()), lambda: things.keys(KeySet(sql=query)):
        with pytest.raises(WarmerError, match=r"numbers in prices\..*unixepoch\(:as_of\)"):
            attempt()
    assert sqlite.cache(query.replace(":as_of", "unixepoch(:as_of)"), {}).load(()) == [{"price": 5}]


def test_as_of_works_in_date_functions_and_key_sets(sqlite):
    things = sqlite.cache(key={"day": "date"})
    assert [str(day) for day in things.keys(KeySet(sql="SELECT date(:as_of, '+1 day')"))] == ["2027-11-12"]


def test_a_batch_finds_uuids_stored_without_dashes(sqlite):
    one = UUID(int=2**127)
    sqlite.run("UPDATE items SET name = ? WHERE id = 1", (one.hex,))
    things = sqlite.cache("SELECT id, name FROM items WHERE name IN :keys", {"name": "uuid"})
    assert things.load(one)[0]["id"] == 1


@pytest.mark.parametrize("keys", [("Pen", "zip", "ink"), ("Pen", "zip", "ink", "pen")])
def test_a_case_insensitive_column_makes_no_false_absence(sqlite, keys):
    things = sqlite.cache("SELECT name FROM items WHERE name COLLATE NOCASE IN :keys", {"name": "str"})
    rows = {"pen": {"name": "pen"}, "ink": {"name": "ink"}, "zip": ABSENT}
    assert things.load(*keys) == [rows[key.lower()] for key in keys]


def test_a_composite_batch_uses_the_index(sqlite):
    sqlite.run("CREATE INDEX by_place ON items (shelf, name)")
    query = "EXPLAIN QUERY PLAN SELECT id FROM items WHERE (shelf, name) IN :keys"
    database = (things := sqlite.cache()).origins.database(things.cache.origin)
    plan = sqlite.run(*database.render(query, {"keys": [(7, "pen"), (8, "cap")]})).fetchall()
    assert plan[0][3].startswith("SEARCH items USING COVERING INDEX by_place")


def test_a_locked_file_times_out(sqlite):
    sqlite.run("BEGIN EXCLUSIVE")
    with pytest.raises(TimeoutError):
        sqlite.cache("SELECT * FROM items WHERE id = :id", timeout=0.1).load(1)


def test_one_corrupt_row_is_no_outage(sqlite):
    with pytest.raises(WarmerError, match="malformed JSON") as caught:
        sqlite.cache("SELECT id, json(name) FROM items WHERE id IN :keys").load(1)
    assert blame(caught.value) is Blame.KEY
