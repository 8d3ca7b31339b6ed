"""On PostgreSQL, the app's writes neither fail nor wait because of the feed."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.origins.feeds.rig import NEEDS, need
from tests.support import wait_until
from warmer.errors import WarmerError

WRITES = (
    "INSERT INTO items (id) VALUES (4)",
    "UPDATE items SET name = 'a' WHERE id = 1",
    "UPDATE items SET name = concat(name, 'b')",
    "DELETE FROM items WHERE id = 4",
)


@pytest.fixture
def shop(pg):
    pg.run("SET statement_timeout = '10s'")
    return pg


@pytest.fixture
def role(pg):
    name = f"r{uuid.uuid4().hex}"
    pg.run(f"CREATE ROLE {name} LOGIN", f"GRANT USAGE ON SCHEMA public TO {name}")
    return name


def _url(pg, role):
    return pg.url.replace("//postgres@", f"//{role}:hunter22@")


def test_a_writer_needs_no_rights_to_the_feed_and_its_search_path_does_not_matter(pg, follower, role):
    pg.run(f"GRANT ALL ON items TO {role}")
    pg.run(
        "CREATE FUNCTION json_build_array(integer, integer) RETURNS json LANGUAGE sql AS 'SELECT NULL::json'"
    )
    pg.run(f"SET ROLE {role}", "SET search_path = public, pg_catalog", *WRITES)
    assert follower.drain().ids == {1, 2, 3, 4}


def test_the_printed_script_grants_the_follower_its_rights(pg, follower, role):
    feed = pg.feed(_url(pg, role))
    assert "lacks rights" in feed.faults(follower.needs)["public.items"]
    with pytest.raises(WarmerError, match="owner of the tables") as refusal:
        feed.install(follower.needs)
    assert "hunter22" not in str(refusal.value)
    pg.run(feed.install_sql(follower.needs))
    limited = pg.follow(NEEDS, "two", install=False, url=_url(pg, role))
    pg.run(*WRITES)
    assert limited.drain().ids == follower.drain().ids == {1, 2, 3, 4}


def test_an_owner_who_is_no_superuser_can_install_in_a_schema_made_for_them(pg, role):
    pg.run(f"ALTER TABLE items OWNER TO {role}", f"CREATE SCHEMA warmer_feed AUTHORIZATION {role}")
    follower = pg.follow(NEEDS, url=_url(pg, role))
    pg.run(*WRITES)
    assert follower.drain().ids == {1, 2, 3, 4}
    follower.feed.remove()


def test_a_read_only_database_is_refused_with_a_remedy(pg):
    with pytest.raises(WarmerError, match="give the primary"):
        pg.feed(f"{pg.url}?options=-cdefault_transaction_read_only%3Don").install(pg.named(NEEDS))


def test_a_dropped_column_leaves_the_other_followers_as_they_were(pg, follower):
    narrow = pg.follow({"items": need("id", "name")}, "two")
    pg.run("ALTER TABLE items DROP shelf, DROP price", *WRITES)
    assert narrow.drain().ids == {1, 2, 3, 4} and not narrow.fault()
    assert follower.drain().gap and "'shelf'" in follower.fault()
    assert "slower" in narrow.feed.cautions(narrow.needs)[0]
    narrow.install()
    pg.run(*WRITES)
    assert narrow.drain().ids == {1, 2, 3, 4} and not narrow.feed.cautions(narrow.needs)


@pytest.mark.parametrize("part", ["TABLE changes", "SEQUENCE ids", "SEQUENCE ceiling", "SEQUENCE losses"])
def test_writes_go_on_without_a_part_of_the_feed_and_its_return_is_a_gap(pg, follower, part):
    pg.run(f"DROP {part.replace(' ', ' warmer_feed.')}", *WRITES, "TRUNCATE items")
    assert "missing" in follower.fault()
    follower.install()
    assert follower.drain().gap.table is None


def test_a_trigger_that_cannot_find_its_rows_marks_the_whole_table(pg, follower):
    pg.run("DROP FUNCTION warmer_feed.query")
    pg.run("INSERT INTO items SELECT generate_series(10, 3000)")
    assert follower.drain().whole_tables == {"public.items"}


def test_a_write_that_finds_the_change_table_locked_is_a_gap_once_it_has_committed(pg, follower):
    with (other := pg.connect()).transaction():
        other.execute("LOCK warmer_feed.changes")
        pg.run("BEGIN", *WRITES)
    follower.drain()
    assert not follower.drain()
    pg.run("COMMIT")
    assert "locked" in follower.drain().gap.reason and not follower.drain()


def test_serializable_writers_do_not_conflict_through_the_feed(pg):
    pg.run("CREATE TABLE others (id integer)")
    url = f"{pg.url}?options=-cdefault_transaction_isolation%3Dserializable"
    follower = pg.follow(NEEDS | {"others": need("id")}, url=url)
    writers = {"items": pg.connection, "others": pg.connect()}
    for connection in writers.values():
        connection.execute("BEGIN ISOLATION LEVEL SERIALIZABLE")
    for item in 10, 11:
        for table, connection in writers.items():
            connection.execute(f"INSERT INTO {table} (id) VALUES ({item})")
        follower.drain()
    assert pg.run("SELECT count(*) FROM pg_locks WHERE mode = 'SIReadLock'") == [(0,)]
    for connection in writers.values():
        connection.execute("COMMIT")
    assert follower.drain().values("id") == {10: 2, 11: 2}


def test_a_write_takes_no_subtransaction_id(pg, follower):
    pg.run("BEGIN", *WRITES, "COMMIT")
    assert pg.run("SELECT count(DISTINCT xmin::text) FROM warmer_feed.changes") == [(1,)]


def test_an_install_lets_writers_pass_while_it_waits_for_a_long_transaction(pg, shop):
    long = pg.connect()
    long.execute("BEGIN; DELETE FROM items WHERE id = 3")
    needs = pg.named(NEEDS)
    with pytest.raises(WarmerError, match="try again"):
        pg.feed(timeout=2.0).install(needs)
    with ThreadPoolExecutor(1) as pool:
        installing = pool.submit(pg.feed().install, needs)
        wait_until(lambda: pg.run("SELECT 1 FROM pg_locks WHERE NOT granted"), 10, "the install to wait")
        pg.run("DELETE FROM items WHERE id = 1")
        assert not installing.done()
        long.execute("COMMIT")
        installing.result()
    long.execute("BEGIN; DELETE FROM items")
    pg.feed().install(pg.named({"items": need("views")}))  # which needs no lock, now that the triggers exist


def test_a_poll_outlives_its_connection(pg, follower):
    pg.run(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'warmer' "
        "AND datname = current_database()"
    )
    pg.run("DELETE FROM items WHERE id = 1")
    assert follower.drain().ids == {1}
