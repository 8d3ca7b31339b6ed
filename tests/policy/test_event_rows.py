import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from warmer.config import EventSettings, KeySet, OriginSettings, PolledQuery
from warmer.errors import WarmerError
from warmer.policy import calendar
from warmer.policy.event_rows import Row, read_rows, row_event, row_name
from warmer.policy.listings import MOST_OPEN, make_listing, next_look

EVENT = EventSettings(
    "sales",
    {"price": KeySet(sql="q")},
    timezone=ZoneInfo("Europe/Berlin"),
    lead=600,
    hold=3600,
    table=PolledQuery(OriginSettings("db"), "q"),
)
COLUMNS = ["id", "starts_at", "ends_at"]
MIDNIGHT = datetime(2027, 11, 10, 23, tzinfo=UTC).timestamp()  # in Berlin
NOW = datetime(2027, 1, 1, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "start",
    [
        datetime(2027, 11, 10, 23, tzinfo=UTC),
        datetime(2027, 11, 11),
        date(2027, 11, 11),
        "2027-11-11",
        "2027-11-11 00:00:00.000000",
        "2027-11-10T23:00:00Z",
        "2027-11-11 07:00:00+08",
        "2027-11-10T18:00-05:00",
        int(MIDNIGHT),
        MIDNIGHT,
        Decimal(int(MIDNIGHT)),
        str(int(MIDNIGHT)),
    ],
    ids=repr,
)
def test_a_time_is_read_as_databases_hold_it_and_no_end_means_the_hold(start):
    for columns, cells in (COLUMNS, [7, start, None]), (["STARTS_AT", "ID"], [start, 7]):
        (row,), faults = read_rows(EVENT, columns, [cells], NOW)
        assert (row[:3], faults) == ((7, MIDNIGHT, MIDNIGHT + 3600), [])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([8, None, MIDNIGHT], "sales[8]: starts_at is NULL"),
        ([8, MIDNIGHT, MIDNIGHT - 1], "sales[8]: ends_at is before starts_at"),
        ([8, MIDNIGHT, "2020-01-01"], "sales[8]: ends_at is before starts_at"),
        ([8, MIDNIGHT, "infinity"], "sales[8]: ends_at is 'infinity'"),
        ([8, MIDNIGHT, date(9999, 12, 31)], "sales[8]: ends_at '9999-12-31' is too far from today"),
        ([8, "2027-10-31 02:30", None], "sales[8]: starts_at '2027-10-31 02:30' is ambiguous"),
        ([8, datetime(2027, 3, 28, 2, 30), None], "a clock change skips it"),
        ([8, MIDNIGHT * 1000, None], "is not in seconds since 1970"),
        ([8, 2461720.5, None], "is not in seconds since 1970"),
        ([8, float("nan"), None], "is not in seconds since 1970"),
        ([8, "soon\x1b", None], "starts_at 'soon\\x1b' is not a time"),
        ([None, MIDNIGHT, None], "a row of sales: its id is NULL"),
        ([1.5, MIDNIGHT, None], "its id is a float"),
        (["x" * 201, MIDNIGHT, None], "its id is longer than 200"),
    ],
)
def test_a_bad_row_has_a_fault_and_stops_no_other(cells, expected):
    (row,), (fault,) = read_rows(EVENT, COLUMNS, [cells, [7, MIDNIGHT, None]], NOW)
    assert row.id == 7 and expected in fault


def test_rows_that_share_an_id_are_refused_unless_all_but_one_are_over():
    result = [[7, MIDNIGHT, None], ["7", MIDNIGHT + 1, None], [8, MIDNIGHT, None], [8, NOW - 9999, None]]
    (row,), faults = read_rows(EVENT, COLUMNS, result, NOW)
    assert (row.id, faults) == (8, ["sales[7]: 2 rows have this id (give each its own)"])


def test_the_faults_of_past_years_are_let_be():
    result = [[1, None, "2020-01-01"], [2, "2020-10-25 02:30", None], [None, "2020-01-02", "2020-01-01"]]
    assert read_rows(EVENT, COLUMNS, result, NOW) == ([], [])


def test_a_query_without_the_columns_fails_as_a_whole():
    with pytest.raises(WarmerError, match="selects id, begins; it needs one id, one starts_at"):
        read_rows(EVENT, ["id", "begins"], [[7, MIDNIGHT]], NOW)


def test_names_are_printable_and_tell_ids_apart():
    ids = [7, "a b", "双十一", "a]\n\x1b\u202e\ud800", "a%5D", "a]", uuid.UUID(int=7), b"\x00\xff"]
    names = [row_name("sales", each) for each in ids]
    assert names[:3] == ["sales[7]", "sales[a b]", "sales[双十一]"]
    assert len(set(names)) == len(ids) and all(name.isprintable() and name.count("]") == 1 for name in names)


def test_one_sale_ends_at_the_very_instant_at_which_the_next_starts():
    times = "2027-11-11 00:00:00.100001", "2027-11-11 09:00:00.700003", "2027-11-12"
    rows, _ = read_rows(EVENT, COLUMNS, [[1, *times[:2]], [2, *times[1:]]], NOW)
    first, second = (calendar.open_occurrences(row_event(EVENT, r), r.starts_at)[0] for r in rows)
    assert first.ends_at == second.starts_at == rows[1].starts_at


def test_of_thousands_of_future_rows_only_the_nearest_are_listed():
    rows = [Row(day, NOW + 86400 * day, NOW + 86400 * day + 60) for day in range(1, 5000)]
    listing = make_listing(EVENT, rows, [], [], NOW, NOW)
    assert ([row.id for row in listing.rows], listing.coming, listing.faults) == ([*range(1, 21)], 4999, ())


def test_rows_past_the_limit_are_refused_by_name_once_their_lead_is_near():
    rows = [Row(n, NOW + 2000, NOW + 3000) for n in range(MOST_OPEN + 3)]
    assert make_listing(EVENT, rows, [], [], NOW, NOW).faults == ()
    listing = make_listing(EVENT, rows, [], [], NOW + 1400, NOW + 1400)
    assert len(listing.rows) == MOST_OPEN
    assert listing.faults[0].startswith("sales[100] and 2 later rows: only 100 rows can be in their lead")


def test_a_listing_remembers_since_when_a_row_is_as_it_is_and_rows_that_have_ended():
    rows = [Row(n, NOW, NOW + 100 * n) for n in (1, 2, 3, 4)]
    earlier = make_listing(EVENT, rows, [], [], NOW, NOW).rows
    later = make_listing(EVENT, [rows[1], rows[2]._replace(details="x")], [], earlier, NOW + 150, NOW + 150)
    assert [(row.id, row.seen_at - NOW) for row in later.rows] == [(1, 0), (2, 0), (3, 150)]


def test_the_table_is_looked_at_before_and_after_each_start_and_end():
    looks, at = [], 0.0
    while at := next_look([Row(1, 100, 200)], at):
        looks.append(at)
    assert looks == [95, 100.2, 195, 200.2]
