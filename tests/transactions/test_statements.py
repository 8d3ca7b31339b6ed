import pytest

from warmer.transactions.statements import Effect, effects_of

STATEMENTS = {
    "READ": [
        'SELECT "p"."updated_at", "p"."shared", "p"."format" FROM "p"',
        "select 1;",
        "(SELECT 1) UNION (SELECT 2)",
        "/* update */ -- delete\n SELECT 1",
        "SELECT 'a; delete from p', $x$; update$x$, 'for update', E'\\'; drop'",
        'SELECT p.into, "into" FROM p WHERE a = %(into)s',
        "SELECT 1 INTO @one",
        "WITH a AS (SELECT p.update, last_update FROM p WHERE b = %(delete)s) SELECT * FROM a",
        "SET LOCAL statement_timeout = 5",
        "SHOW search_path",
        "PRAGMA table_info(p)",
        "EXPLAIN ANALYZE SELECT 1",
        "DECLARE c CURSOR FOR SELECT 1",
        "COPY (SELECT * FROM p) TO STDOUT",
        "VALUES (1)",
    ],
    "LOCK": [
        "SELECT * FROM p FOR UPDATE",
        "SELECT * FROM p\nFOR NO KEY UPDATE OF p SKIP LOCKED",
        "WITH a AS (SELECT * FROM p FOR UPDATE) SELECT * FROM a",
        "SELECT * FROM p LOCK IN SHARE MODE",
        "LOCK TABLE p",
    ],
    "WRITE": [
        "INSERT INTO p VALUES (1)",
        "  update p set a = 1",
        "/* app */ -- select\nDELETE FROM p",
        "WITH a AS (UPDATE p SET b = 1 RETURNING *) SELECT * FROM a",
        "WITH a AS (SELECT 1) DELETE FROM p",
        "WITH a AS (SELECT 1) REPLACE INTO p SELECT * FROM a",
        "SELECT * INTO q FROM p",
        "EXPLAIN ANALYZE UPDATE p SET a = 1",
        "COPY p FROM STDIN",
        "COPY (DELETE FROM p RETURNING *) TO STDOUT",
        "CREATE TABLE q (a int)",
        "TRUNCATE p",
        "CALL reprice()",
        "DO $$ BEGIN COMMIT; END $$",
        "BEGIN reprice(); END;",
        "CREATE TRIGGER t AFTER INSERT ON p BEGIN DELETE FROM q; END;",
        "/* a /* nested */ comment */ UPDATE p SET a = 1",
        "{call reprice}",
    ],
    "BEGIN": ["BEGIN", "begin immediate", "START TRANSACTION READ ONLY"],
    "COMMIT": ["COMMIT", "end;", "COMMIT AND NO CHAIN"],
    "ROLLBACK": ["ROLLBACK", "abort"],
    "SAVEPOINT": ['SAVEPOINT "s1"', "RELEASE SAVEPOINT s1"],
    "ROLLBACK_TO_SAVEPOINT": ['ROLLBACK TO SAVEPOINT "s1"', "rollback transaction to s1"],
    "READ WRITE": ["SELECT 1; UPDATE p SET a = 1"],
    "BEGIN WRITE COMMIT": ["BEGIN; UPDATE p SET a = 1; COMMIT"],
    "BEGIN READ": ["START TRANSACTION WITH CONSISTENT SNAPSHOT"],
    "COMMIT BEGIN": ["COMMIT AND CHAIN"],
    "": ["", "-- nothing"],
}


@pytest.mark.parametrize(
    ("sql", "names"), [(sql, names) for names in STATEMENTS for sql in STATEMENTS[names]]
)
def test_a_statement_has_the_effects_that_its_text_shows(sql, names):
    assert effects_of(sql) == tuple(Effect[name] for name in names.split())
