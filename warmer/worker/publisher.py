"""Beat's side of the broker: every call makes one attempt, so that an outage never holds up a tick."""

import contextlib
import time
from collections.abc import Iterator

from celery import Celery
from kombu import Connection

from warmer.errors import WarmerError
from warmer.warming import Nudge
from warmer.worker.broker import (
    CONNECT_TIMEOUT,
    RECONNECT_WAIT,
    SOCKET_TIMEOUT,
    UnusableBroker,
    drop,
    refuse_cluster,
)
from warmer.worker.primary import PrimaryMoved, PrimaryWatch
from warmer.worker.tasks import TASK, attachment_of


class Publisher:
    def __init__(self, app: Celery) -> None:
        self._app, self._queue = app, attachment_of(app).queue
        self._connection: Connection | None = None
        self._watch: PrimaryWatch | None = None
        self._retry_at = 0.0
        self._failure = ""

    def send(self, nudge: Nudge) -> None:
        with self._connected() as connection:
            self._app.send_task(
                TASK,
                (nudge.job, nudge.cache, nudge.slot),
                shadow=f"{nudge.job}:{nudge.cache}",
                queue=self._queue,
                connection=connection,
                ignore_result=True,
                retry=False,
            )

    def queued(self) -> int:
        # Not a passive declare: on Redis that looks for the queue without the key prefix.
        with self._connected() as connection:
            return int(self._queue(connection.default_channel).queue_declare().message_count)

    def check(self) -> None:
        """Raises `UnusableBroker` for a broker that can never work. One that is merely away passes."""
        try:
            self.queued()
        except UnusableBroker:
            raise
        except Exception:
            self._retry_at = 0.0

    def close(self) -> None:
        connection, self._connection, self._watch = self._connection, None, None
        if connection is not None:
            drop(connection)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Connection]:
        if time.monotonic() < self._retry_at:
            raise WarmerError(self._failure)
        try:
            self._leave_former_primary()
            yield self._connection or self._connect()
        except Exception as error:
            self.close()
            self._retry_at, self._failure = time.monotonic() + RECONNECT_WAIT, str(error)
            raise

    def _leave_former_primary(self) -> None:
        """Before each call, because a nudge that is refused is not sent again for seconds."""
        try:
            if self._watch:
                self._watch.check()
        except PrimaryMoved:
            self.close()

    def _connect(self) -> Connection:
        # An attached app may have no timeouts of its own.
        limits = {"socket_timeout": SOCKET_TIMEOUT, "socket_connect_timeout": CONNECT_TIMEOUT}
        self._connection = connection = self._app.connection_for_write()
        if connection.transport.driver_type == "redis":
            connection.transport_options.update(limits | connection.transport_options)
            refuse_cluster(connection)
        connection.ensure_connection(max_retries=max(len(connection.alt) - 1, 0))  # each failover URL once
        self._watch = PrimaryWatch(connection)
        return connection
