"""PostgreSQL's many ways to change a table."""

from contextlib import ExitStack, closing
from decimal import Decimal

import psycopg
import pytest

from tests.origins.feeds.rig import NEEDS, Shop, need
from tests.support import Postgres

PARTITIONED = (
    "CREATE TABLE sales (id integer, year integer, n integer) PARTITION BY LIST (year)",
    "CREATE TABLE sales_1 PARTITION OF sales FOR VALUES IN (1)",
    "CREATE TABLE sales_2 (n integer, year integer, id integer)",
    "ALTER TABLE sales ATTACH PARTITION sales_2 FOR VALUES IN (2)",
)


@pytest.fixture
def shop(pg):
    return pg


def test_a_transaction_that_commits_late_is_not_lost(pg, follower):
    late = pg.connect()
    late.execute("BEGIN; DELETE FROM items WHERE id = 1")
    pg.run("DELETE FROM items WHERE id = 2")
    assert follower.drain().ids == {2} and not follower.drain()
    pg.run("DELETE FROM items WHERE id = 3")
    batch = follower.poll()
    late.execute("COMMIT")
    follower.feed.ack(batch)
    assert follower.drain().ids == {1}


def test_idle_polls_write_nothing(pg, follower):
    before = pg.run("SELECT xmin::text FROM warmer_feed.consumers")
    for _ in range(3):
        assert not follower.drain()
    assert pg.run("SELECT xmin::text FROM warmer_feed.consumers") == before


def test_copy_merge_upserts_and_the_replica_role_are_seen(pg, follower):
    pg.run("SET session_replication_role = replica")
    with pg.connection.cursor().copy("COPY items (id) FROM STDIN") as copy:
        copy.write("10\n11\n")
    pg.run(
        "INSERT INTO items (id) VALUES (1), (12) ON CONFLICT (id) DO UPDATE SET price = 0",
        "MERGE INTO items USING (VALUES (2), (3), (13)) s (n) ON id = n WHEN MATCHED AND n = 2 THEN DELETE "
        "WHEN MATCHED THEN UPDATE SET price = 0 WHEN NOT MATCHED THEN INSERT (id) VALUES (n)",
    )
    assert follower.drain().ids == {1, 2, 3, 10, 11, 12, 13}


def test_truncate_and_a_very_large_statement_mark_the_whole_table(pg, follower):
    pg.fill(4, 10_003)
    assert len(follower.drain().ids) == 10_000
    pg.run("UPDATE items SET price = price + 1")
    assert follower.drain().changes == [("public.items", None, {"price"})]
    for statement in "DELETE FROM items", "TRUNCATE items":
        pg.run(statement)
        assert follower.drain().whole_tables == {"public.items"}


def test_a_column_that_a_before_trigger_sets_is_seen(pg, follower):
    pg.run(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.price := 0; RETURN NEW; END'",
        "CREATE TRIGGER t BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION f()",
        "UPDATE items SET views = 1 WHERE id = 1",
    )
    assert follower.drain().ids == {1}


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [("json", "[1]", "[2]"), ("point", "1,1", "1,2"), ("xml", "a", "b"), ("numeric", "1.0", "1.00")],
)
def test_types_without_an_exact_equality_are_compared_as_stored(pg, kind, old, new, rows):
    pg.run(f"ALTER TABLE items ADD odd {kind} DEFAULT '{old}'")
    follower = pg.follow({"items": need("id", "odd")})
    pg.run(f"UPDATE items SET odd = '{old}' WHERE id <= {rows}")
    assert not follower.drain()
    pg.run(f"UPDATE items SET odd = '{new}' WHERE id <= {rows}")
    assert len(follower.drain().ids) == rows


def test_values_come_as_json_has_them(pg):
    pg.run("CREATE TABLE odd (a numeric, b date, c boolean, d bigint)")
    follower = pg.follow({"odd": need("a b c d")})
    pg.run("INSERT INTO odd VALUES (0.10, '2027-01-02', true, 9007199254740993)")
    assert follower.drain().values(*"abcd") == {(Decimal("0.10"), "2027-01-02", True, 2**53 + 1): 1}


def test_a_partitions_writes_are_reported_under_each_needed_name(pg):
    pg.run(*PARTITIONED)
    follower = pg.follow({"sales": need("id", None), "sales_2": need("id n")})

    def tables(statement):
        pg.run(statement)
        news = follower.drain()
        assert not news.gaps
        return {change.table[7:]: change.rows and change.rows[0]["id"] for change in news.changes}

    assert tables("INSERT INTO sales_1 VALUES (1, 1, 0)") == {"sales": 1}
    assert tables("INSERT INTO sales VALUES (2, 2, 0)") == {"sales": 2, "sales_2": 2}
    assert tables("UPDATE sales SET n = 0") == {}
    assert tables("UPDATE sales SET year = 2 WHERE id = 1") == {"sales": 1, "sales_2": 1}
    pg.run("ALTER TABLE sales RENAME year TO season")
    assert follower.drain().gap.table == "public.sales"
    assert tables("UPDATE sales_2 SET n = 1 WHERE id = 2") == {"sales": 2, "sales_2": 2}
    assert tables("UPDATE sales SET n = n") == {}
    assert tables("TRUNCATE sales_2") == {"sales": None, "sales_2": None}


