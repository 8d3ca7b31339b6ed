"""The log of beat, workers and Flower: lines for people, or one JSON object a line."""

import enum
import json
import logging
import warnings
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from warmer.cli.common import printable


class LogFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


class LogLevel(enum.StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


LogFormatOption = Annotated[
    LogFormat, typer.Option(envvar="WARMER_LOG_FORMAT", case_sensitive=False, help="How log lines look.")
]
LogLevelOption = Annotated[
    LogLevel,
    typer.Option(envvar="WARMER_LOG_LEVEL", case_sensitive=False, help="debug adds a line for each task."),
]

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:
        """One without a traceback is there for error trackers, and would only repeat the message."""
        return super().formatException(ei) if ei[2] else ""


class TextFormatter(_Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that a key with a line break in it cannot pass for a record.
        return printable(super().format(record)).replace("\n", "\n    ")


class JsonFormatter(_Formatter):
    def __init__(self, part: str) -> None:
        super().__init__()
        self._part = part

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "part": self._part,
            "pid": record.process,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.name.partition(".")[0] == "warmer":  # what libraries attach may hold anything
            extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
            entry |= {name: value for name, value in extra.items() if name not in entry}
        if record.exc_info and (exception := self.formatException(record.exc_info)):
            entry["exception"] = exception
        return json.dumps(entry, default=str)


class _Repeats(logging.Filter):
    """Lets a message through twice a minute at most, for a broker that fails the same way again and again."""

    _last = ("", 0.0)

    def filter(self, record: logging.LogRecord) -> bool:
        message, at = self._last
        if record.getMessage() == message and record.created < at + 30:
            return False
        self._last = record.getMessage(), record.created
        return True


def configure(part: str, style: LogFormat, level: LogLevel) -> None:
    """Libraries show warnings and worse, since at INFO they log each task and each URL."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(part) if style is LogFormat.JSON else TextFormatter())
    chosen = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(handlers=[handler], level=max(chosen, logging.WARNING), force=True)
    logging.captureWarnings(True)
    # Printed at each reconnection, about a setting that makes no difference to nudges.
    warnings.filterwarnings("ignore", r"\s*In Celery 5.1 we introduced")
    logging.getLogger("celery.worker.consumer.consumer").filters = [_Repeats()]
    # `warmer up` waits for the "ready" lines, so those pass at any level.
    logging.getLogger("warmer").setLevel(min(chosen, logging.INFO))
    handler.addFilter(lambda record: record.levelno >= chosen or getattr(record, "event", "") == "ready")
    if level is LogLevel.DEBUG:
        logging.getLogger("celery").setLevel(logging.INFO)
