"""What a query reads, from its text and a made-up catalogue. `tests/follow` tries routes on databases."""

import pytest

from warmer.keys import KeySchema
from warmer.queries import reading
from warmer.queries.relations import Column, Functions, Relation


class Catalogue:
    functions = Functions(
        volatile=frozenset({"random"}), aggregates=frozenset({"jsonb_agg", "json_group_array"})
    )

    def __init__(self, dialect):
        self.dialect = dialect

    def names(self):
        return [("", "a"), ("", "b")]

    def relation(self, name, schema=""):
        names = {"a": "id b_id x y year data", "b": "id z"}.get(name, "").split()
        columns = [Column(each, "integer", "numeric", frozenset({"int"})) for each in names]
        columns += [
            Column(f"{name}_float", "real"),
            Column(f"{name}_part", "numeric", "numeric", frozenset({"int"})),
        ]
        return Relation(name, "table", "public", tuple(columns), (frozenset({"id"}),)) if names else None


def read(query, dialect="postgresql", many=False):
    found = reading(query, KeySchema({"id": "int"}), Catalogue(dialect), many)
    assert found.readable and not found.unknown_columns and not found.unknown_tables
    return found


@pytest.mark.parametrize(
    ("query", "watched"),
    [
        ("SELECT count(*) FROM a", ""),
        ("SELECT 1 WHERE EXISTS (SELECT * FROM a WHERE x = 1)", "x"),
        ("SELECT x FROM (SELECT * FROM a) t", "x"),
        ("SELECT x FROM (SELECT DISTINCT x, y FROM a) t", "x y"),
        ("SELECT x FROM (SELECT x, y FROM a ORDER BY 2 LIMIT 1) t", "x y"),
        ("SELECT x FROM (SELECT x, y AS w FROM a ORDER BY w LIMIT 1) t", "x y"),
        ('SELECT x FROM (SELECT x, y FROM a ORDER BY 2 COLLATE "C" LIMIT 1) t', "x y"),
        ("SELECT x FROM (SELECT x, y FROM a GROUP BY 1, 2) t", "x y"),
        ("SELECT x FROM (SELECT x, y FROM a GROUP BY ROLLUP (1, 2)) t", "x y"),
        ("SELECT x FROM (SELECT x, y FROM a UNION SELECT 1, 2) t", "x y"),
        ("SELECT second FROM a t (first, second)", "b_id"),
        ("SELECT 1 FROM a NATURAL JOIN b", "id"),
        ("SELECT x, count(*) FROM a GROUP BY x ORDER BY count", "x"),
        ("SELECT rank() OVER w FROM a WINDOW w AS (PARTITION BY x ORDER BY y)", "x y"),
        ("SELECT count(*) FILTER (WHERE x > 0), mode() WITHIN GROUP (ORDER BY y) FROM a", "x y"),
        ("SELECT (SELECT y FROM generate_series(1, x) g), user, current_date FROM a", "x y"),
        ("SELECT coalesce(data -> 'k', f(x -> 'k')), other.g(y) FROM a", "data x y"),
        ("SELECT date_trunc(year, x), date_part(data, x) FROM a", "year x data"),
        ("SELECT * FROM a", None),
        ("SELECT * FROM (SELECT a.* FROM a) t", None),
        ("SELECT to_jsonb(a) FROM a", None),
        ("SELECT to_jsonb(t) FROM (SELECT x FROM a) t", "x"),
        ("SELECT json_agg(t.*) FROM a t", None),
        ("SELECT (t).x FROM a t", None),
        ("SELECT (SELECT to_jsonb(t) FROM generate_series(1, 2) g) FROM a t", None),
        ("SELECT xmin FROM a", None),
    ],
)
def test_a_query_watches_the_columns_that_can_change_its_result(query, watched):
    (mention,) = [each for each in read(query).mentions if each.table.name == "a"]
    assert mention.watched == (None if watched is None else set(watched.split()))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT 1 FROM a WHERE id NOT IN :keys",
        "SELECT 1 FROM a WHERE NOT id = :id",
        "SELECT 1 FROM a WHERE (id = :id) IS NOT TRUE",
        "SELECT 1 FROM a WHERE id = :id IS FALSE",
        "SELECT 1 FROM a WHERE id IN (:id, 1)",
        "SELECT 1 FROM a WHERE x = 1 AND id = :id OR y = 2",
        "SELECT id = :id FROM a",
        "SELECT (SELECT 1 WHERE a.id = :id) FROM a",
        "SELECT :id IN (SELECT id FROM a)",
        "SELECT 1 WHERE :id = (SELECT id FROM a)",
        "SELECT 1 FROM a WHERE id = ALL (SELECT :id WHERE false)",
        "SELECT 1 FROM a WHERE EXISTS (SELECT 1 WHERE a.id = :id HAVING true)",
        "SELECT 1 FROM a WHERE EXISTS (SELECT 1 WHERE a.id = :id UNION SELECT 1)",
        "SELECT 1 FROM a LEFT JOIN LATERAL (SELECT a.id AS k) t ON t.k = :id",
        "SELECT 1 FROM a FULL JOIN (SELECT :id AS id) t USING (id)",
        "SELECT 1 FROM (SELECT x FROM a OFFSET 1) t WHERE x = :id",
        "SELECT 1 FROM (SELECT x FROM a FETCH FIRST 1 ROW ONLY) t WHERE x = :id",
        "SELECT 1 FROM ((SELECT x FROM a) LIMIT 1) t WHERE x = :id",
        "SELECT 1 FROM (SELECT x FROM a UNION SELECT 1 LIMIT 1) t WHERE x = :id",
        "SELECT 1 FROM (SELECT x FROM a UNION SELECT id FROM b LIMIT 1) t WHERE x = :id",
        "SELECT 1 FROM (SELECT x FROM a UNION SELECT b_part FROM b) t WHERE x::int = :id",
        "SELECT n FROM (SELECT x, count(*) AS n FROM a GROUP BY CUBE (x)) t WHERE x = :id",
        "SELECT n FROM (SELECT x, sum(y) OVER w AS n FROM a WINDOW w AS (PARTITION BY y)) t WHERE x = :id",
        "SELECT 1 FROM (SELECT DISTINCT ON (x) y AS x, x AS w FROM a) t WHERE w = :id",
        "SELECT 1 FROM (SELECT g.*, x FROM a, json_each(data) g) t (k, v) WHERE k = :id",
        "SELECT (SELECT 1 FROM json_each(data) g WHERE y = :id) FROM a",
    ],
)
def test_a_key_that_does_not_decide_which_rows_count_gives_no_route(query):
    assert [each.route for each in read(query).mentions if each.table.name == "a"] == [None]


