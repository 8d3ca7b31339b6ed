"""The one task that workers run, and the life of the `Warmer` behind it."""

import logging
import os
import threading
import weakref
from typing import Any, Literal

from celery import Celery, bootsteps, signals
from celery.concurrency import prefork
from kombu import Exchange, Queue

from warmer.config import load_schedule
from warmer.config.settings import Schedule
from warmer.errors import WarmerError
from warmer.loading import discover
from warmer.monitor import pulse
from warmer.warming import Nudge, Warmer
from warmer.worker.broker import queue_name
from warmer.worker.liveness import ConsumerPulse

log = logging.getLogger("warmer")

TASK = "warmer.nudge"

ScheduleSource = Schedule | str | os.PathLike[str] | None


class TaskFailed(WarmerError):
    """A task got nothing done. The work stays due in Redis, so Celery has nothing to retry."""


class Attachment:
    """What one Celery app knows of its schedule."""

    def __init__(self, schedule: Schedule) -> None:
        name = queue_name(schedule)
        self.queue = Queue(name, Exchange(name), name)
        self._schedule = schedule
        self._discovered = False
        self._warmer: Warmer | None = None
        self._lock = threading.Lock()

    def schedule(self) -> Schedule:
        """The schedule with its `@cached` functions. The first call imports the user's code."""
        if not self._discovered:
            self._schedule, self._discovered = discover(self._schedule), True
        return self._schedule

    def warmer(self) -> Warmer:
        """This process's `Warmer`. The parent of a prefork pool never asks, so none crosses a fork."""
        with self._lock:
            if self._warmer is None:
                warmer = Warmer(self.schedule())
                warmer.start()
                pulse.watch("worker", "heartbeat", warmer.heartbeat_at)
                self._warmer = warmer
            return self._warmer

    def close(self, **_: object) -> None:
        with self._lock:
            if self._warmer is not None:
                self._warmer.close()
                self._warmer = None


_attachments: weakref.WeakKeyDictionary[Celery, Attachment] = weakref.WeakKeyDictionary()


def attachment_of(app: Celery) -> Attachment:
    if app not in _attachments:
        raise WarmerError(
            f"the Celery app {app.main!r} has no schedule (call warmer.worker.attach(app, schedule) on it)"
        )
    return _attachments[app]


def as_schedule(source: ScheduleSource) -> Schedule:
    return source if isinstance(source, Schedule) else load_schedule(source)


class _Lifecycle(bootsteps.Step):
    """Runs only in a worker, so web processes that import the app load no loader and start no thread."""

    def __init__(self, worker: Any, **options: Any) -> None:
        self._worker, self._attachment = worker, attachment_of(worker.app)
        queues, queue = worker.app.amqp.queues, self._attachment.queue
        chosen, excluded = worker.warmer_queue_options
        if not chosen and queue.name not in excluded:
            queues.select_add(queue)
        if queue.name not in queues.consume_from:
            return
        self._attachment.schedule()  # a broken import stops the worker here, not each task later
        signals.worker_ready.connect(self._on_ready, weak=False)
        signals.worker_process_init.connect(self._on_fork, weak=False)
        for ending in (signals.worker_shutdown, signals.worker_process_shutdown):
            ending.connect(self._attachment.close, weak=False)

    def _on_fork(self, **_: object) -> None:
        self._attachment.warmer()

    def _on_ready(self, **_: object) -> None:
        if not isinstance(self._worker.pool, prefork.TaskPool):
            self._attachment.warmer()
        log.info("worker is ready", extra={"event": "ready", "queue": self._attachment.queue.name})


def _note_queue_options(instance: Any, options: dict[str, Any], **_: object) -> None:
    # Celery hands -Q and -X to this signal, and to no boot step.
    instance.warmer_queue_options = options.get("queues"), options.get("exclude_queues") or ()


def attach(app: Celery, schedule: ScheduleSource = None) -> None:
    """Lets the workers of an existing Celery app warm `schedule`. No setting of the app changes.

        app = Celery("shop", broker=...)        # in shop/celery.py
        warmer.worker.attach(app, "schedules")

        celery -A shop worker                   # as before; it now takes `<namespace>.warmer` too
        celery -A shop beat                     # as before, if you have periodic tasks
        warmer beat --app shop.celery:app       # sends warmer's nudges, and nothing else

    Nudges travel through the app's broker, under the app's transport options and key prefix, and
    the schedule's `broker` is not used. So `warmer beat` needs `--app` (or `WARMER_APP`), as does
    `warmer flower`: without it they talk to a queue that these workers do not see.

    A worker started with `-Q` takes only the queues named there: list `<namespace>.warmer` on
    those that should warm. The app's own settings decide how soon its workers reconnect.
    """
    if app in _attachments:
        raise WarmerError(f"the Celery app {app.main!r} already has a schedule (merge the two in a folder)")
    attachment = _attachments[app] = Attachment(as_schedule(schedule))

    def nudge(job: Literal["refresh", "resolve"], cache: str, slot: int) -> dict[str, Any]:
        report = attachment.warmer().run(Nudge(job, cache, slot))
        if "error" in report and not (report.get("loaded") or report.get("absent")):
            raise TaskFailed(report["error"])
        return report

    # Acknowledged late, so that a worker whose threads are all busy leaves the queue to its peers.
    # `throws` keeps a failure out of Celery's error log: warmer has logged it, and at a bounded rate.
    app.task(
        nudge,
        name=TASK,
        shared=False,
        ignore_result=True,
        acks_late=True,
        acks_on_failure=True,
        throws=(TaskFailed,),
    )
    app.steps["worker"].add(_Lifecycle)
    app.steps["consumer"].add(ConsumerPulse)
    signals.celeryd_init.connect(_note_queue_options)