def test_a_later_partition_needs_no_install(pg):
    pg.run(*PARTITIONED)
    follower = pg.follow({"sales": need("id")})
    pg.run("CREATE TABLE sales_3 PARTITION OF sales FOR VALUES IN (3)")
    assert "partition" in follower.drain().gap.reason and not follower.fault("sales")
    pg.run("INSERT INTO sales_3 VALUES (1, 3, 0)")
    assert follower.drain().ids == {1}
    pg.run("TRUNCATE sales_3")
    assert follower.drain().whole_tables == {"public.sales"}
    for statement in "DROP TABLE sales_3", "ALTER TABLE sales DETACH PARTITION sales_2":
        pg.run(statement)
        assert "partition" in follower.drain().gap.reason


def test_row_triggers_stop_at_the_threshold_and_start_afresh_in_the_next_transaction(pg):
    pg.run(*PARTITIONED)
    follower = pg.follow({"sales": need("id")})
    pg.run("INSERT INTO sales SELECT i, 1, 0 FROM generate_series(1, 11000) i")
    assert pg.run("SELECT count(*) FROM warmer_feed.changes") == [(10_001,)]
    assert follower.drain().whole_tables == {"public.sales"}
    pg.run("DELETE FROM sales WHERE id = 1")
    assert follower.drain().ids == {1}


def test_a_new_child_is_a_fault_until_the_next_install(pg, follower):
    pg.run("CREATE TABLE gifts () INHERITS (items)")
    assert follower.drain().gap and "install" in follower.fault()
    follower.install()
    assert follower.drain().gap and not follower.fault()
    pg.run("INSERT INTO gifts (id) VALUES (9)", "DELETE FROM items WHERE id IN (1, 9)")
    assert follower.drain().values("id") == {1: 1, 9: 2}


@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_a_refreshed_materialized_view_is_wholly_changed(pg, how):
    pg.run("CREATE MATERIALIZED VIEW top AS SELECT id FROM items", "CREATE UNIQUE INDEX ON top (id)")
    follower = pg.follow({"top": need("id")})
    pg.run("DELETE FROM items", "VACUUM ANALYZE top")
    assert not follower.drain() and not follower.fault("top")
    pg.run(f"REFRESH MATERIALIZED VIEW {how} top")
    assert follower.drain().whole_tables == {"public.top"} and not follower.drain()


def test_triggers_that_were_disabled_between_two_looks_are_a_gap(pg, follower):
    pg.run("ALTER TABLE items DISABLE TRIGGER USER", "DELETE FROM items")
    assert "disabled" in follower.fault()
    pg.run("ALTER TABLE items ENABLE TRIGGER USER")
    assert "ENABLE ALWAYS" in follower.fault()
    follower.install()
    assert "triggers" in follower.drain().gap.reason and not follower.fault()


@pytest.mark.parametrize("change", ["TYPE text", "TYPE integer USING price * 2"])
def test_a_retyped_or_rewritten_column_is_a_gap_and_is_still_followed(pg, follower, change):
    pg.run("UPDATE items SET price = 2 WHERE id = 1", "UPDATE items SET price = 3")
    follower.drain()
    pg.run(f"ALTER TABLE items ALTER price {change}")
    assert "'price'" in follower.drain().gap.reason
    pg.run("UPDATE items SET price = '0' WHERE id = 1", "UPDATE items SET price = '0' WHERE id < 3")
    assert follower.drain().values("id") == {1: 2, 2: 2}


def test_a_renamed_column_with_the_name_of_an_aggregate_is_still_compared(pg):
    pg.run("ALTER TABLE items RENAME price TO count")
    pg.feed().install(pg.named({"items": need("", "count")}))
    pg.run("ALTER TABLE items RENAME count TO n")
    follower = pg.follow({"items": need("", "n")}, install=False)
    pg.run("UPDATE items SET n = 0 WHERE id = 1")
    assert follower.drain().changes


def test_a_database_that_was_set_back_is_a_gap(pg):
    follower = pg.follow(NEEDS)
    pg.run("DELETE FROM items WHERE id = 1")
    follower.drain()
    pg.run("UPDATE warmer_feed.consumers SET position = 0")
    assert "set back" in follower.drain().gap.reason and not follower.drain()


def test_a_crash_loses_no_entry_and_is_a_gap_only_for_an_unlogged_table(postgres_url):
    with Postgres() as server, ExitStack() as stack:
        app = stack.enter_context(closing(psycopg.connect(server.url, autocommit=True)))
        pg = Shop(server.url, "public.", lambda: app, stack)
        pg.run("CREATE UNLOGGED TABLE visits AS SELECT 1 AS id")
        follower = pg.follow(NEEDS | {"visits": need("id")})
        pg.run("DELETE FROM items WHERE id = 1")
        server.stop()
        server.start()
        news = follower.drain()
        assert news.gap.table == "public.visits" and news.changes[0].rows == [{"id": 1, "shelf": 7}]
