"""warmer's own Celery app."""

from typing import Any

from celery import Celery
from celery.app.amqp import AMQP
from kombu import Connection

from warmer.worker.broker import broker_settings, queue_name
from warmer.worker.consumer import BrokerWatch, PromptEvents
from warmer.worker.login import connection_class
from warmer.worker.tasks import ScheduleSource, as_schedule, attach

THREADS = 32


class _OwnApp(Celery):
    """Keeps apart from a project's own Celery app, which may share its process and its environment."""

    def set_current(self) -> None:
        """Declines: a worker calls this, and a loader's `some_task.delay()` would then come here."""

    def set_default(self) -> None:
        """Declines, as `set_current` does."""

    # CELERY_BROKER_URL overrides any setting, but the schedule alone names warmer's broker.
    def connection_for_write(self, url: str | None = None, **options: Any) -> Connection:
        return super().connection_for_write(url or self.conf.changes["broker_url"], **options)

    connection_for_read = connection_for_write

    def connection(self, hostname: str | None = None, **options: Any) -> Connection:
        return self.connection_for_write(hostname, **options)


def create_app(schedule: ScheduleSource = None) -> Celery:
    """A Celery app that serves `schedule`: a `Schedule`, its path, or None for the default path.

    It works with Celery's own commands too: `celery -A tasks worker`, `beat` and `flower`.
    Making it opens no connection and imports no loader.
    """
    schedule = as_schedule(schedule)
    queue = queue_name(schedule)
    messaging = type("Messaging", (AMQP,), {"Connection": connection_class(schedule)})
    app = _OwnApp(
        "warmer", set_as_current=False, backend="disabled", amqp=messaging, events=PromptEvents, fixups=[]
    )
    app.conf.update(
        broker_settings(schedule),
        accept_content=["json"],
        task_serializer="json",
        event_serializer="json",
        task_ignore_result=True,
        task_default_queue=queue,
        # RabbitMQ has no key prefix: these names are what keeps two namespaces apart there.
        control_exchange=queue,
        event_exchange=f"{queue}.events",
        worker_send_task_events=True,
        worker_pool="threads",
        worker_concurrency=THREADS,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_consumer="warmer.worker.consumer:PromptConsumer",
        beat_scheduler="warmer.worker:Scheduler",
    )
    app.steps["consumer"].add(BrokerWatch)
    attach(app, schedule)
    return app
