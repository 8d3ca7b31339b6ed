"""What a failed load says about its key, its cache and its origin.

Errors are known by the names of their classes, so that no framework, driver or client need be imported.
"""

import enum
import errno
import re
from collections.abc import Iterator

from warmer.errors import InvalidKey, InvalidValue, RetryAfter, Unavailable, WarmerError
from warmer.policy.cache_breaker import Reach
from warmer.policy.failures import Failure


class Blame(enum.Enum):
    NOT_FOUND = "not found"  # an answer: there is no such thing
    ANSWER = "answer"  # any other, such as "forbidden"
    UNREACHABLE = "unreachable"  # no connection could be made, so every cache of the origin would fail
    OUTAGE = "outage"  # other keys would fail too
    SERVER_ERROR = "server error"  # an outage that one key may cause, such as HTTP 500
    BROKEN = "broken"  # the cache's query or code is wrong for every key
    KEY = "key"  # the origin is well
    REJECTED = "rejected"  # by `validate`, which is there to keep the old value in use
    UNKNOWN = "unknown"

    @property
    def failure(self) -> Failure:
        if self in (Blame.NOT_FOUND, Blame.ANSWER):
            return Failure.ANSWER
        outage = self in (Blame.UNREACHABLE, Blame.OUTAGE, Blame.SERVER_ERROR, Blame.REJECTED)
        return Failure.OUTAGE if outage else Failure.ERROR

    @property
    def reach(self) -> Reach:
        if self is Blame.BROKEN:
            return Reach.CACHE
        return Reach.OUTAGE if self.failure is Failure.OUTAGE else Reach.KEY


class BadKey(WarmerError):
    """The origin answered, but this key cannot be loaded."""


class Rejected(InvalidValue):
    """`validate` did not accept a value."""


class OriginError(WarmerError):
    """A call failed. The message holds no secret."""

    def __init__(self, message: str, blame: Blame = Blame.UNKNOWN) -> None:
        super().__init__(message)
        self.blame = blame


class OriginTimeout(WarmerError, TimeoutError):
    """A call outlasted its `timeout`."""

    @classmethod
    def after(cls, origin: str, seconds: float) -> "OriginTimeout":
        return cls(f"origin {origin!r} did not answer within {seconds:g}s")


# An error's nearest class decides.
_BY_CLASS_NAME = {
    **dict.fromkeys(("Http404", "DoesNotExist", "ObjectDoesNotExist", "NoResultFound"), Blame.NOT_FOUND),
    "DataError": Blame.KEY,
    "JSONDecodeError": Blame.UNKNOWN,
    "CardinalityViolation": Blame.UNKNOWN,  # ProgrammingErrors that depend on the data
    "RaiseException": Blame.UNKNOWN,
    "TransactionManagementError": Blame.UNKNOWN,
    "ProgrammingError": Blame.BROKEN,
    "ImportError": Blame.BROKEN,
    **dict.fromkeys(("OperationalError", "InterfaceError", "DisconnectionError"), Blame.OUTAGE),
    **dict.fromkeys(("ConnectionError", "ClientConnectionError", "PostgresConnectionError"), Blame.OUTAGE),
    **dict.fromkeys(("TransportError", "ChunkedEncodingError", "IncompleteRead", "SSLError"), Blame.OUTAGE),
    **dict.fromkeys(("TimeoutError", "Timeout", "ReadTimeoutError", "QueryCanceledError"), Blame.OUTAGE),
    **dict.fromkeys(("ConnectionRefusedError", "gaierror", "ConnectError"), Blame.UNREACHABLE),
    **dict.fromkeys(("ConnectTimeout", "ConnectionTimeout", "ClientConnectorError"), Blame.UNREACHABLE),
}
# SQLite and MySQL call much an OperationalError that is no outage.
_BAD_DATA = re.compile(
    r"malformed JSON|integer overflow|decode to UTF-8|convert to SQLite INTEGER"
    r"|mix of collations|Incorrect \w+ value|Conversion from collation"
)
_BAD_QUERY = re.compile(r"no such (column|table|function)|syntax error|ambiguous column|Unknown column")
_NO_CONNECTION = re.compile(
    r"refused|Can't connect|connection failed|failed to resolve|could not translate host"
    r"|unable to open database",
    re.IGNORECASE,
)
# MySQL's drivers disagree on classes, and agree on the server's codes.
_MYSQL_DRIVERS = ("pymysql.", "MySQLdb", "mysql.connector.")
_MYSQL_CODES = {
    # Text that the column's character set cannot hold, and values that a function or a type cannot take.
    **dict.fromkeys((1267, 1270, 1271, 1292, 1300, 1366, 1411, 1525, 1690, 3141, 3854, 3988), Blame.KEY),
    **dict.fromkeys((1242, 1644), Blame.UNKNOWN),  # a subquery with two rows; SIGNAL
    # Names, rights and forms of a query.
    **dict.fromkeys((1052, 1054, 1055, 1064, 1111, 1140, 1142, 1143, 1146, 1222, 1235, 1241), Blame.BROKEN),
    **dict.fromkeys((1176, 1248, 1253, 1273, 1305, 1318, 1356, 1370, 1582, 1630, 1792), Blame.BROKEN),
    **dict.fromkeys((1040, 1045, 1053, 1205, 1213, 1317, 1927, 1969, 2006, 2013, 3024), Blame.OUTAGE),
    **dict.fromkeys((2002, 2003, 2005), Blame.UNREACHABLE),
}
_TWO_COLUMNS_COLLATIONS = re.compile(r"IMPLICIT\).*IMPLICIT\)")
# With these, an app tells its own client what it has decided.
_FRAMEWORK_ERRORS = (
    *("starlette.", "fastapi.", "werkzeug.", "rest_framework.", "ninja.", "litestar.", "falcon.", "sanic."),
    *("aiohttp.web", "tornado.web", "pyramid.httpexceptions", "webob.exc", "bottle"),
)
_DJANGO_ANSWERS = ("PermissionDenied", "BadRequest", "SuspiciousOperation")
_MAX_CAUSES = 8


