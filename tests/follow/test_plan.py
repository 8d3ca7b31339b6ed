"""What a plan asks the feed for, and what it makes of changes."""

from contextlib import contextmanager
from decimal import Decimal
from uuid import UUID

import pytest

from warmer.errors import Unavailable, WarmerError
from warmer.follow.reverse import MOST_KEYS, MOST_VALUES
from warmer.rows import Need, TableChange

CARD = (
    "SELECT p.id, p.name, b.name AS brand FROM products p JOIN brands b ON b.id = p.brand_id "
    "WHERE p.id IN :keys"
)
UID = UUID("6f1c2d9e-0000-4000-8000-00000000abcd")


def stock(db):
    db.run(
        "CREATE TABLE brands (id integer PRIMARY KEY, name text, note text)",
        "CREATE TABLE products (id integer PRIMARY KEY, brand_id integer, name text, price integer)",
        "INSERT INTO products VALUES (1, 7, 'pen', 1), (2, 7, 'ink', 2), (3, 8, 'cap', 3)",
    )
    return db


def test_a_plan_says_what_to_record_and_how_it_leads_to_keys(db, plan):
    it = plan(stock(db), CARD)
    assert it.need("products") == Need({"id"}, {"id", "name", "brand_id"})
    assert it.need("brands") == Need({"id"}, {"id", "name"})
    assert it.plan.tables == {"it": {db.table("products"), db.table("brands")}}
    assert (it.plan.faults, it.plan.blind, it.plan.steady) == ({}, set(), {"it"})
    assert it.lines == (
        "products (id) -> key (id), directly\n"
        "brands (id) -> products (brand_id) -> key (id) from products (id), by a reverse query"
    )


def test_only_the_followed_caches_of_the_origin_are_planned(sqlite, plan):
    others = {
        "opted_out": {"origin": "db", "sql": "SELECT 1 FROM brands", "ttl": 60, "follow": False},
        "function": {"origin": "db", "python": "shop:load", "ttl": 60},
    }
    assert plan(stock(sqlite), CARD, others=others).plan.tables.keys() == {"it"}


def test_a_batch_takes_one_permit_for_each_route_and_none_for_a_direct_one(db, plan):
    it, taken = plan(stock(db), CARD), []

    @contextmanager
    def permit(name):
        taken.append(name)
        yield

    assert (it.keys("products", {"id": 5}, permit=permit), taken) == ({"5"}, [])
    changes = [TableChange(db.table("brands"), [{"id": brand}]) for brand in (7, 8, 9, None, 2**40)]
    assert (it.plan.marks(changes, permit).keys, taken) == ({"it": {"1", "2", "3"}}, ["it"])


def test_an_update_of_columns_that_a_query_does_not_use_there_marks_nothing(db, plan):
    stock(db).run("CREATE VIEW wide AS SELECT * FROM products")
    it = plan(db, "SELECT a.name, b.price FROM wide a JOIN wide b USING (brand_id) WHERE a.id = :id")
    row = {"id": 1, "brand_id": 7}
    assert it.keys("products", row, columns=frozenset({"name"})) == {"1"}
    assert it.keys("products", row, columns=frozenset({"price"})) == {"1", "2"}
    assert plan(db, CARD).keys("products", row, columns=frozenset({"price"})) == set()


def test_changes_that_do_not_say_enough_mark_the_whole_cache(sqlite, plan):
    it = plan(stock(sqlite), CARD)
    assert it.marks("brands", None).whole == {"it"} and it.keys("products", {"name": "pen"}) == "whole"
    assert not it.marks("brands", None, columns=frozenset({"note"})).whole
    assert not it.marks("others", None).whole


def test_a_cache_without_a_key_gives_its_one_text(sqlite, plan):
    it = plan(stock(sqlite), "SELECT count(*) AS n FROM products", key={})
    assert it.need("products") == Need() and not it.fault
    assert it.keys("products", {}) == {"-"} and it.marks("products", None).keys == {"it": {"-"}}
    assert it.keys("products", {}, columns=frozenset({"price"})) == set()


