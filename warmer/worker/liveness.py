"""Tells `warmer health --self` that a worker's consumer is turning."""

import time
from typing import Any

from celery import bootsteps

from warmer.monitor import pulse


class ConsumerPulse(bootsteps.StartStopStep):
    """Celery stops this step while it waits for the broker, which no restart would bring back."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        self._timer: Any = None
        self._turned_at: float | None = None
        pulse.watch("worker", "task consumer", lambda: self._turned_at if self._timer else None)

    def start(self, consumer: Any) -> None:
        self._turn()
        self._timer = consumer.timer.call_repeatedly(1.0, self._turn)

    def stop(self, consumer: Any) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()

    shutdown = stop

    def _turn(self) -> None:
        self._turned_at = time.monotonic()
