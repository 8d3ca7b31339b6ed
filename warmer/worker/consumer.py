"""Makes a Celery worker come back to its broker quickly, and keeps the broker's secrets out of Flower."""

import logging
import time
import warnings
from typing import Any

from celery import bootsteps
from celery.app.events import Events
from celery.app.utils import filter_hidden_settings
from celery.events.dispatcher import EventDispatcher
from celery.utils.serialization import jsonify
from celery.worker.consumer import Consumer
from celery.worker.consumer.consumer import CONNECTION_RETRY
from celery.worker.state import maybe_shutdown
from kombu import Connection
from kombu.utils.url import maybe_sanitize_url

from warmer.worker.broker import RECONNECT_WAIT, refuse_cluster
from warmer.worker.login import renew_subscriptions
from warmer.worker.primary import PrimaryMoved, PrimaryWatch

log = logging.getLogger("warmer")

_CONNECTION_STEP = "celery.worker.consumer.connection:Connection"


def _without_traceback(record: logging.LogRecord) -> bool:
    """Celery 5.5 logs a whole traceback for a lost connection, where the error says enough."""
    if record.msg == CONNECTION_RETRY and record.exc_info:
        record.msg, record.args, record.exc_info = "%s (%r)", (record.msg, record.exc_info[1]), None
    return True


class PromptConsumer(Consumer):
    """Celery's own waits between attempts grow to 30 s, and have no setting."""

    def __init__(self, *args: Any, **options: Any) -> None:
        # Celery warns that a task may now run twice, which does a nudge no harm.
        warnings.filterwarnings("ignore", r"(?s).*worker_cancel_long_running_tasks_on_connection_loss")
        logging.getLogger(Consumer.__module__).addFilter(_without_traceback)
        # Greeting other workers takes a second at each reconnection, and nudges gain nothing by it.
        super().__init__(*args, **options | {"without_mingle": True, "without_gossip": True})

    def ensure_connected(self, conn: Connection) -> Connection:
        away = False

        def report(error: Exception, wait: float) -> None:
            nonlocal away
            if not away:
                extra = {"event": "broker_down"}
                log.warning("waiting for the broker %s: %s", conn.as_uri(), error, extra=extra)
            away = True

        conn.ensure_connection(
            report, None, interval_start=RECONNECT_WAIT, interval_max=RECONNECT_WAIT, callback=maybe_shutdown
        )
        self.first_connection_attempt = False
        if away:
            log.info("the broker is back", extra={"event": "broker_up"})
        return conn

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        if self.task_consumer is not None:
            # Beat sends a lost nudge again. Failing to restore it, kombu would dump it in a temporary file.
            self.task_consumer.channel.do_restore = False
        super().on_connection_error_after_connected(exc)
        # Answers to Flower go through this pool, and a former primary would lose them without an error.
        self.app.pool.resize(self.app.pool.limit, reset=True)
        if isinstance(exc, (*self.channel_errors, PrimaryMoved)):
            # A full Redis, or a replica, accepts each new connection and refuses again.
            time.sleep(2 * RECONNECT_WAIT)


class BrokerWatch(bootsteps.StartStopStep):
    """Follows a new token, and a failover: the old primary may live on, and then no connection breaks."""

    requires = (_CONNECTION_STEP,)
    _timer: Any = None

    def start(self, consumer: Consumer) -> None:
        refuse_cluster(consumer.connection)
        watch = PrimaryWatch(consumer.connection)

        def check() -> None:
            watch.check()
            renew_subscriptions(consumer.connection)

        if consumer.hub is not None:
            self._timer = consumer.hub.call_repeatedly(0.5, check)

    def stop(self, consumer: Consumer) -> None:
        if self._timer is not None:
            self._timer.cancel()

    shutdown = stop

    def info(self, consumer: Consumer) -> dict[str, Any]:
        """Replaces Celery's report, which shows a socket URL's password and the sentinels' password."""
        if consumer.connection is None:
            return {}
        report = filter_hidden_settings(consumer.connection.info())
        report["hostname"] = maybe_sanitize_url(report["hostname"])
        report["alternates"] = [maybe_sanitize_url(url) for url in report["alternates"]]
        return {"broker": jsonify(report, unknown_type_filter=lambda each: type(each).__name__)}


class _SendOnce(EventDispatcher):
    def _publish(self, event: Any, producer: Any, routing_key: str, **options: Any) -> None:
        # A heartbeat is retried without end inside the event loop, where it holds up even SIGTERM.
        super()._publish(event, producer, routing_key, **options | {"retry": False})


class PromptEvents(Events):
    dispatcher_cls = _SendOnce
