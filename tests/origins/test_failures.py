import sqlite3
import urllib.error

import django.core.exceptions
import django.http
import fastapi
import httpx
import psycopg
import pytest
import requests
import sqlalchemy.exc
import werkzeug.exceptions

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


def upstream(status):
    return httpx.HTTPStatusError("", request=None, response=httpx.Response(status))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (TimeoutError(), Blame.OUTAGE),
        (caused_by(ConnectionResetError()), Blame.OUTAGE),
        (httpx.ReadTimeout(""), Blame.OUTAGE),
        (psycopg.errors.AdminShutdown(), Blame.OUTAGE),
        (psycopg.errors.UndefinedTable(), Blame.BROKEN),
        (sqlalchemy.exc.InterfaceError("", {}, None), Blame.OUTAGE),
        (sqlite3.OperationalError("database is locked"), Blame.OUTAGE),
        (Unavailable("inner", "breaker"), Blame.OUTAGE),
        (BadKey(), Blame.KEY),
        (InvalidValue(), Blame.KEY),
        (psycopg.errors.NumericValueOutOfRange(), Blame.KEY),
        (OverflowError("Python int too large to convert to SQLite INTEGER"), Blame.KEY),
        (urllib.error.HTTPError("", 422, "", None, None), Blame.KEY),
        (httpx.HTTPStatusError("", request=None, response=httpx.Response(500)), Blame.SERVER_ERROR),
        (psycopg.errors.CardinalityViolation(), Blame.UNKNOWN),
        (KeyError(1), Blame.UNKNOWN),
        (FileNotFoundError(), Blame.UNKNOWN),
        (PermissionError(), Blame.UNKNOWN),
        (ModuleNotFoundError(), Blame.BROKEN),
        (sqlite3.OperationalError("no such column: price"), Blame.BROKEN),
        (sqlite3.OperationalError("(1267, 'Illegal mix of collations')"), Blame.KEY),
        (
            sqlalchemy.exc.OperationalError("SELECT 'refused'", {}, psycopg.errors.AdminShutdown()),
            Blame.OUTAGE,
        ),
        (sqlalchemy.exc.TimeoutError(), Blame.OUTAGE),
        (sqlalchemy.exc.NoResultFound(), Blame.NOT_FOUND),
        (ConnectionRefusedError(), Blame.UNREACHABLE),
        (caused_by(httpx.ConnectError("")), Blame.UNREACHABLE),
        (urllib.error.URLError(ConnectionRefusedError()), Blame.UNREACHABLE),
        (ExceptionGroup("", [TimeoutError()]), Blame.OUTAGE),
        (requests.ReadTimeout(), Blame.OUTAGE),
        (requests.TooManyRedirects(), Blame.UNKNOWN),
        *[(upstream(status), Blame.NOT_FOUND) for status in (404, 410)],
        *[(upstream(status), Blame.OUTAGE) for status in (401, 408, 429, 503)],
        (upstream(403), Blame.SERVER_ERROR),
        *[(fastapi.HTTPException(status), Blame.ANSWER) for status in (307, 400, 401, 403, 429)],
        (fastapi.HTTPException(404), Blame.NOT_FOUND),
        (fastapi.HTTPException(503), Blame.OUTAGE),
        (werkzeug.exceptions.Forbidden(), Blame.ANSWER),
        (werkzeug.exceptions.Gone(), Blame.NOT_FOUND),
        (werkzeug.exceptions.HTTPException(response=werkzeug.Response(status=402)), Blame.ANSWER),
        (django.http.Http404(), Blame.NOT_FOUND),
        (django.core.exceptions.ObjectDoesNotExist(), Blame.NOT_FOUND),
        (django.core.exceptions.PermissionDenied(), Blame.ANSWER),
        (caused_by(django.http.Http404()), Blame.UNKNOWN),
        (type("Revoked", (Exception,), {"status_code": 403})(), Blame.UNKNOWN),
    ],
    ids=lambda value: type(value).__name__,
)
def test_errors_are_blamed_on_the_origin_or_the_key(error, expected):
    assert blame(error) is expected


def test_a_cache_may_name_its_own_answers_and_outages():
    assert blame(TimeoutError(), answer_on=(OSError,)) is Blame.ANSWER
    assert blame(caused_by(KeyError()), outage_on=(LookupError,)) is Blame.OUTAGE
    assert blame(upstream(404), outage_on=(httpx.HTTPError,)) is Blame.OUTAGE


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