@pytest.mark.parametrize(
    "inner",
    [
        "SELECT x, max(y) FROM a",
        "SELECT x, (SELECT sum(y) FROM b) FROM a",
        "SELECT x, json_group_array(y) FROM a",
        "SELECT x, y AS w FROM a GROUP BY w",
    ],
)
def test_sqlites_bare_columns_come_from_any_row_of_a_group(inner):
    assert read(f"SELECT * FROM ({inner}) WHERE x = :id", "sqlite").mentions[0].route is None


@pytest.mark.parametrize(
    ("query", "steady"),
    [
        ("SELECT y FROM a WHERE id = :id", True),
        ("SELECT y, z FROM a LEFT JOIN b ON b.id = b_id WHERE x = :id ORDER BY y, a.id", True),
        ("SELECT y FROM a WHERE x = :id ORDER BY y", True),
        ("SELECT y, count(*) AS n FROM a GROUP BY y ORDER BY 2, 1 LIMIT 3", True),
        ("SELECT sum(x), jsonb_agg(y ORDER BY id), string_agg(data, ',' ORDER BY data) FROM a", True),
        ("SELECT ARRAY(SELECT y FROM a ORDER BY id), EXISTS (SELECT z FROM b LIMIT 1)", True),
        ("SELECT y FROM a WHERE x = :id", False),
        ("SELECT id, y FROM a WHERE x = :id ORDER BY y", False),
        ("SELECT y, z FROM a JOIN b ON b.z = b_id ORDER BY b.id", False),
        ("SELECT (SELECT y FROM a ORDER BY x LIMIT 1)", False),
        ("SELECT json_agg(y) FROM a", False),
        ("SELECT jsonb_agg(y ORDER BY x) FROM a", False),
        ("SELECT ARRAY(SELECT y FROM a)", False),
        ("SELECT sum(a_float) FROM a", False),
        ("SELECT DISTINCT ON (x) x, y FROM a ORDER BY x", False),
        ("SELECT id, lag(y) OVER (ORDER BY x) FROM a ORDER BY id", False),
        ("SELECT now()", False),
        ("SELECT CURRENT_DATE", False),
        ("SELECT 'today'::date", False),
        ("SELECT date()", False),
        ("SELECT random()", False),
        ("SELECT :as_of", False),
    ],
)
def test_a_list_is_steady_if_neither_the_clock_nor_the_order_of_reading_shows(query, steady):
    assert read(query, many=True).steady is steady
