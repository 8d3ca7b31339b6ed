"""What a plan cannot see or cannot narrow, and what the catalogue adds to a query's text."""

import uuid

import pytest

ROW = "SELECT {} FROM products p WHERE id = :id"
CARD = "SELECT b.name FROM products p JOIN brands b ON b.id = p.brand_id WHERE p.id = :id"


def stocked(db):
    db.run(
        "CREATE TABLE brands (id integer PRIMARY KEY, name text)",
        "CREATE TABLE products (id integer PRIMARY KEY, brand_id integer, name text, price integer)",
        "INSERT INTO products VALUES (1, 7, 'pen', 1), (2, 7, 'ink', 2)",
    )
    return db


@pytest.fixture
def sqlite(sqlite):
    return stocked(sqlite)


@pytest.fixture
def postgres(postgres):
    return stocked(postgres)


def function(name, arguments="integer", traits="STABLE"):
    body = "SELECT max(id) FROM brands"
    return f"CREATE FUNCTION {name}({arguments}) RETURNS integer {traits} LANGUAGE sql AS '{body}'"


def test_marking_a_whole_cache_with_keys_is_a_fault_until_the_cache_accepts_it(db, plan):
    sql = "SELECT * FROM (SELECT id FROM products ORDER BY price LIMIT 3) t WHERE id = :id"
    it = plan(db, sql)
    assert (
        "products (a LIMIT or OFFSET counts the rows of all keys)" in it.fault
        and "`follow: true`" in it.fault
    )
    assert it.keys("products", {}) == "whole" and not it.plan.blind
    assert not plan(db, sql, follow=True).fault


def test_a_limit_is_not_blamed_for_what_a_condition_did(sqlite, plan):
    it = plan(sqlite, "SELECT name FROM products WHERE id = :id OR brand_id = :id LIMIT 1")
    assert "no chain of equalities" in it.fault


def test_a_users_function_is_a_fault_however_it_is_called(postgres, plan):
    postgres.run(
        "CREATE SCHEMA other",
        *map(function, ("best", '"Best One"', "other.far", "lower", "datediff")),
        function("both_of", "integer, integer"),
        "CREATE OPERATOR <-> (FUNCTION = both_of, LEFTARG = integer, RIGHTARG = integer)",
        "CREATE AGGREGATE folded (integer) (SFUNC = both_of, STYPE = integer)",
        "CREATE VIEW scored AS SELECT best(1) AS score",
    )
    calls = [
        "best(id)",
        "BEST /* */ (id)",
        '"Best One"(id)',
        "other.far(id)",
        "lower(id)",
        "id <-> 1",
        "folded(id)",
    ]
    calls += ["(SELECT 1 FROM best(id))", "(SELECT score FROM scored)", "query_to_xml('', true, true, '')"]
    for call in calls:
        it = plan(postgres, ROW.format(call), follow=True)
        assert "cannot see into" in it.fault and "tables: []" in it.fault, call
        assert (it.plan.blind, it.plan.steady, it.keys("products", {"id": 1})) == ({"it"}, set(), {"1"})
    assert "tables: []" in plan(postgres, ROW.format("datediff(id)")).fault


def test_builtin_immutable_and_extensions_functions_read_no_table(postgres, plan):
    postgres.run("CREATE SCHEMA other", function("other.upper"), function("twice", traits="IMMUTABLE"))
    postgres.run("CREATE EXTENSION pg_trgm", function("best"))
    calls = "upper(name), twice(id), name % 'a', show_limit(), 'best(1)', $$best(1)$$, pg_catalog.abs(id)"
    assert not plan(postgres, ROW.format(calls)).fault


def test_declared_tables_end_the_fault_and_mark_the_whole_cache(postgres, plan):
    postgres.run(function("best"))
    assert not plan(postgres, ROW.format("best(id)"), follow={"tables": []}).fault
    it = plan(postgres, ROW.format("best(id)"), follow={"tables": ["brands"]})
    assert not it.fault and it.need("brands").watched is None
    assert it.keys("brands", {}) == "whole" and it.keys("products", {"id": 1}) == {"1"}


def test_a_python_loader_follows_the_tables_that_it_declares_as_they_are_typed(db, plan):
    db.run('CREATE TABLE "Odd.One" (id integer)', 'CREATE TABLE "Mixed" (id integer)')
    db.run("CREATE VIEW cards AS SELECT p.id FROM products p, brands b")
    schema, quote = ("main", "") if db.dialect == "sqlite" else ("public", '"')
    for typed, tables in {
        "BRANDS": ["brands"],
        f'{schema.upper()}."brands"': ["brands"],
        '"Odd.One"': [f"{quote}Odd.One{quote}"],
        "Odd.One": [f"{quote}Odd.One{quote}"],
        "mixed": [f"{quote}Mixed{quote}"],
        "cards": ["products", "brands"],
    }.items():
        it = plan(db, python="shop:load", follow={"tables": [typed]})
        assert (it.fault, it.plan.tables["it"]) == ("", set(map(db.table, tables))), typed
        assert it.keys(tables[0], {}) == "whole" and not it.plan.steady


def test_unknown_names_get_a_suggestion_and_stop_no_other_cache(db, plan):
    sound = {"sound": {"origin": "db", "sql": "SELECT 1 FROM brands", "ttl": 60}}
    for cache, remedy in [
        ({"sql": "SELECT 1 FROM prodcts WHERE id = :id"}, "'prodcts' (did you mean 'products'?)"),
        ({"sql": ROW.format("p.prise")}, "'p.prise' (did you mean 'price'?)"),
        ({"sql": CARD, "follow": {"tables": ["brnds"]}}, "'brnds' (did you mean 'brands'?)"),
    ]:
        it = plan(db, others=sound, **cache)
        assert remedy in it.fault and it.plan.faults.keys() == it.plan.blind == {"it"}
        assert it.marks("brands", [{"id": 1}]).keys["sound"] == {"-"}


