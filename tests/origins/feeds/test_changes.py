"""What both databases report of writes."""

import pytest

from tests.origins.feeds.rig import NEEDS, need
from warmer.errors import WarmerError
from warmer.rows import Need


def test_inserts_updates_and_deletes_give_the_recorded_columns_old_and_new(shop, follower):
    shop.run("INSERT INTO items VALUES (4, 'nib', 2, NULL, 0)")
    assert follower.drain().changes == [(shop.prefix + "items", [{"id": 4, "shelf": None}], None)]
    shop.run("UPDATE items SET shelf = 9 WHERE id = 1")
    (change,) = follower.drain().changes
    assert (change.rows, change.columns) == ([{"id": 1, "shelf": 7}, {"id": 1, "shelf": 9}], {"shelf"})
    shop.run("DELETE FROM items WHERE id < 3")
    assert follower.drain().values("id", "shelf") == {(1, 9): 1, (2, 7): 1}
    assert not follower.drain()


@pytest.mark.parametrize("rows", [1, 3, 3000, 10_500])
def test_an_update_is_news_only_for_the_rows_whose_watched_columns_changed(shop, rows):
    shop.fill(4, max(rows, 4))
    follower = shop.follow(NEEDS)
    shop.run(f"UPDATE items SET views = views + 1, name = name WHERE id <= {rows}")
    assert not follower.drain()
    shop.run(f"UPDATE items SET price = CASE id WHEN 1 THEN NULL ELSE price END WHERE id <= {rows}")
    news = follower.drain()
    assert (news.values("id"), news.changes[0].columns) == ({1: 2}, {"price"})


def test_a_rollback_and_a_statement_without_rows_are_no_news(shop, follower):
    shop.run("BEGIN", "DELETE FROM items", "ROLLBACK")
    shop.run("DELETE FROM items WHERE id = 99", "UPDATE items SET price = 0 WHERE id = 99")
    assert not follower.drain()


@pytest.mark.parametrize("where", ["id = 1", "id > 0"])
def test_watching_every_column_includes_one_added_later(shop, where):
    follower = shop.follow({"items": need("id", None)})
    # SQLite's triggers name no column for this, so that any may be dropped. They cannot tell which changed.
    unnamed = {"name", "shelf", "price", "views"} if shop.url.startswith("sqlite") else set()
    shop.run("UPDATE items SET views = 0")
    assert bool(follower.drain()) == bool(unnamed)
    shop.run("ALTER TABLE items ADD colour text")
    assert "colour" in follower.drain().gap.reason
    shop.run(f"UPDATE items SET colour = 'red' WHERE {where}")
    news = follower.drain()
    assert 1 in news.ids and news.changes[0].columns == {"colour", *unnamed} and not follower.fault()


def test_a_table_with_no_needed_column_reports_rows_that_come_and_go(shop):
    follower = shop.follow({"items": need()})
    shop.run("UPDATE items SET price = 0")
    assert not follower.drain()
    shop.run("DELETE FROM items")
    (change,) = follower.drain().changes
    assert change.rows and change.columns is None


def test_a_batch_comes_again_until_it_is_acknowledged(shop, follower):
    assert follower.poll().position == follower.joined.position == 0
    shop.run("DELETE FROM items WHERE id = 1")
    first = follower.poll()
    assert first.changes == follower.poll().changes != [] and first.position == 1
    shop.run("DELETE FROM items WHERE id = 2")
    follower.feed.ack(first)
    assert follower.drain().ids == {2}
    assert follower.poll().position == shop.follow(NEEDS).joined.position == 2


def test_a_long_backlog_comes_in_bounded_batches(shop, follower):
    for first in range(4, 12_004, 2000):
        shop.fill(first, first + 1999)
    batch = follower.poll()
    assert not batch.caught_up and sum(len(change.rows) for change in batch.changes) <= 7000
    assert follower.drain().values("id") == dict.fromkeys(range(4, 12_004), 1)


def test_a_huge_value_marks_the_whole_table(shop):
    follower = shop.follow({"items": need("name")})
    shop.run(f"UPDATE items SET name = '{'x' * 3_000_000}' WHERE id = 1")
    assert follower.drain().whole_tables == {shop.prefix + "items"}


def test_generated_columns_and_cascades_are_seen(shop):
    shop.run(
        "CREATE TABLE tags (item integer REFERENCES items ON DELETE CASCADE, n integer, "
        "twice integer GENERATED ALWAYS AS (n * 2) STORED)",
        "INSERT INTO tags (item, n) VALUES (1, 1)",
    )
    follower = shop.follow({"tags": need("twice")})
    if not shop.prefix:
        shop.run("PRAGMA foreign_keys = ON")
    shop.run("UPDATE tags SET n = 2", "DELETE FROM items")
    assert follower.drain().values("twice") == {2: 1, 4: 2}


def test_names_stay_names(shop):
    table = "it's \"$warmer$ $$ %s %1$I :x {y} \\ é;--" + "z" * 20
    columns = ["a\"b'c", "%s $$ $body$ \\n", "new\nline", "w_id", "found", "count", "é" * 31]
    quoted, *names = ('"' + name.replace('"', '""') + '"' for name in (table, *columns))
    shop.run(f"CREATE TABLE {quoted} ({', '.join(f'{name} integer UNIQUE' for name in names)})")
    needs = {quoted if shop.prefix else table: Need(frozenset(columns))}
    follower = shop.follow(needs, name="o'ne \\ {x} %s")
    assert not follower.feed.faults(follower.needs)
    shop.run(f"INSERT INTO {quoted} VALUES (1, 2, 3, 4, 5, 6, 7)", f"UPDATE {quoted} SET {names[1]} = 0")
    assert follower.drain().values(*columns) == {(1, 2, 3, 4, 5, 6, 7): 2, (1, 0, 3, 4, 5, 6, 7): 1}


def test_a_table_of_many_columns_can_be_watched_whole(shop):
    shop.run(f"CREATE TABLE wide (id integer, {', '.join(f'c{n} integer' for n in range(600))})")
    follower = shop.follow({"wide": need("id", None)})
    shop.run("INSERT INTO wide (id) VALUES (1)")
    follower.drain()
    shop.run("UPDATE wide SET c599 = 1")
    news, updated = follower.drain(), range(600) if shop.url.startswith("sqlite") else [599]
    assert (news.ids, news.changes[0].columns) == ({1}, {f"c{n}" for n in updated})


def test_a_poll_needs_a_join(shop):
    with pytest.raises(WarmerError, match="must join"):
        shop.feed().poll("one")
