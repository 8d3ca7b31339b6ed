import pytest

from tests.origins.conftest import NOON
from warmer.config import PolledQuery
from warmer.errors import WarmerError


def poll(subject, sql):
    columns, rows = subject.origins.poll(PolledQuery(subject.cache.origin, sql), NOON)
    return columns, [tuple(row) for row in rows]


def test_each_poll_sees_the_present_rows(db):
    subject, sql = db.cache(), "SELECT max(id) AS n FROM items WHERE name LIKE '%';"
    assert poll(subject, sql) == (["n"], [(4,)])
    db.run("INSERT INTO items VALUES (5, 'pad', 9)")
    assert poll(subject, sql) == (["n"], [(5,)])
    assert poll(subject, "SELECT id FROM items WHERE id = 0") == ([], [])


def test_a_result_of_too_many_rows_is_refused_and_the_connection_still_works(db):
    subject = db.cache()
    with pytest.raises(WarmerError, match="more than 10,000 rows; select fewer"):
        poll(subject, "SELECT a.id FROM " + ", ".join(f"items {name}" for name in "abcdefg"))
    assert poll(subject, "SELECT count(*) FROM items")[1] == [(4,)]