def blame(error: BaseException, answer_on: tuple[type, ...] = (), outage_on: tuple[type, ...] = ()) -> Blame:
    """Classifies an error, or else the errors that it was raised from."""
    if isinstance(error, answer_on):
        return Blame.NOT_FOUND if _classify(error) is Blame.NOT_FOUND else Blame.ANSWER
    for each in causes(error):
        verdict = _classify(each)
        if isinstance(each, outage_on) and verdict is not Blame.UNREACHABLE:
            return Blame.OUTAGE
        if verdict:
            # Code that turns an answer into another error means that error.
            return Blame.UNKNOWN if each is not error and verdict.failure is Failure.ANSWER else verdict
    return Blame.UNKNOWN


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and then what it was raised from."""
    for _ in range(_MAX_CAUSES):
        yield error
        if isinstance(error, BaseExceptionGroup):  # as from a TaskGroup, whose first failure ends the rest
            cause: object = error.exceptions[0]
        else:
            cause = error.__cause__ or getattr(error, "reason", None)  # urllib's is its `reason`
        if not isinstance(cause, BaseException):
            return
        error = cause


def outage(error: BaseException) -> Blame:
    """For an error that is known to be one."""
    unreachable = _BY_CLASS_NAME.get(type(error).__name__) is Blame.UNREACHABLE
    return Blame.UNREACHABLE if unreachable or _NO_CONNECTION.search(_message(error)) else Blame.OUTAGE


def mysql_code(error: BaseException) -> int | None:
    error = getattr(error, "orig", error)
    if not type(error).__module__.startswith(_MYSQL_DRIVERS):
        return None
    return next((code for code in error.args[:1] if isinstance(code, int)), None)


def blame_status(status: int) -> Blame:
    """For the status with which a server has answered us."""
    if status in (404, 410):
        return Blame.NOT_FOUND
    if status in (401, 408, 429, 502, 503, 504):
        return Blame.OUTAGE
    if status == 403 or status >= 500:
        return Blame.SERVER_ERROR
    return Blame.KEY if status >= 400 else Blame.UNKNOWN


def _classify(error: BaseException) -> Blame | None:
    if isinstance(error, OriginError):
        return error.blame
    if isinstance(error, Rejected):
        return Blame.REJECTED
    if isinstance(error, BadKey | InvalidKey | InvalidValue):
        return Blame.KEY
    if isinstance(error, RetryAfter):
        return Blame.OUTAGE
    if isinstance(error, Unavailable):
        return Blame.SERVER_ERROR if error.reason == "error" else Blame.OUTAGE
    if verdict := _own_response(error) or _upstream_response(error):
        return verdict
    if isinstance(error, OSError) and error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
        return Blame.UNREACHABLE
    if verdict := _MYSQL_CODES.get(mysql_code(error) or 0):
        return Blame.BROKEN if _TWO_COLUMNS_COLLATIONS.search(_message(error)) else verdict
    for kind in type(error).__mro__:
        name = kind.__name__
        if name in ("OperationalError", "OverflowError") and _BAD_DATA.search(_message(error)):
            return Blame.KEY
        if name == "OperationalError" and _BAD_QUERY.search(_message(error)):
            return Blame.BROKEN
        if verdict := _BY_CLASS_NAME.get(name):
            return outage(error) if verdict is Blame.OUTAGE else verdict
    return None


def _own_response(error: BaseException) -> Blame | None:
    for kind in type(error).__mro__:
        if kind.__module__.startswith("django.") and kind.__name__ in _DJANGO_ANSWERS:
            return Blame.ANSWER
        if kind.__module__.startswith(_FRAMEWORK_ERRORS):
            status = _status(error, "status_code", "code", "status")
            if status is None:
                # As from `abort(response)`.
                return Blame.ANSWER if kind.__name__ in ("HTTPException", "RequestValidationError") else None
            return blame_status(status) if status in (404, 410) or status >= 500 else Blame.ANSWER
    return None


def _upstream_response(error: BaseException) -> Blame | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = _status(response, "status_code", "status", "code")
    if not isinstance(status, int):
        status = _status(error, "status", "status_code", "http_status")
        # A bare 403 may be the app's own word to its user, which no stale value must hide.
        if status and status < 500 and status != 429 and not hasattr(error, "headers"):
            return None
    return blame_status(status) if status and status >= 400 else None


def _status(holder: object, *names: str) -> int | None:
    values = (getattr(holder, name, None) for name in names)
    return next((value for value in values if isinstance(value, int) and 100 <= value < 600), None)


def _message(error: BaseException) -> str:
    """The driver's own words: SQLAlchemy adds the query and its parameters, which may say anything."""
    return str(getattr(error, "orig", error))[:1000]
