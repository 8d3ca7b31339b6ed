"""Small runs, which show that the benchmarks still do their work. Their figures are not judged."""

import pytest

from benchmarks.following.bulk import bulk
from benchmarks.following.delay import measure
from benchmarks.following.speed import speed
from benchmarks.following.trace import Sight, furthest_behind, trace
from drills.query_log import Call, most_at_once, parse

needs_postgres = pytest.mark.usefixtures("postgres_url")

LOG = """\
1.000 7 [shop] LOG:  statement: BEGIN
1.001 7 [shop] LOG:  execute <unnamed>: SELECT id FROM products WHERE id = ANY($1)
1.001 7 [shop] DETAIL:  parameters: $1 = '{1,2,3}'
1.002 8 [] LOG:  statement: SELECT xid FROM warmer_feed.changes
1.003 9 [aside] LOG:  execute _pg3_0: SELECT id FROM products WHERE id = $1
1.003 9 [aside] DETAIL:  Parameters: $1 = '4'
1.004 7 [shop] LOG:  statement: ROLLBACK
1.005 9 [aside] LOG:  statement: UPDATE products SET price = 1
1.006 7 [shop] LOG:  statement: SELECT id FROM products
"""


def test_calls_are_read_from_the_servers_log_without_polls_and_writes():
    calls = parse(LOG)
    assert calls == [
        Call("shop", 1.001, 1.004, 3),
        Call("aside", 1.003, 1.005, 1),
        Call("shop", 1.006, 1.006, 0),
    ]
    assert most_at_once(calls) == 2


@pytest.mark.parametrize(("price", "ended", "behind"), [(0, 9, 0), (0, 25, 15), (1, 25, 5), (2, 25, 0)])
def test_a_read_is_behind_from_the_first_commit_that_it_lacks(price, ended, behind):
    assert furthest_behind([Sight(1, price, False, ended), Sight(2, 0, False, 99)], {1: [10, 20]}) == behind


def test_every_write_is_timed_to_its_arrival():
    rows = measure(5, sqlite=True)
    assert len(rows) == 6
    assert not any("inf" in row.figure for row in rows)


@needs_postgres
def test_on_a_trace_only_first_reads_wait_for_a_long_ttl():
    rows = trace([key % 50 for key in range(200)], ttl=0.1)
    figures = {row.work: row.its_figure for row in rows if row.beside == "warmer, ttl 1 d alone"}
    assert (figures["Reads that waited"], figures["Keys loaded"]) == ("25%", "50 keys")


@needs_postgres
def test_a_bulk_update_fails_no_read():
    assert bulk(size=500, rate=20, lead_in=0)[0].met


@needs_postgres
def test_the_feeds_speed_is_taken_for_each_shape_of_write():
    assert len(speed(size=20, rounds=1)) == 4
