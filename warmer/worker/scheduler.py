"""The beat scheduler."""

import logging
import time
from typing import Any

from celery import beat

from warmer.monitor import pulse
from warmer.warming import Dispatcher
from warmer.worker.publisher import Publisher
from warmer.worker.tasks import attachment_of

log = logging.getLogger("warmer")


class Scheduler(beat.Scheduler):
    """Sends a nudge wherever Redis shows work due. It keeps no file, and any number may run.

    It never sends the app's `beat_schedule`, since each of several beats would repeat those tasks.
    """

    _dispatcher: Dispatcher | None = None

    def setup_schedule(self) -> None:
        conf = self.app.conf
        if conf.beat_schedule and conf.beat_scheduler == "warmer.worker:Scheduler":
            log.warning(
                "this beat does not send beat_schedule (run another with -S celery.beat:Scheduler)",
                extra={"event": "beat_schedule_ignored"},
            )
        attachment = attachment_of(self.app)
        self._publisher = Publisher(self.app)
        self._publisher.check()
        self._dispatcher = Dispatcher(attachment.schedule())
        self._ticked_at = time.monotonic()
        pulse.watch("beat", "loop", lambda: self._ticked_at if self._dispatcher else None)
        log.info("beat is ready", extra={"event": "ready", "queue": attachment.queue.name})

    def tick(self, *_: Any, **__: Any) -> float:
        assert self._dispatcher is not None
        self._ticked_at = time.monotonic()
        return self._dispatcher.tick(self._publisher.send, self._publisher.queued)

    def close(self) -> None:
        # Celery closes a scheduler twice on a signal, and makes an idle one for its banner.
        dispatcher, self._dispatcher = self._dispatcher, None
        if dispatcher is not None:
            dispatcher.close()
            self._publisher.close()
        super().close()
