import pytest

from warmer.keys import KeySchema
from warmer.queries import batching

ALL = ("sqlite", "postgresql", "mysql")
K, TEXT, PAIR = KeySchema({"k": "int"}), KeySchema({"k": "str"}), KeySchema({"k": "int", "j": "int"})
IN = "FROM t WHERE k IN :keys"


def cases(*queries, on=ALL, key=K):
    return [(query, dialect, key) for query in queries for dialect in on]


@pytest.mark.parametrize(
    ("query", "dialect", "key"),
    cases(
        f"SELECT * {IN} AND since <= :as_of AND (a OR b) ORDER BY n DESC;",
        f"SELECT DISTINCT K, n {IN}",
        f"(SELECT k {IN})",
        f"SELECT k, coalesce(a, b) AS c, made_up(n) AS d, 'LIMIT 1' AS e {IN} -- LIMIT 1",
        "SELECT id AS k FROM t WHERE (id IN (:keys))",
        "SELECT t.*, u.n FROM t LEFT JOIN u ON u.id = t.u WHERE t.k IN :keys",
        "SELECT t.k FROM t JOIN u ON u.t = t.k WHERE u.t IN :keys",
        "SELECT t.k FROM t JOIN u ON u.id = t.u AND t.k IN :keys",
        "SELECT t.k FROM t LEFT JOIN u USING (k) WHERE k IN :keys",
        "SELECT * FROM t LEFT JOIN u USING (k) WHERE t.k IN :keys",
        "SELECT u.k FROM t RIGHT JOIN u ON u.id = t.u WHERE u.k IN :keys",
        f"SELECT k, count(*) AS n {IN} GROUP BY k HAVING sum(n) > 1",
        "SELECT id AS k, a, sum(n) AS n FROM t WHERE id IN :keys GROUP BY a, 1",
        f"SELECT k, sum(n) OVER (PARTITION BY a, k ORDER BY n) AS s {IN}",
        f"SELECT k, rank() OVER (w ORDER BY n) AS s {IN} WINDOW w AS (PARTITION BY k)",
        f"SELECT k, (SELECT max(n) FROM u WHERE u.k = t.k ORDER BY 1 LIMIT 1) AS m {IN}",
        f"SELECT k {IN} AND n > (SELECT avg(n) FROM t)",
        f"SELECT * FROM (SELECT k, row_number() OVER (PARTITION BY k) AS rownum {IN}) x WHERE rownum < 3",
        f"WITH x AS (SELECT k AS id, sum(n) AS n {IN} GROUP BY k) SELECT id AS k FROM x JOIN u ON u.a = x.n",
        "WITH top AS (SELECT k FROM t ORDER BY n LIMIT 10) SELECT k FROM top WHERE k IN :keys",
        "SELECT k FROM (SELECT k FROM t UNION SELECT k FROM u) x WHERE k IN :keys",
    )
    + cases(
        "SELECT k FROM t WHERE k = ANY(:keys::bigint[])",
        f"SELECT DISTINCT ON (k) k, n {IN} ORDER BY k, n",
        f"SELECT k, count(*) FILTER (WHERE a) OVER (PARTITION BY k) AS n {IN}",
        "SELECT t.k, count(*) AS n FROM t JOIN u ON u.t = t.id WHERE t.k IN :keys GROUP BY t.id",
        "SELECT a.k, x.n FROM unnest(:keys::int[]) a(k), LATERAL (SELECT n FROM t WHERE t.k = a.k LIMIT 3) x",
        on=["postgresql"],
    )
    + cases(f"SELECT k, max(a, b) AS m {IN}", f"SELECT k, min(a, max(b, 0)) AS m {IN}", on=["sqlite"])
    + cases("SELECT lower(a) AS k FROM t WHERE LOWER(a) IN :keys", key=TEXT)
    + cases("SELECT k, j, sum(n) AS n FROM t WHERE (k, j) IN :keys GROUP BY j, k", key=PAIR),
)
def test_a_query_whose_rows_stay_apart_is_batched(query, dialect, key):
    found = batching(query, dialect, key)
    assert (found.obstacle, found.fault) == ("", "")


