import dataclasses
import sys
from datetime import date
from uuid import UUID

import pytest

from warmer.config import build_schedule
from warmer.config.settings import KeySet
from warmer.errors import ABSENT, InvalidKey, WarmerError
from warmer.origins import ALONE, BadKey, Blame, blame
from warmer.origins.batches import true_batch, with_true_batches

PEN, INK = {"id": 1, "name": "pen"}, {"id": 2, "name": "ink"}
NAMES = "SELECT id, name FROM items WHERE"
COUNT = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) SELECT {} FROM n"


@pytest.mark.parametrize("condition", ["id IN :keys", "id in ( :keys );", "id IN :keys -- it's :late"])
def test_a_batch_is_aligned_with_its_keys(db, condition):
    things = db.cache(f"{NAMES} {condition}")
    things.check()
    assert things.load(2, 9, 1) == [INK, ABSENT, PEN]


def test_the_largest_batch_of_composite_keys_is_one_that_the_database_takes(db):
    things = db.cache(f"{NAMES} (name, id) IN :keys", {"name": "str", "id": "int"}, batch=10_000)
    most = true_batch(things.cache)
    assert most == (1_000 if db.kind == "postgresql" else 10_000)
    assert things.load(*[("pen", id) for id in range(1, most + 1)]) == [PEN] + [ABSENT] * (most - 1)


@pytest.mark.parametrize(
    ("url", "key", "most"),
    [
        ("mssql+pyodbc://127.0.0.1/shop", {"a": "int"}, 2_000),
        ("mssql+pyodbc://127.0.0.1/shop", {"a": "int", "b": "int"}, 1_000),
        ("sqlite:///shop.db", {"a": "uuid", "b": "uuid"}, 1_777),
        ("postgresql://127.0.0.1/shop", {"a": "int"}, 10_000),
    ],
)
def test_a_batch_keeps_within_its_databases_limit_of_binds(url, key, most):
    names = ", ".join(key)
    cache = {"origin": "db", "key": key, "ttl": 60, "batch": 10_000}
    cache["sql"] = f"SELECT {names} FROM t WHERE ({names}) IN :keys"
    schedule = build_schedule({"origins": {"db": {"url": url}}, "caches": {"things": cache}})
    assert with_true_batches(schedule).caches["things"].batch == most


def test_a_composite_key_matches_whole(db):
    things = db.cache(f"{NAMES} (name, id) IN :keys", {"name": "str", "id": "int"})
    things.check()
    assert things.load(("pen", 2), ("ink", 2)) == [ABSENT, INK]


def test_a_query_may_take_one_key_or_none(db):
    things = db.cache(f"{NAMES} id = :id")
    assert things.load(1) + things.load(9) == [PEN, ABSENT]
    assert db.cache("SELECT count(*) AS n FROM items", {}).load(()) == [{"n": 4}]


@pytest.mark.parametrize("condition", ["name = :name", "name IN :keys"])
@pytest.mark.parametrize("name", ["' OR 1=1 --", '"},{pen', "%s", ":keys", "NULL", "\\", ""])
def test_a_key_is_only_ever_data(db, condition, name):
    db.run(f"INSERT INTO items VALUES (5, {db.literal(name)}, 1)")
    assert db.cache(f"{NAMES} {condition}", {"name": "str"}).load(name) == [{"id": 5, "name": name}]


def test_colons_and_percent_signs_in_literals_and_comments_are_left_alone(db):
    query = """SELECT '{"a":b} it''s :x 5%' AS "t:y", /* :z' */ 7 % 4 AS m FROM items WHERE id = :id"""
    assert db.cache(query).load(1) == [{"t:y": '{"a":b} it\'s :x 5%', "m": 3}]


@pytest.mark.parametrize("condition", ["shelf IN :keys", "shelf = :shelf"])
def test_rows_many_gives_a_list_and_no_rows_is_absent(db, condition):
    things = db.cache(f"SELECT shelf, id FROM items WHERE {condition} ORDER BY id", {"shelf": "int"}, True)
    assert things.load(7) + things.load(9) == [[{"shelf": 7, "id": 1}, {"shelf": 7, "id": 2}], ABSENT]


