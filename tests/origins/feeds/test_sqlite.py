"""What is particular to SQLite: REPLACE, untyped values, one writer, and a database that is a file."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.origins.feeds.rig import NEEDS, need


@pytest.fixture
def shop(lite):
    return lite


@pytest.mark.parametrize(
    "index",
    [
        "(name COLLATE NOCASE)",
        "(lower([name]) DESC, -- a comment, with (\n views)",
        "(shelf) WHERE items.price = 5",
        "(folded)",
    ],
)
@pytest.mark.parametrize(
    "statement",
    [
        "REPLACE INTO items VALUES (2, 'PEN', 5, 7, 0)",
        "UPDATE OR REPLACE items SET name = 'PEN', price = 5 WHERE id = 2",
    ],
)
def test_a_row_that_replace_displaces_through_any_unique_index_is_seen(lite, index, statement):
    lite.run("ALTER TABLE items ADD folded AS (upper(name))", f"CREATE UNIQUE INDEX u ON items {index}")
    follower = lite.follow(NEEDS)
    lite.run("UPDATE items SET name = name, id = id, views = views WHERE id = 1")
    assert not follower.drain() and not follower.fault()
    lite.run(statement)
    assert lite.run("SELECT id FROM items ORDER BY 1") == [(2,), (3,)]
    assert follower.drain().ids == {1, 2}


@pytest.mark.parametrize(("rowid", "key"), [("", "id"), ("", "rowid"), ("WITHOUT ROWID", "id")])
def test_a_row_that_replace_displaces_through_its_primary_key_is_seen(lite, rowid, key):
    lite.run(f"CREATE TABLE t (id integer PRIMARY KEY, v) {rowid}", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    follower = lite.follow({"t": need("v")})
    lite.run("REPLACE INTO t VALUES (1, 'c')")
    assert set(follower.drain().values("v")) == {"a", "c"}
    lite.run(f"UPDATE OR REPLACE t SET {key} = 2 WHERE id = 1")
    assert set(follower.drain().values("v")) == {"b"}


def test_a_new_unique_index_is_a_fault_until_the_next_install(lite, follower):
    lite.run("CREATE UNIQUE INDEX u ON items (name)")
    assert "REPLACE" in follower.fault()
    follower.install()
    lite.run("ALTER TABLE items RENAME name TO title", "ALTER TABLE items RENAME TO things")
    assert not follower.feed.faults({"things": need("id", "title")})


def test_an_index_on_an_expression_fails_no_write_and_no_renaming(lite):
    lite.run("CREATE UNIQUE INDEX u ON items (json_extract(name, '$.a')) WHERE json_valid(name)")
    follower = lite.follow(NEEDS)
    lite.run("""UPDATE items SET name = '{"a": 1}' WHERE id = 1""")
    lite.run("INSERT INTO items (id, name) VALUES (4, 'no JSON')")
    lite.run("ALTER TABLE items RENAME views TO hits", "ALTER TABLE items RENAME name TO title")
    lite.run("""REPLACE INTO items (id, title) VALUES (5, '{"a": 1}')""", "UPDATE items SET title = 'no'")
    assert "install" in follower.feed.faults({"items": need("id")})["items"]


def test_values_keep_their_types_and_any_difference_is_a_change(lite):
    lite.run("CREATE TABLE t (v COLLATE NOCASE)", "INSERT INTO t VALUES (0)")
    follower = lite.follow({"t": need("v")})
    for value in 1, 1.0, 0.1 + 0.2, float("-inf"), -(2**63), "a,'b'", "A,'B'", "", "NULL", None, b"\0,", b"":
        lite.connection.execute("UPDATE t SET v = ?", [value])
        assert repr(follower.drain().changes[0].rows[1]["v"]) == repr(value)


@pytest.mark.parametrize("value", ["CAST(x'ff' AS text)", "'a' || char(0) || 'b'"])
def test_text_that_cannot_be_carried_marks_the_whole_table(lite, value):
    follower = lite.follow({"items": need("name")})
    lite.run(f"UPDATE items SET name = {value}")
    assert follower.drain().whole_tables == {"items"}


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_following_does_not_fail_a_transaction_that_reads_and_then_writes(lite, journal):
    lite.run(f"PRAGMA journal_mode = {journal}")
    follower = lite.follow(NEEDS)
    lite.run("DELETE FROM items WHERE id = 1", "BEGIN", "SELECT * FROM items")
    assert follower.drain().ids == {1}
    lite.run("INSERT INTO items (id) VALUES (40)", "COMMIT")
    assert lite.run("SELECT last_insert_rowid(), changes()") == [(40, 1)]
    assert follower.drain().ids == {40}


def test_a_replaced_file_is_a_gap(lite, follower, tmp_path):
    os.replace(shutil.copy(lite.path, tmp_path / "import.db"), lite.path)
    assert "replaced" in follower.drain().gap.reason and not follower.drain()
    lite.connect().execute("DELETE FROM items WHERE id = 1")
    assert follower.drain().ids == {1}


def test_a_backup_restored_in_place_is_a_gap_although_writes_have_gone_on(lite, follower, tmp_path):
    lite.run(f"VACUUM INTO '{tmp_path}/backup.db'", "DELETE FROM items WHERE id = 1")
    follower.drain()
    with closing(sqlite3.connect(tmp_path / "backup.db")) as backup:
        backup.backup(lite.connection)
    lite.run("DELETE FROM items")
    assert "restored" in follower.drain().gap.reason


def test_a_rebuild_that_puts_the_triggers_back_is_a_gap(lite, follower):
    saved = [sql for (sql,) in lite.run("SELECT sql FROM sqlite_master WHERE tbl_name = 'items'")]
    lite.run(saved[0].replace("items", "next"), "DROP TABLE items", "ALTER TABLE next RENAME TO items")
    lite.run(*saved[1:])
    assert "rebuilt" in follower.drain().gap.reason and not follower.fault()


def test_a_trigger_that_an_install_found_missing_is_a_gap(lite, follower):
    ((name,),) = lite.run("SELECT name FROM sqlite_master WHERE name LIKE 'warmer%delete'")
    lite.run(f"DROP TRIGGER {name}", "DELETE FROM items")
    follower.install()
    assert follower.drain().gap == ("the triggers of items were missing", "items")


def test_a_virtual_table_is_a_fault(lite, follower):
    lite.run("CREATE VIRTUAL TABLE words USING fts5(body)")
    assert "not a table whose writes" in follower.feed.faults({"words": need()})["words"]


def test_the_caution_about_dropping_a_column_is_true(lite, follower):
    assert "warmer follow remove" in follower.feed.cautions(follower.needs)[0]
    with pytest.raises(sqlite3.OperationalError, match="trigger"):
        lite.run("ALTER TABLE items DROP price")
    follower.feed.remove()
    lite.run("ALTER TABLE items DROP price")