@pytest.mark.parametrize(
    ("query", "dialect", "key"),
    cases(
        f"SELECT k {IN} ORDER BY n LIMIT 10",
        f"SELECT k {IN} LIMIT 0",
        f"(SELECT k {IN}) LIMIT 3",
        f"SELECT * FROM (SELECT k {IN} LIMIT 3) x",
        f"SELECT * FROM (SELECT k {IN}) x LIMIT 3",
        f"SELECT k, count(*) AS n {IN}",
        f"SELECT count(*) AS n {IN}",
        f"SELECT k, (SELECT max(t.n)) AS n {IN}",
        f"SELECT k, sum(n) OVER () AS n {IN}",
        f"SELECT k, sum(count(*)) OVER () AS n {IN} GROUP BY k",
        f"SELECT k, sum(count(*)) OVER (PARTITION BY k) AS n {IN}",
        f"SELECT k {IN} ORDER BY rank() OVER (ORDER BY n)",
        f"SELECT k, rank() OVER w AS s {IN} WINDOW w AS (PARTITION BY a)",
        "SELECT t.k, rank() OVER (PARTITION BY u.k) AS s FROM t, u WHERE t.k IN :keys",
        f"SELECT k {IN} OR featured",
        f"SELECT k {IN} AND a OR b",
        "SELECT k FROM t WHERE k NOT IN :keys",
        "SELECT k FROM t WHERE NOT (k IN :keys)",
        "SELECT k FROM t WHERE (k IN :keys) IS FALSE",
        "SELECT k, k IN :keys AS chosen FROM t",
        f"SELECT k {IN} AND parent IN :keys",
        f"SELECT k {IN} UNION SELECT 0",
        f"SELECT k FROM u WHERE k IN (SELECT k {IN})",
        f"SELECT k FROM u WHERE EXISTS (SELECT 1 FROM (SELECT k {IN}) x)",
        f"WITH x AS (SELECT k {IN}) SELECT k, (SELECT count(*) FROM x) AS n FROM x",
        f"WITH x(j, k) AS (SELECT k, j {IN}) SELECT k FROM x",
        f"WITH t AS (SELECT k {IN}) SELECT k FROM u",
        "WITH a AS (SELECT k FROM b WHERE k IN :keys), b AS (SELECT k FROM a) SELECT 1 AS k",
        f"SELECT x.k FROM u LEFT JOIN (SELECT k {IN}) x ON x.k = u.k",
        "SELECT t.k FROM t LEFT JOIN u ON t.k IN :keys",
        "SELECT t.k FROM t JOIN u ON t.k IN :keys RIGHT JOIN v ON v.a = u.a",
        "SELECT v.k FROM t JOIN u ON k IN :keys JOIN v ON v.a = u.a",
        "SELECT u.k FROM t LEFT JOIN u USING (k) WHERE k IN :keys",
        "SELECT u.k FROM t LEFT JOIN u ON u.k = t.k WHERE t.k IN :keys",
        "SELECT u.* FROM t, u WHERE t.k IN :keys",
        "SELECT k FROM t WHERE parent IN :keys",
        "SELECT * FROM t WHERE parent IN :keys",
        f"SELECT parent AS k {IN}",
        f"SELECT k {IN}; SELECT 1",
        f"SELECT k {IN} AND ((",
        "CALL load(:keys)",
    )
    + cases(
        f"SELECT k {IN} OFFSET 1",
        f"SELECT k {IN} FETCH FIRST ROW ONLY",
        f"SELECT DISTINCT ON (a) k {IN}",
        f"SELECT k, sum(n) AS n {IN} GROUP BY ROLLUP (k)",
        f"SELECT k, sum(n) AS n {IN} GROUP BY GROUPING SETS ((k), ())",
        "SELECT k FROM t WHERE k > ANY(:keys)",
        "SELECT k FROM t WHERE k = ALL(:keys)",
        "SELECT k FROM t WHERE k = ANY(:keys::varchar(2)[])",
        "SELECT k, n FROM unnest(:keys::int[]) WITH ORDINALITY a(k, n)",
        'SELECT "K" AS k FROM t WHERE k IN :keys',
        on=["postgresql"],
    )
    + cases(
        f"SELECT k, max(n) AS n {IN} GROUP BY a",
        "SELECT id AS k, max(n) AS n FROM t WHERE id IN :keys GROUP BY k",
        f"SELECT k, group_concat(n) AS n {IN}",
        on=["sqlite", "mysql"],
    )
    + cases(
        *(f"SELECT k, {name}(n) AS n {IN}" for name in ("total", "json_group_array")),
        f"SELECT k, json_group_object(a, n) AS n {IN}",
        "SELECT k FROM (SELECT * FROM u JOIN t ON t.a = u.a WHERE t.k IN :keys)",
        on=["sqlite"],
    )
    + cases(
        *(f"SELECT k, {name}(n) AS n {IN}" for name in ("json_arrayagg", "bit_or", "std", "stddev_samp")),
        f"SELECT k, json_objectagg(a, n) AS n {IN}",
        f"SELECT k, sum(n) AS n {IN} GROUP BY k WITH ROLLUP",
        f"SELECT k, @n := @n + 1 AS n {IN}",
        f"SELECT k {IN} AND rownum() < 3",
        f"SELECT k {IN} /*! LIMIT 1 */",
        f"SELECT k {IN} /*M! LIMIT 1 */",
        f"SELECT k {IN} AND a XOR b",
        f"SELECT k {IN} AND a || b",
        "SELECT k FROM t WHERE a || b AND k IN :keys",
        "SELECT k FROM t WHERE a XOR b AND k IN :keys",
        on=["mysql", "mariadb"],
    )
    + cases(f"SELECT TOP 3 k {IN}", on=["mssql"])
    + cases(f"SELECT k {IN} AND ROWNUM < 3", on=["oracle"])
    + cases(f"SELECT k {IN}", on=["unheard_of"])
    + cases(
        "SELECT k FROM t WHERE lower(k) IN :keys",
        "SELECT k FROM t WHERE k COLLATE lax IN :keys",
        "SELECT t.k FROM t JOIN u ON u.k = t.k WHERE u.k IN :keys",
        key=TEXT,
    )
    + cases(
        "SELECT k, j FROM t WHERE (j, k) IN :keys",
        "SELECT k, j, sum(n) OVER (PARTITION BY k) AS n FROM t WHERE (k, j) IN :keys",
        key=PAIR,
    ),
)
def test_a_query_that_could_differ_in_a_batch_runs_a_key_at_a_time_with_a_remedy(query, dialect, key):
    found = batching(query, dialect, key)
    assert found.obstacle and found.remedy and not found.fault