def test_an_unreadable_query_follows_every_table_that_it_could_name(db, plan):
    db.run("CREATE VIEW makers AS SELECT * FROM brands")
    for sql in "SELECT 1 FROM makers WHERE :id IN (TABLE products)", "SELECT FROM FROM products, makers :id":
        it = plan(db, sql)
        assert "cannot read the query" in it.fault and it.plan.blind == {"it"}
        assert it.keys("brands", {}) == it.keys("products", {}) == "whole"
        assert not plan(db, sql, follow={"tables": []}).fault


def test_views_that_double_at_each_level_do_not_hang_the_plan(sqlite, plan):
    ctes = "".join(f", c{at + 1} AS (SELECT a.id FROM c{at} a, c{at} b)" for at in range(40))
    it = plan(sqlite, f"WITH c0 AS (SELECT id FROM products){ctes} SELECT * FROM c40 WHERE id = :id")
    assert it.keys("products", {}) == "whole"
    ctes = "".join(f", c{at + 1} AS (SELECT id FROM c{at})" for at in range(40))
    it = plan(sqlite, f"WITH c0 AS (SELECT id FROM products){ctes} SELECT * FROM c40 WHERE id = :id")
    assert it.keys("products", {"id": 1}) == {"1"}


def test_sqlites_virtual_tables_cannot_be_seen_into(sqlite, plan):
    sqlite.run("CREATE VIRTUAL TABLE finder USING fts5 (name)", "CREATE VIEW broken AS SELECT * FROM gone")
    for source in "finder", "finder('pen')", "sqlite_master", "pragma_table_info('brands')":
        assert "cannot see into" in plan(sqlite, ROW.format(f"(SELECT count(*) FROM {source})")).fault
    assert "cannot be followed" in plan(sqlite, CARD, follow={"tables": ["finder"]}).fault
    assert "no table or view 'gone'" in plan(sqlite, "SELECT * FROM broken", key={}).fault
    assert plan(sqlite, ROW.format("id IN brands")).plan.blind == {"it"}


def test_foreign_tables_cannot_be_seen_into_even_as_partitions(postgres, plan):
    postgres.run(
        "CREATE EXTENSION file_fdw",
        "CREATE SERVER files FOREIGN DATA WRAPPER file_fdw",
        "CREATE TABLE logs (id integer) PARTITION BY LIST (id)",
        "CREATE TABLE near PARTITION OF logs FOR VALUES IN (1)",
    )
    assert plan(postgres, "SELECT 1 FROM logs WHERE id = :id").keys("logs", {"id": 1}) == {"1"}
    postgres.run("CREATE FOREIGN TABLE far PARTITION OF logs DEFAULT SERVER files OPTIONS (filename 'none')")
    for table in "far", "logs":
        assert (
            f"foreign table public.{table}" in plan(postgres, f"SELECT 1 FROM {table} WHERE id = :id").fault
        )


def test_a_materialized_view_is_followed_in_place_of_its_tables(postgres, plan):
    postgres.run("CREATE MATERIALIZED VIEW totals AS SELECT brand_id, count(*) FROM products GROUP BY 1")
    it = plan(postgres, "SELECT count FROM totals WHERE brand_id = :id")
    assert it.plan.needs.keys() == {"public.totals"} and "refreshed as a whole" in it.fault
    assert it.marks("totals", None).whole == {"it"}


def test_names_follow_the_origins_search_path(postgres, plan):
    postgres.run('CREATE SCHEMA "Eu"', 'CREATE TABLE "Eu".products (LIKE products)')
    origin = {"url": f"{postgres.url}?options=-csearch_path%3D%22Eu%22,public"}
    assert plan(postgres, CARD, origin=origin).plan.needs.keys() == {'"Eu".products', "public.brands"}
    inner = '(SELECT count(*) FROM "Eu".products WHERE public.products.id = :id)'
    it = plan(postgres, f"SELECT {inner} FROM products WHERE id = :id")
    assert '"Eu".products -> the whole cache' in it.lines


def test_the_tables_of_a_policy_are_followed_and_no_reverse_query_is_filtered_by_one(postgres, plan):
    role = f"r{uuid.uuid4().hex}"
    postgres.run(
        f"CREATE ROLE {role} LOGIN",
        "CREATE TABLE shown (product_id integer)",
        f"GRANT USAGE ON SCHEMA public TO {role}",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}",
    )
    origin = {"url": postgres.url.replace("postgres@", f"{role}@")}
    before = plan(postgres, CARD, origin=origin)
    postgres.run(
        "ALTER TABLE products ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY p ON products USING (price > 0 AND EXISTS (SELECT FROM shown WHERE product_id = id))",
    )
    assert before.keys("brands", {"id": 7}) == "whole"
    it = plan(postgres, CARD, origin=origin)
    assert it.keys("shown", {"product_id": 2}) == {"2"} and "price" in it.need("products").watched
    assert "may not read all rows of public.products" in it.fault
    owner = plan(postgres, CARD, origin=origin | {"follow": {"url": postgres.url}})
    assert owner.keys("brands", {"id": 7}) == {"1", "2"}


def test_a_generated_column_watches_all_that_it_could_come_from(db, plan):
    db.run("CREATE TABLE t (id integer, net integer, gross integer GENERATED ALWAYS AS (net * 2) STORED)")
    assert plan(db, "SELECT gross FROM t WHERE id = :id").need("t").watched is None