def test_a_second_row_or_a_huge_integer_fails_that_key_alone(db):
    things = db.cache("SELECT shelf FROM items WHERE shelf IN :keys", {"shelf": "int"})
    twice, good, wide, huge = things.load(7, 8, 2**40, 2**70)
    assert isinstance(twice, BadKey) and "rows: many" in str(twice)
    assert isinstance(huge, BadKey)
    assert (good, wide) == ({"shelf": 8}, ABSENT)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT name FROM items WHERE id IN :keys", "must select id"),
        ("SELECT id, name, shelf AS name FROM items WHERE id IN :keys", "two columns named 'name'"),
        ("SELECT id FROM itmes WHERE id IN :keys", "itmes"),
        ("SELECT id FROM items WHERE id = :idd", ":idd"),
    ],
)
def test_a_broken_query_names_its_fault_and_is_no_fault_of_the_key(db, query, cause):
    things = db.cache(query)
    with pytest.raises(WarmerError, match=cause) as caught:
        things.load(1)
    assert blame(caught.value) is Blame.BROKEN
    with pytest.raises(WarmerError, match=cause):
        things.check()


def test_uuid_date_and_bool_keys_find_their_rows(db):
    one = UUID("abcdef00-0000-4000-8000-000000000001")
    db.run("CREATE TABLE typed (u uuid, d date, b boolean, n integer)")
    db.run(f"INSERT INTO typed VALUES ('{one}', '2027-11-11', true, 5)")
    fields, key = {"u": "uuid", "d": "date", "b": "bool"}, (one, date(2027, 11, 11), True)
    cases = [("(u, d, b) IN :keys", fields, key), ("u = :u AND d = :d AND b = :b", fields, key)]
    cases += [
        (f"{name} IN :keys", {name: fields[name]}, part) for name, part in zip(fields, key, strict=True)
    ]
    for condition, schema, asked in cases:
        things = db.cache(f"SELECT * FROM typed WHERE {condition}", schema)
        things.check()
        assert things.load(asked)[0]["n"] == 5


def test_a_key_column_that_is_not_the_one_compared_gives_each_key_its_own_row(db):
    things = db.cache("SELECT id + 1 AS id FROM items WHERE id IN :keys")
    assert things.load(1, 2, 9) == [{"id": 2}, {"id": 3}, ABSENT]


def test_keys_that_differ_in_case_stay_apart(db):
    if db.kind == "mysql":
        db.run("ALTER TABLE items MODIFY name text COLLATE utf8mb4_bin")
    assert db.cache(f"{NAMES} name IN :keys", {"name": "str"}).load("Pen", "pen") == [ABSENT, PEN]


@pytest.mark.parametrize(
    "keys", [("Pen", "zip", "ink"), ("Pen", "zip", "ink", "pen"), ("PEN", "Ink"), ("pen", "PEN")]
)
def test_a_column_that_ignores_case_gives_every_spelling_its_row_in_one_call(db, keys):
    db.run(f"CREATE TABLE words (id integer, name {db.caseless})")
    db.run("INSERT INTO words SELECT id, name FROM items")
    things = db.cache("SELECT id, name FROM words WHERE name IN :keys", {"name": "str"})
    expected = [{"pen": PEN, "ink": INK}.get(key.lower(), ABSENT) for key in keys]
    assert things.load(*keys, may_defer=True) == expected


def test_rows_that_a_column_holds_equal_all_go_to_each_spelling(db):
    db.run(f"CREATE TABLE words (id integer, name {db.caseless})")
    db.run("INSERT INTO words VALUES (1, 'bob'), (2, 'Bob'), (3, 'bob'), (4, 'b-o-b')")
    things = db.cache("SELECT id, name FROM words WHERE name IN :keys ORDER BY id", {"name": "str"}, True)
    found = things.load("bob", "Bob", "b-o-b", may_defer=True)
    assert [[row["id"] for row in rows] for rows in found] == [[1, 2, 3], [1, 2, 3], [4]]


def test_hundreds_of_keys_in_another_script_take_one_call(db):
    names = [f"{chr(0x4E00 + n)}茶" for n in range(700)]
    db.run("INSERT INTO items VALUES " + ",".join(f"({n + 9}, '{names[n]}', 1)" for n in range(600)))
    found = db.cache(f"{NAMES} name IN :keys", {"name": "str"}).load(*names, may_defer=True)
    assert found == [{"id": n + 9, "name": names[n]} for n in range(600)] + [ABSENT] * 100


