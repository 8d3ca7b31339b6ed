"""Beat's part: watch the queues, and nudge a worker where work is due and no nudge is under way."""

import contextlib
import logging
import math
import time
from collections.abc import Callable

from warmer.config import Schedule
from warmer.errors import RedisUnavailable
from warmer.loading.runtime import Runtime
from warmer.store.fleet import TASK_SLOT_LIFE
from warmer.store.sweeper import Sweeper
from warmer.warming.lookout import HANDOVER, Lookout, Nudge

log = logging.getLogger("warmer")


class Dispatcher:
    def __init__(self, schedule: Schedule) -> None:
        self._runtime = runtime = Runtime.connect(schedule, "beat")
        self._lookout = Lookout(runtime, is_beat=True)
        self._sweeper = Sweeper(runtime.store)
        self._mixed_since = math.inf
        self._sent_blind: dict[Nudge, float] = {}
        self._epoch: bytes | None = None
        self._beat_at = 0.0
        self._broker_down = False

    def tick(self, send: Callable[[Nudge], object], queued: Callable[[], int]) -> float:
        """Send what is due. Returns the seconds until the next tick."""
        self._heartbeat()
        nudges = self._lookout.look()
        # A task may reach a worker of any version, so while there are several, each worker looks out itself.
        if time.monotonic() < self._mixed_since + HANDOVER:
            self._send(nudges, send, queued)
        return self._lookout.rest()

    def close(self) -> None:
        with contextlib.suppress(RedisUnavailable):
            self._runtime.fleet.beat(leaving=True)
        self._runtime.close()

    def _heartbeat(self) -> None:
        """From the loop itself, so that a beat that is stuck does not look alive."""
        fleet = self._runtime.fleet
        if time.monotonic() >= self._beat_at:
            self._beat_at = time.monotonic() + 0.9
            with contextlib.suppress(RedisUnavailable):
                mixed = self._lookout.attend().mixed
                self._mixed_since = min(self._mixed_since, time.monotonic()) if mixed else math.inf
            with contextlib.suppress(RedisUnavailable):
                fleet.beat()
                if fleet.epoch != self._epoch:
                    fleet.watch_events(self._runtime.schedule.events.values(), self._runtime.clock.now())
                    self._epoch = fleet.epoch
                # Or beat could keep another fingerprint than its workers.
                self._runtime.store.app(self._runtime.schedule).renew(fleet.epoch)
                self._sweeper.step()

    def _send(self, nudges: list[Nudge], send: Callable[[Nudge], object], queued: Callable[[], int]) -> None:
        fleet, room = self._runtime.fleet, None
        try:
            for nudge in nudges:
                if not self._take_task_slot(nudge):
                    continue
                # With no worker to take them, nudges must not pile up.
                room = (
                    2 * len(self._runtime.schedule.caches) + 4 * max(1, fleet.alive["worker"]) - queued()
                    if room is None
                    else room
                )
                if room <= 0:
                    return
                room -= 1
                send(nudge)
                if self._broker_down:
                    self._broker_down = False
                    log.warning("The broker is back", extra={"event": "broker_up"})
        except Exception as error:
            if not self._broker_down:
                self._broker_down = True
                log.warning(
                    "The broker takes no tasks: %s", type(error).__name__, extra={"event": "broker_down"}
                )

    def _take_task_slot(self, nudge: Nudge) -> bool:
        taken = self._runtime.fleet.take_task_slot(nudge.name)
        if taken is None:
            # The marker's shard is away or full; the cache's other shards still need their refreshes.
            taken = time.monotonic() > self._sent_blind.get(nudge, 0.0) + TASK_SLOT_LIFE / 6
            if taken:
                self._sent_blind[nudge] = time.monotonic()
        return taken
