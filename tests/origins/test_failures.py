import sqlite3
import urllib.error

import httpx
import psycopg
import pytest
import sqlalchemy.exc

from warmer.config.settings import OriginSettings, RedisSettings, Schedule
from warmer.errors import InvalidValue, Unavailable
from warmer.origins import BadKey, Blame, blame, describe

SCHEDULE = Schedule(
    RedisSettings("single", password="r3d", sentinel_password="watchword"),
    broker="sentinel://:brok%40er1@127.0.0.1:1;sentinel://:broker2@127.0.0.1:2",
    origins={
        "db": OriginSettings("db", "postgresql://me:p/ss w0rd@127.0.0.1/shop"),
        "api": OriginSettings(
            "api", "http://127.0.0.1?api_key=k3y-k3y", {"A": "Token t0ken", "Version": "2"}
        ),
    },
)


def caused_by(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (TimeoutError(), Blame.OUTAGE),
        (caused_by(ConnectionResetError()), Blame.OUTAGE),
        (httpx.ReadTimeout(""), Blame.OUTAGE),
        (psycopg.errors.AdminShutdown(), Blame.OUTAGE),
        (psycopg.errors.UndefinedTable(), Blame.OUTAGE),
        (sqlalchemy.exc.InterfaceError("", {}, None), Blame.OUTAGE),
        (sqlite3.OperationalError("database is locked"), Blame.OUTAGE),
        (Unavailable("inner", "breaker"), Blame.OUTAGE),
        (BadKey(), Blame.KEY),
        (InvalidValue(), Blame.KEY),
        (psycopg.errors.NumericValueOutOfRange(), Blame.KEY),
        (OverflowError("Python int too large to convert to SQLite INTEGER"), Blame.KEY),
        (urllib.error.HTTPError("", 422, "", None, None), Blame.KEY),
        (httpx.HTTPStatusError("", request=None, response=httpx.Response(500)), Blame.UNKNOWN),
        (psycopg.errors.CardinalityViolation(), Blame.UNKNOWN),
        (KeyError(1), Blame.UNKNOWN),
    ],
    ids=lambda value: type(value).__name__,
)
def test_errors_are_blamed_on_the_origin_or_the_key(error, expected):
    assert blame(error) is expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("r3d watchword brok@er1 broker2 p/ss w0rd k3y-k3y t0ken", "*** *** *** *** *** *** ***"),
        ("2 rows\n\x1b[31mred\x00", "2 rows ?[31mred?"),
        ("for 'http://u:p@ss@127.0.0.1:1/x?appid=abc&q=1'", "for 'http://***@127.0.0.1:1/x?appid=***&q=***'"),
        ("host=db password='a b' user=me", "host=db password=*** user=me"),
        ("sent Bearer abcdefgh.123", "sent Bearer ***"),
    ],
)
def test_a_description_is_one_printable_line_without_secrets(message, expected):
    assert describe(ValueError(message), SCHEDULE) == f"ValueError: {expected}"


def test_a_description_leaves_out_sql_parameters():
    error = sqlalchemy.exc.OperationalError("SELECT ?", ("private",), sqlite3.OperationalError("locked"))
    assert describe(error, SCHEDULE) == "OperationalError: (sqlite3.OperationalError) locked"


def test_a_description_is_short_and_never_empty():
    assert len(describe(ValueError("://x" * 250_000), SCHEDULE)) == 300
    assert describe(TimeoutError(), SCHEDULE) == "TimeoutError"
