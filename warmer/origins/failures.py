"""Whose fault a failed load is: the answer decides between retrying key by key and leaving off."""

import enum

from warmer.errors import InvalidKey, InvalidValue, RetryAfter, Unavailable, WarmerError


class Blame(enum.Enum):
    OUTAGE = "outage"  # other keys would fail too
    KEY = "key"  # the origin is well
    UNKNOWN = "unknown"


class BadKey(WarmerError):
    """The origin answered, but this key cannot be loaded."""


class OriginError(WarmerError):
    """A call failed. The message holds no secret."""

    def __init__(self, message: str, blame: Blame = Blame.UNKNOWN) -> None:
        super().__init__(message)
        self.blame = blame


class OriginTimeout(WarmerError, TimeoutError):
    """A call outlasted its origin's `timeout`."""

    @classmethod
    def after(cls, origin: str, seconds: float) -> "OriginTimeout":
        return cls(f"origin {origin!r} did not answer within {seconds:g}s")


# By name, so that no driver or client need be imported. The nearest class of an error decides.
_BY_CLASS_NAME = {
    "DataError": Blame.KEY,
    "JSONDecodeError": Blame.UNKNOWN,  # in `requests` it is an OSError too
    "CardinalityViolation": Blame.UNKNOWN,  # ProgrammingErrors that depend on the data
    "RaiseException": Blame.UNKNOWN,
    "OperationalError": Blame.OUTAGE,
    "InterfaceError": Blame.OUTAGE,
    "ProgrammingError": Blame.OUTAGE,
    "DisconnectionError": Blame.OUTAGE,
    "TransportError": Blame.OUTAGE,
    "ClientConnectionError": Blame.OUTAGE,
    "ConnectionError": Blame.OUTAGE,
    "TimeoutError": Blame.OUTAGE,
    "OSError": Blame.OUTAGE,
    "ImportError": Blame.OUTAGE,
}
# SQLite reports these as OperationalError or OverflowError, though one key or row is the cause.
_SQLITE_DATA_FAULTS = ("malformed JSON", "integer overflow", "decode to UTF-8", "convert to SQLite INTEGER")
_MAX_CAUSES = 5


def blame(error: BaseException) -> Blame:
    """Classifies an error, or else the errors that it was raised from."""
    for _ in range(_MAX_CAUSES):
        verdict = _classify(error)
        if verdict is not None:
            return verdict
        if error.__cause__ is None:
            break
        error = error.__cause__
    return Blame.UNKNOWN


def blame_status(status: int) -> Blame:
    if status in (401, 408, 429, 502, 503, 504):
        return Blame.OUTAGE
    return Blame.KEY if 400 <= status < 500 and status not in (403, 404) else Blame.UNKNOWN


def _classify(error: BaseException) -> Blame | None:
    if isinstance(error, OriginError):
        return error.blame
    if isinstance(error, BadKey | InvalidKey | InvalidValue):
        return Blame.KEY
    if isinstance(error, RetryAfter) or (isinstance(error, Unavailable) and error.reason != "error"):
        return Blame.OUTAGE
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    if isinstance(status, int) and status >= 400:
        return blame_status(status)
    for kind in type(error).__mro__:
        name = kind.__name__
        if name in ("OperationalError", "OverflowError") and any(
            fault in str(error.args[:1]) for fault in _SQLITE_DATA_FAULTS
        ):
            return Blame.KEY
        if name in _BY_CLASS_NAME:
            return _BY_CLASS_NAME[name]
    return None