def test_a_number_spelt_oddly_is_loaded_alone_and_the_rest_of_its_batch_is_not(db):
    things = db.cache(f"{NAMES} id IN :keys", {"id": "str"})
    assert things.load("01", "1", "2", "9", may_defer=True) == [ALONE, PEN, INK, ABSENT]
    assert things.load("01", "1", "02") == [PEN, PEN, INK]


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT id FROM items ORDER BY id DESC LIMIT 10", {}),
        ("select id from items where shelf = :shelf order by id limit 10 offset 1;", {"shelf": "int"}),
        ("SELECT shelf, id FROM items WHERE shelf IN :keys LIMIT 10", {"shelf": "int"}),
        ("SELECT id FROM items UNION SELECT shelf FROM items LIMIT 10", {}),
    ],
)
def test_check_refuses_a_top_ten_that_is_not_declared_a_list(db, query, key):
    db.cache(query, key, True).check()
    with pytest.raises(WarmerError, match=r"up to 10 rows.*set `rows: many`"):
        db.cache(query, key).check()


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT id FROM items ORDER BY id DESC", {}),
        ("SELECT shelf, count(*) AS n FROM items GROUP BY shelf", {}),
        ("SELECT id, count(*) OVER () AS n FROM items", {}),
        ("SELECT id FROM items WHERE :shelf = shelf", {"shelf": "int"}),
        ("SELECT i.shelf, id FROM items i WHERE i.shelf IN :keys", {"shelf": "int"}),
        ("SELECT name, tag FROM items JOIN tags ON item = id WHERE id = :id", {"id": "int"}),
        ("SELECT name, tag FROM items JOIN tags ON item = id WHERE tag = :tag", {"tag": "str"}),
        ("SELECT item, tag FROM tags WHERE (item, tag) IN :keys", {"item": "int", "tag": "str"}),
        ("SELECT 1 AS n FROM tags WHERE tag = :b AND item IN (:a)", {"a": "int", "b": "str"}),
    ],
)
def test_check_refuses_a_query_that_it_sees_give_several_rows_for_a_key(db, query, key):
    db.run("CREATE TABLE tags (item integer, tag varchar(9))")
    db.run("INSERT INTO tags VALUES (1, 'a'), (3, 'b'), (4, 'c'), (4, 'd'), (2, 'e'), (2, 'e'), (1, NULL)")
    db.cache(query, key, True).check()
    with pytest.raises(WarmerError, match=r"returns several rows.*set `rows: many`"):
        db.cache(query, key).check()


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("SELECT id FROM items WHERE name = :name", {"name": "str"}),  # unique, though no index says so
        ("SELECT id FROM items WHERE shelf = :shelf AND id > 1", {"shelf": "int"}),
        ("SELECT shelf, max(id) AS id FROM items WHERE shelf IN :keys GROUP BY shelf", {"shelf": "int"}),
        ("SELECT id FROM items WHERE id + 1 = :n", {"n": "int"}),
        ("WITH c AS (SELECT id AS n FROM items) SELECT n FROM c WHERE n = :n", {"n": "int"}),
        ("SELECT id FROM items WHERE id = 1", {}),
    ],
)
def test_check_accepts_a_query_that_only_might_give_several_rows(db, query, key):
    db.cache(query, key).check()


def test_check_accepts_a_query_that_is_too_slow_to_have_its_rows_counted(db):
    db.cache(f"SELECT id FROM ({COUNT.format(10**15, 'count(*) AS id')}) AS slow", {}, timeout=1).check()


@pytest.mark.parametrize(
    ("query", "value"),
    [
        ("SELECT id FROM items ORDER BY id LIMIT 1", {"id": 1}),
        ("SELECT count(*) AS n FROM (SELECT id FROM items LIMIT 2) AS top", {"n": 2}),
    ],
)
def test_check_accepts_a_limit_that_leaves_one_row(db, query, value):
    things = db.cache(query, {})
    things.check()
    assert things.load(()) == [value]


def test_a_limit_counts_the_rows_of_each_key(db):
    query = "SELECT shelf, id FROM items WHERE shelf IN :keys ORDER BY id LIMIT 1"
    things = db.cache(query, {"shelf": "int"}, True)
    things.check()
    assert things.load(7, 8, 9) == [[{"shelf": 7, "id": 1}], [{"shelf": 8, "id": 3}], ABSENT]
    assert things.load(7, 8, 9, may_defer=True) == [[{"shelf": 7, "id": 1}], ALONE, ALONE]


