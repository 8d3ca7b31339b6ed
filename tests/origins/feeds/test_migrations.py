"""Installing and removing, and what migrations do to a feed, on both databases."""

import pytest

from tests.origins.feeds.rig import NEEDS, need
from warmer.errors import WarmerError

REBUILD = (
    "CREATE TABLE next (id integer PRIMARY KEY, name text, price integer, shelf integer, views integer)",
    "INSERT INTO next SELECT * FROM items",
    "DROP TABLE items",
    "ALTER TABLE next RENAME TO items",
)


def test_before_an_install_every_table_has_a_fault_and_joining_says_what_to_do(shop):
    needs = shop.named({"items": need("id"), "absent": need()})
    faults = shop.feed().faults(needs)
    assert faults.keys() == needs.keys() and all("warmer follow install" in each for each in faults.values())
    with pytest.raises(WarmerError, match="warmer follow install"):
        shop.feed().join("one", [], needs)


@pytest.mark.parametrize(
    ("table", "wanted", "words"),
    [("zzz", need(), "does not exist"), ("items", need("colour"), "colour"), ("seen", need(), "not a table")],
)
def test_an_install_that_cannot_be_whole_changes_nothing(shop, table, wanted, words):
    shop.run("CREATE VIEW seen AS SELECT 1", "CREATE TABLE first (id integer)")
    feed, needs = shop.feed(), shop.named({"first": need("id"), table: wanted})
    with pytest.raises(WarmerError, match=words):
        feed.install(needs)
    assert "change table is missing" in feed.faults(needs)[shop.prefix + "first"]
    feed.install({})
    assert words in feed.faults(needs)[shop.prefix + table]


def test_an_install_adds_to_the_last_and_does_not_disturb_its_followers(shop, follower):
    wider = {"items": need("name", "views")}
    assert "do not cover the column 'name'" in shop.feed().faults(shop.named(wider))[shop.prefix + "items"]
    shop.run("DELETE FROM items WHERE id = 3")
    follower.install()
    newer = shop.follow(wider, "two", ["item"])
    assert newer.drain().changes == [(shop.prefix + "items", None, None)]
    shop.run("UPDATE items SET views = 1 WHERE id = 1", "UPDATE items SET price = 0 WHERE id = 2")
    assert (follower.drain().ids, set(newer.drain().values("name"))) == ({2, 3}, {"pen"})
    assert not follower.fault() and not newer.fault()


def test_removing_leaves_nothing_and_installing_again_is_one_gap(shop):
    catalogue = "SELECT name FROM sqlite_master"
    if shop.prefix:
        catalogue = "SELECT relname FROM pg_class UNION SELECT tgname FROM pg_trigger "
        catalogue += "UNION SELECT proname FROM pg_proc"
    before = set(shop.run(catalogue))
    follower = shop.follow(NEEDS)
    for _ in range(2):
        shop.feed().remove()
    shop.run("DELETE FROM items")
    with pytest.raises(WarmerError, match="change table is missing"):
        follower.poll()
    assert set(shop.run(catalogue)) == before
    assert shop.prefix or list(shop.path.parent.iterdir()) == [shop.path]
    shop.feed().install(follower.needs)
    assert follower.drain().gap.table is None and not follower.drain()


def test_a_rebuilt_table_is_a_gap_and_a_fault_until_the_next_install_which_is_a_gap_too(shop, follower):
    shop.run(*REBUILD)
    assert follower.drain().gap == (f"the triggers of {shop.prefix}items are missing", shop.prefix + "items")
    assert "warmer follow install" in follower.fault() and not follower.drain()
    follower.install()
    assert follower.drain().gap.table == shop.prefix + "items" and not follower.fault()
    shop.run("DELETE FROM items WHERE id = 1")
    assert follower.drain().ids == {1}


def test_a_rebuild_while_nobody_follows_is_a_gap_for_the_next_process(shop, follower):
    shop.run(*REBUILD)
    assert shop.follow(NEEDS).drain().gap.table == shop.prefix + "items"


def test_a_table_that_takes_a_renamed_ones_name_is_followed_apart_from_it(shop, follower):
    shop.run("ALTER TABLE items RENAME TO old_items", "CREATE TABLE items AS SELECT * FROM old_items")
    follower.install()
    assert follower.drain().gap
    old = shop.follow({"old_items": need("id")}, "two", install=False)
    shop.run("DELETE FROM items WHERE id = 1", "DELETE FROM old_items WHERE id = 2")
    assert (follower.drain().ids, old.drain().ids) == ({1}, {2}) and not old.fault("old_items")


@pytest.mark.parametrize("reinstalled", [False, True])
def test_renamed_columns_are_followed_under_their_new_names(shop, follower, reinstalled):
    shop.run("UPDATE items SET price = 9 WHERE id = 1")
    shop.run("ALTER TABLE items RENAME shelf TO rack", "ALTER TABLE items RENAME price TO cost")
    assert "'price', 'shelf'" in follower.drain().gap.reason
    renamed = shop.follow({"items": need("id rack", "cost")}, install=reinstalled)
    assert not renamed.fault() and renamed.drain().gap
    shop.run("UPDATE items SET views = 1", "UPDATE items SET cost = 0 WHERE id = 3")
    news = renamed.drain()
    assert (news.values("id", "rack"), news.changes[0].columns) == ({(3, 8): 2}, {"cost"})


def test_upkeep_and_unrelated_migrations_are_no_news(shop, follower):
    for statement in (
        "CREATE TABLE other (id integer)",
        "CREATE INDEX by_shelf ON items (shelf)",
        "ALTER TABLE items ADD colour text",
        "ALTER TABLE items DROP views",
        "VACUUM FULL items" if shop.prefix else "VACUUM",
        "VACUUM",
        "ANALYZE",
    ):
        shop.run(statement)
        assert not follower.drain(), statement


def test_an_emptied_change_table_is_a_gap(shop, follower):
    shop.run("DELETE FROM items WHERE id = 1")
    shop.run("TRUNCATE warmer_feed.changes" if shop.prefix else "DELETE FROM warmer_changes")
    assert "change table" in follower.drain().gap.reason
    shop.run("DELETE FROM items WHERE id = 2")
    assert follower.drain().ids == {2}


def test_the_schema_version_changes_with_the_schema_and_not_with_rows(shop):
    feed = shop.feed()
    statements = ["CREATE VIEW v AS SELECT id FROM items", "ALTER TABLE items RENAME name TO title"]
    if shop.prefix:
        statements += [
            "CREATE OR REPLACE VIEW v AS SELECT id FROM items WHERE price > 0",
            "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'",
            "CREATE OR REPLACE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 2'",
            "CREATE POLICY p ON items USING (true)",
            "ALTER TABLE items ENABLE ROW LEVEL SECURITY",
        ]
    for statement in [*statements, "DROP VIEW v"]:
        before = feed.schema_version()
        shop.run("TRUNCATE items" if shop.prefix else "DELETE FROM items")
        shop.run("CREATE TEMP TABLE scratch (n integer)")
        assert feed.schema_version() == before
        shop.run("DROP TABLE scratch", statement)
        assert feed.schema_version() != before, statement