def test_a_refused_or_failed_reverse_query_marks_its_cache_alone(db, plan):
    def refuse(name):
        raise Unavailable("no budget")

    brand = {"origin": "db", "key": {"id": "int"}, "sql": "SELECT name FROM brands WHERE id = :id", "ttl": 60}
    it = plan(stock(db), CARD, others={"brand": brand})
    refused = it.marks("brands", [{"id": 7}], permit=refuse)
    db.run("ALTER TABLE products RENAME COLUMN brand_id TO maker")
    for marks in refused, it.marks("brands", [{"id": 7}]):
        assert (marks.whole, marks.keys) == ({"it"}, {"brand": {"7"}})


def test_a_reverse_query_has_limits(db, plan):
    it = plan(stock(db), CARD)
    numbers = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {MOST_KEYS})"
    db.run(f"{numbers} INSERT INTO products SELECT i + 3, 9, 'pin', 1 FROM n")
    assert len(it.keys("brands", {"id": 9})) == MOST_KEYS
    assert it.keys("brands", {"id": 9}, {"id": 8}) == "whole"
    brands = [{"id": -at} for at in range(MOST_VALUES)]
    assert it.keys("brands", *brands) == set() and it.keys("brands", *brands, {"id": 8}) == "whole"


def test_reverse_queries_run_on_the_primary(sqlite, plan, tmp_path):
    stock(sqlite).run(f"VACUUM INTO '{tmp_path}/replica.db'", "UPDATE products SET brand_id = 8")
    origin = {"url": f"sqlite:///{tmp_path}/replica.db", "follow": {"url": sqlite.url}}
    assert plan(sqlite, CARD, origin=origin).keys("brands", {"id": 8}) == {"1", "2", "3"}


def test_a_database_that_cannot_be_reached_raises(sqlite, plan, tmp_path):
    with pytest.raises(WarmerError, match="does not exist"):
        plan(sqlite, CARD, origin={"url": f"sqlite:///{tmp_path}/none.db"})


def test_odd_names_stay_names(db, plan):
    table, column = '"Ä ""b"" :c; %s ?"', '"X""; :keys %(y)s --"'
    db.run(
        f"CREATE TABLE {table} (Öd integer, {column} text)",
        'CREATE TABLE "order" ("select" text)',
        f"INSERT INTO {table} VALUES (1, 'it''s, {{\"}}'), (2, 'NULL')",
    )
    it = plan(db, f'SELECT 1 FROM {table} t JOIN "order" o ON o."select" = t.{column} WHERE t.Öd = :id')
    order = "order" if db.dialect == "sqlite" else '"order"'
    assert it.keys(order, {"select": "it's, {\"}"}, {"select": "NULL"}) == {"1", "2"}


def test_a_join_on_the_tenant_alone_is_the_last_resort(db, plan):
    db.run(
        "CREATE TABLE orders (tenant integer, id integer)",
        "CREATE TABLE lines (tenant integer, order_id integer, item integer)",
        "CREATE TABLE items (tenant integer, id integer)",
        "CREATE TABLE tenants (id integer)",
        "INSERT INTO orders VALUES (1, 1), (1, 2), (2, 1)",
        "INSERT INTO lines VALUES (1, 1, 5), (1, 2, 6), (2, 1, 5)",
    )
    it = plan(
        db,
        "SELECT 1 FROM orders o JOIN tenants t ON t.id = o.tenant "
        "LEFT JOIN lines l ON l.tenant = o.tenant AND l.order_id = o.id "
        "LEFT JOIN items i ON i.tenant = o.tenant AND i.id = l.item WHERE o.tenant = :tenant AND o.id = :id",
        key={"tenant": "int", "id": "int"},
    )
    assert it.keys("tenants", {"id": 1}) == {"1:1", "1:2"}
    assert it.keys("items", {"tenant": 1, "id": 5}, {"tenant": 2, "id": 6}) == {"1:1"}


