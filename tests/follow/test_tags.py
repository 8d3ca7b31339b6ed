"""Rows as tags."""

import json
from decimal import Decimal
from uuid import UUID

from warmer.keys.templates import render
from warmer.rows import Need


def tagged(plan, db, **tags):
    return plan(db, origin={"follow": {"tags": tags}})


def test_each_changed_row_gives_its_tags_and_a_null_gives_none(db, plan):
    db.run("CREATE TABLE stock (product_id integer, region text, n integer)")
    it = tagged(plan, db, Stock=["product:{product_id}", "{REGION}/{product_id}", "{{all}}"])
    assert it.need("stock") == Need({"product_id", "region"}, None)
    assert it.plan.tables == {"@tags": {db.table("stock")}} and not it.plan.faults
    rows = [{"product_id": 1, "region": "e{u}"}, {"product_id": 2, "region": None}]
    marks = it.marks("stock", rows, columns=frozenset({"n"}))
    assert (marks.tags, marks.all_tags) == ({"product:1", "product:2", "e{u}/1", "{all}"}, False)


def test_unknown_rows_give_the_plain_tags_and_all_others_if_there_can_be_any(sqlite, plan):
    sqlite.run("CREATE TABLE brands (id integer)", "CREATE TABLE settings (id integer)")
    sqlite.run("CREATE TABLE products (id integer)", "CREATE VIEW cards AS SELECT id FROM products")
    it = tagged(plan, sqlite, brands=["brand:{id}", "brands"], settings="settings", cards="card:{id}")
    for table, rows, tags, all_tags in [
        ("brands", None, {"brands"}, True),
        ("brands", [{}], {"brands"}, True),
        ("settings", None, {"settings"}, False),
        ("products", [{"id": 1}], set(), True),
    ]:
        marks = it.marks(table, rows)
        assert (marks.tags, marks.all_tags) == (tags, all_tags)


def test_an_unknown_table_or_column_is_a_fault_and_the_other_tags_still_work(db, plan):
    db.run("CREATE TABLE brands (id integer, name text)")
    it = tagged(plan, db, brnds="a", brands=["brand:{id}", "name:{nme}"])
    assert (
        "did you mean 'brands'?" in it.plan.faults["@tags"]
        and "did you mean 'name'?" in it.plan.faults["@tags"]
    )
    marks = it.marks("brands", [{"id": 1}])
    assert (marks.tags, marks.all_tags, it.plan.blind) == ({"brand:1"}, True, {"@tags"})


def test_a_tag_is_spelt_as_a_program_would_spell_postgresqls_value(postgres, plan):
    values = [
        "true",
        "7.50",
        "7::numeric",
        "2::float8",
        "1e-7::float8",
        "gen_random_uuid()",
        "date '2027-01-02'",
    ]
    values += [
        "'ab'::char(4)",
        "timestamp '2027-01-02 10:00:00.5'",
        "now()",
        "time '10:00:00.5'",
        "'a'::bytea",
    ]
    postgres.run(f"CREATE TABLE t AS SELECT {', '.join(f'{v} AS c{at}' for at, v in enumerate(values))}")
    templates = [f"{at}:{{c{at}}}" for at in range(len(values))]
    *row, recorded = postgres.connection.execute("SELECT *, to_jsonb(t)::text FROM t").fetchone()
    tags = tagged(plan, postgres, t=templates).marks("t", [json.loads(recorded, parse_float=Decimal)]).tags
    fields = {f"c{at}": value for at, value in enumerate(row)}
    assert tags >= {"7:ab", *(render(template, fields) for template in templates)}


def test_a_tag_is_spelt_both_as_sqlite_stores_a_value_and_as_an_orm_reads_it(sqlite, plan):
    sqlite.run("CREATE TABLE t (live bool, uid char(32), at datetime)")
    uid = UUID(int=0xABC)
    row = {"live": 1, "uid": uid.hex, "at": "2027-01-02 10:00:00"}
    tags = tagged(plan, sqlite, t=["{live}", "{uid}", "{at}"]).marks("t", [row]).tags
    assert tags == {"1", "true", uid.hex, str(uid), "2027-01-02 10:00:00", "2027-01-02T10:00:00"}
