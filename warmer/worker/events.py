"""Listens to the workers' events for Flower, through outages and failovers of the broker."""

import logging
import time
from collections.abc import Callable
from typing import Any, NoReturn

from celery import Celery
from kombu import Connection

from warmer.worker.broker import RECONNECT_WAIT, drop
from warmer.worker.login import renew_subscriptions
from warmer.worker.primary import PrimaryWatch

log = logging.getLogger("warmer")


class EventListener:
    """Flower's own waits a second or more between attempts, and stays with a former primary."""

    def __init__(self, app: Celery, on_event: Callable[[dict[str, Any]], None]) -> None:
        self._app, self._on_event = app, on_event
        self._away = False

    def run(self) -> NoReturn:
        while True:
            connection = self._app.connection()
            try:
                self._listen(connection)
            except Exception as error:
                if not self._away:
                    extra = {"event": "broker_down"}
                    log.warning("waiting for the broker %s: %s", connection.as_uri(), error, extra=extra)
                self._away = True
            drop(connection)
            time.sleep(RECONNECT_WAIT)

    def _listen(self, connection: Connection) -> None:
        connection.ensure_connection(max_retries=max(len(connection.alt) - 1, 0))  # each failover URL once
        watch = PrimaryWatch(connection)
        receiver = self._app.events.Receiver(connection, handlers={"*": self._on_event})
        listening = connection.clone()  # as the receiver would, but where its login can be renewed
        receiver.create_connection = lambda: listening
        check_at = 0.0

        def check() -> None:
            nonlocal check_at
            if time.monotonic() >= check_at:
                watch.check()
                renew_subscriptions(listening)
                check_at = time.monotonic() + RECONNECT_WAIT
            if self._away:
                self._away = False
                log.info("the broker is back", extra={"event": "broker_up"})

        receiver.on_iteration = check
        for _ in receiver.consume(safety_interval=RECONNECT_WAIT, wakeup=True):
            pass