@pytest.mark.parametrize(
    ("kind", "declared", "value", "keys"),
    [
        ("int", "real", 7.0, {"7"}),
        ("int", "integer", 7.5, set()),
        ("int", "integer", "seven", set()),
        ("int", "integer", float("inf"), set()),
        ("int", "text", "7", {"7"}),
        ("str", "", "a%b", {"a%25b"}),
        ("str", "", 7, set()),
        ("str", "text", "x" * 5000, set()),
        ("str", "string", 7, "whole"),
        ("str", "text collate rtrim", "a", "whole"),
        ("uuid", "char(32)", UID.hex, {str(UID)}),
        ("uuid", "blob", UID.bytes, {str(UID)}),
        ("uuid", "uuid", 5, "whole"),
        ("date", "date", "2027-01-02", {"2027-01-02"}),
        ("date", "date", "2027-01-02 10:00:00", set()),
        ("bool", "boolean", 0, {"false"}),
        ("bool", "boolean", 2, set()),
    ],
    ids=lambda value: str(value)[:12],
)
def test_sqlites_values_give_the_keys_that_equal_them(sqlite, plan, kind, declared, value, keys):
    sqlite.run(f"CREATE TABLE t (k {declared})")
    assert plan(sqlite, "SELECT 1 FROM t WHERE k = :k", key={"k": kind}).keys("t", {"k": value}) == keys


def test_postgresqls_values_give_the_keys_that_equal_them(postgres, plan):
    postgres.run(
        "CREATE TYPE mood AS ENUM ('glad', 'sad')",
        "CREATE DOMAIN code AS varchar(3) NOT NULL",
        "CREATE DOMAIN short_code AS code",
        "CREATE TABLE t (n numeric, m mood, c short_code, padded char(3), i integer, u uuid, at timestamp)",
    )
    row = {
        "n": Decimal("7.00"),
        "m": "sad",
        "c": "de",
        "padded": "de ",
        "i": 7,
        "u": str(UID),
        "at": "2027-01-02",
    }
    for condition, kind, keys in [
        ("n = :k", "int", {"7"}),
        ("m = :k", "str", {"sad"}),
        ("c::text = :k", "str", {"de"}),
        ("i::bigint = :k::int", "int", {"7"}),
        ("u = CAST(:k AS uuid)", "uuid", {str(UID)}),
        ("n::int = :k", "int", "whole"),
        ("c::varchar(1) = :k", "str", "whole"),
        ("c = :k::varchar(2)", "str", "whole"),
        ("i = :k::int", "str", "whole"),
        ("u = :k", "str", "whole"),
        ("padded = :k", "str", "whole"),
        ("at::date = :k", "date", "whole"),
        ("lower(c) = :k", "str", "whole"),
        ('c = :k COLLATE "C"', "str", "whole"),
    ]:
        it = plan(postgres, f"SELECT 1 FROM t WHERE {condition}", key={"k": kind})
        assert it.keys("t", row) == keys, condition


def test_postgresql_joins_on_any_type_whose_equality_is_known(postgres, plan):
    postgres.run(
        "CREATE TYPE mood AS ENUM ('glad', 'sad')",
        "CREATE COLLATION lax (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
    )
    for at, (left, right, stored, changed, keys) in enumerate(
        [
            ("mood", "mood", "sad", "sad", {"1"}),
            ("char(3)", "char(4)", "de", "de  ", {"1"}),
            ("integer", "numeric", "7", Decimal("7.0"), {"1"}),
            ("boolean", "boolean", "t", True, {"1"}),
            ("timestamptz", "timestamptz", "2027-01-02 10:00Z", "2027-01-02T11:00:00+01:00", {"1"}),
            ("text COLLATE lax", "text COLLATE lax", "de", "DE", {"1"}),
            ("text", "text COLLATE lax", "de", "DE", "whole"),
            ("text", "citext", "de", "DE", "whole"),
            ("real", "real", "0.1", 0.1, "whole"),
        ]
    ):
        postgres.run(f"CREATE TABLE a{at} (id int, v {left})", f"CREATE TABLE b{at} (v {right})")
        postgres.run(f"INSERT INTO a{at} VALUES (1, '{stored}')")
        it = plan(postgres, f"SELECT 1 FROM a{at} a JOIN b{at} b ON a.v = b.v WHERE a.id = :id")
        assert it.keys(f"b{at}", {"v": changed}) == keys, (left, right)


@pytest.mark.parametrize("other", ["text", "", "integer collate nocase"])
def test_sqlite_does_not_trust_a_join_across_affinities_or_collations(sqlite, plan, other):
    sqlite.run("CREATE TABLE a (id integer, v integer)", f"CREATE TABLE b (v {other})")
    it = plan(sqlite, "SELECT 1 FROM a JOIN b ON a.v = b.v WHERE a.id = :id")
    assert it.keys("b", {"v": "07"}) == "whole" and "v (integer) in more than one spelling" in it.fault