@pytest.mark.parametrize("form", ["dashed", "hex", "bytes"])
@pytest.mark.parametrize("kind", ["sqlite", "mariadb", "mysqlconnector"])
def test_a_uuid_is_found_in_whichever_form_it_is_stored(request, kind, form):
    db, one, other = request.getfixturevalue(kind), UUID("abcdef00-0000-4000-8000-0000000000ff"), UUID(int=5)
    column, stored = {
        "dashed": ("char(36)", f"'{one}'"),
        "hex": ("char(32)", f"'{one.hex}'"),
        "bytes": ("binary(16)", f"X'{one.hex}'"),
    }[form]
    db.run(f"CREATE TABLE owned (u {column} PRIMARY KEY, n integer)")
    db.run(f"INSERT INTO owned VALUES ({stored}, 5)")
    for condition in ("u IN :keys", "u = :u", "(u=:u) AND n > 0", "NOT (u <> :u)", "u IN (:u)", ":u = u"):
        found, absent = db.cache(f"SELECT u, n FROM owned WHERE {condition}", {"u": "uuid"}).load(one, other)
        assert (found["n"], absent) == (5, ABSENT)
    things = db.cache("SELECT u, n FROM owned WHERE (n, u) IN :keys", {"n": "int", "u": "uuid"})
    found, absent = things.load((5, one), (6, one), may_defer=True)
    assert (found["n"], absent) == (5, ABSENT)


def test_a_load_never_commits(db):
    query = "DELETE FROM items WHERE id = :id RETURNING id"
    if db.kind != "mysql":
        query = f"WITH old AS (SELECT 1) {query}"
    if db.kind == "postgresql":
        db.cache(query).load(1)
    else:
        with pytest.raises(WarmerError, match=r"readonly|READ ONLY"):
            db.cache(query).load(1)
    assert db.run("SELECT count(*) FROM items").fetchone() == (4,)


def test_an_endless_query_times_out_but_can_be_checked(db):
    query = COUNT.format(10**15, "count(*) AS id")
    db.cache(query, {}).check()
    things = db.cache(query, {}, timeout=0.15)
    with pytest.raises(TimeoutError):
        things.load(())
    with pytest.raises(TimeoutError):
        things.keys(KeySet(sql=query))


def test_a_key_set_matches_columns_by_name_else_by_position_and_skips_nulls(db):
    things = db.cache(key={"shelf": "int", "name": "str"})
    expected = [(8, "cap")]
    assert things.keys(KeySet(sql="SELECT id, name, shelf FROM items WHERE id > 2")) == expected
    assert things.keys(KeySet(sql="SELECT shelf AS a, name AS b FROM items WHERE id > 2;")) == expected
    with pytest.raises(InvalidKey, match="shelf"):
        things.keys(KeySet(sql="SELECT name AS a, name AS b FROM items"))


def test_a_key_set_with_unclear_columns_is_refused(db):
    things, keyset = db.cache(), KeySet(sql="SELECT name, shelf FROM items")
    with pytest.raises(WarmerError, match="selects name, shelf"):
        things.keys(keyset)
    with pytest.raises(WarmerError, match="selects name, shelf"):
        things.origins.check(dataclasses.replace(things.cache, keep=keyset))


def test_a_key_set_comes_in_pages_and_blocks_no_writer(db):
    pages = db.cache().pages(KeySet(sql=COUNT.format(2500, "i") + ", items WHERE id = 1"))
    first = next(pages)
    db.run("UPDATE items SET name = 'quill'")
    assert first["1"] == 1
    assert [len(page) for page in (first, *pages)] == [1000, 1000, 500]


@pytest.mark.parametrize(
    ("scheme", "driver", "remedy"),
    [
        ("postgres", "psycopg", r"warmer\[postgres\]"),
        ("mysql", "pymysql", r"warmer\[mysql\]"),
        ("mariadb", "pymysql", r"warmer\[mysql\]"),
        ("mysql+mysqlconnector", "mysql", "mysql-connector-python"),
    ],
)
def test_a_missing_driver_says_what_to_install(sqlite, monkeypatch, scheme, driver, remedy):
    monkeypatch.setitem(sys.modules, driver, None)
    things = sqlite.cache(url=f"{scheme}://me:hunter22@127.0.0.1:1/shop")
    with pytest.raises(WarmerError, match=remedy):
        things.origins.prepare(things.cache)


@pytest.mark.parametrize(
    "url", [None, "hunter22", "postgresql://me:hunter22@127.0.0.1:x", "x://me:hunter22@h"]
)
def test_a_bad_url_is_refused_without_being_quoted(sqlite, url):
    with pytest.raises(WarmerError, match="url") as caught:
        sqlite.cache(url=url).load(1)
    assert "hunter22" not in str(caught.value)
