"""MySQL and MariaDB, through PyMySQL or MySQL Connector/Python."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from uuid import UUID

import sqlalchemy
from sqlalchemy import URL

from warmer.config.settings import OriginSettings
from warmer.origins.database import Query
from warmer.origins.failures import mysql_code
from warmer.origins.server import GRACE, Server
from warmer.origins.usercode import misconfigured

# Any bytes are valid Latin-1, whereas a binary literal is an error beside a column of UTF-8.
_BYTES = "_latin1 X%s"
_CANNOT_CONVERT = (1267, 1270, 1271, 3854, 3988)
_DUPLICATE_COLUMN = 1060
_STATEMENT_TIMEOUTS = (1969, 3024)  # MariaDB's and MySQL's


class MySql(Server):
    """Through PyMySQL."""

    install = "run: pip install 'warmer[mysql]'"
    uuid_type = False

    def __init__(self, origin: OriginSettings, url: URL) -> None:
        super().__init__(origin, url)
        sqlalchemy.event.listen(self._engine, "connect", self._configure)

    def _column_names(self, cursor: Any, query: Query) -> list[str]:
        try:
            return super()._column_names(cursor, query)
        except Exception as error:
            if mysql_code(error) == _DUPLICATE_COLUMN:  # which a subquery may not have
                return re.findall(r"name '(.*)'", error.args[1]) * 2
            raise

    def _engine_options(self, url: URL) -> dict[str, Any]:
        timeouts = {name: value for name, value in self._timeouts().items() if name not in url.query}
        return {"connect_args": timeouts, "pool_reset_on_return": None}

    def _timeouts(self) -> dict[str, Any]:
        silence = self.origin.timeout + GRACE
        return {"connect_timeout": self.origin.timeout, "read_timeout": silence, "write_timeout": silence}

    def _configure(self, connection: Any, _record: Any) -> None:
        milliseconds = math.ceil(self.origin.timeout * 1000)
        cursor = connection.cursor()
        cursor.execute("SELECT VERSION()")
        if "mariadb" in cursor.fetchall()[0][0].lower():
            limit = f"max_statement_time = {milliseconds / 1000}"
        else:
            limit = f"max_execution_time = {milliseconds}"
        cursor.execute(f"SET {limit}, @warmer_zone = @@time_zone")
        cursor.execute("SET SESSION TRANSACTION READ ONLY")  # a write to a MyISAM table has no rollback
        connection.rollback()

    def _opening(self) -> str:
        return "SET time_zone = @warmer_zone"

    @staticmethod
    def _fileno(connection: Any) -> Any:
        return connection._sock.fileno()

    def _cursor(self, connection: Any) -> Any:
        from pymysql.cursors import SSCursor

        return connection.cursor(SSCursor)  # a key set need not fit in memory

    def _roll_back(self, connection: Any, cursor: Any) -> None:
        cursor.close()  # after a failure it may have rows left
        connection.rollback()

    def _execute(self, cursor: Any, query: Query) -> None:
        # A literal has no zone, and a TIMESTAMP is compared in the session's. Other queries keep the
        # server's zone, which their NOW() and CURDATE() were written for.
        if datetime in map(type, query[1]):
            cursor.execute("SET time_zone = '+00:00'")
        try:
            cursor.execute(*self._in_drivers_terms(query))
        except Exception as error:
            if _BYTES not in query[0] or mysql_code(error) not in _CANNOT_CONVERT:
                raise
            # A column of ASCII, which holds no UUID as bytes.
            cursor.execute(*self._in_drivers_terms((query[0].replace(_BYTES, "%s"), query[1])))

    def _in_drivers_terms(self, query: Query) -> tuple[str, Any]:
        return query

    def _bind(self, value: Any, parameters: list[Any]) -> str:
        if isinstance(value, bytes):
            parameters.append(value.hex())
            return _BYTES
        parameters.append(str(value) if isinstance(value, UUID) else value)
        return "%s"

    def _quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def _plain(self, rows: Sequence[Any]) -> list[Any]:
        return list(rows)

    @contextmanager
    def _limit(self, cursor: Any, deadline: float) -> Iterator[None]:
        yield
        if time.monotonic() >= deadline:
            raise TimeoutError  # some functions answer the server's timeout with a value of their own

    def _timed_out(self, error: Exception) -> bool:
        return mysql_code(error) in _STATEMENT_TIMEOUTS


class MySqlConnector(MySql):
    install = "run: pip install mysql-connector-python, or take `+mysqlconnector` out and use warmer[mysql]"

    def _timeouts(self) -> dict[str, Any]:
        return {name: math.ceil(seconds) for name, seconds in super()._timeouts().items()}

    @staticmethod
    def _fileno(connection: Any) -> Any:
        return connection._socket.sock.fileno()  # its C build has none, and never yields to a greenlet

    def _cursor(self, connection: Any) -> Any:
        return connection.cursor(buffered=False)

    def _in_drivers_terms(self, query: Query) -> tuple[str, Any]:
        """This driver has no escape for `%`, so it gets the kind of placeholder that the text lacks."""
        pieces = re.split(r"(%[%s])", query[0])
        texts = [""]
        for piece in pieces:
            if piece == "%s":
                texts.append("")
            else:
                texts[-1] += "%" if piece == "%%" else piece
        if not query[1] or not any("%s" in text for text in texts):
            return "%s".join(texts), query[1]
        if any("%(" in text for text in texts):
            raise misconfigured(
                f"origin {self.origin.name!r}: mysqlconnector cannot run a query that holds both %s and %(; "
                "take `+mysqlconnector` out of the url, and install warmer[mysql]"
            )
        named = "".join(f"{text}%({at})s" for at, text in enumerate(texts[:-1])) + texts[-1]
        return named, {str(at): value for at, value in enumerate(query[1])}

    def _plain(self, rows: Sequence[Any]) -> list[Any]:
        return [[bytes(cell) if type(cell) is bytearray else cell for cell in row] for row in rows]
