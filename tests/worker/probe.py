"""Sends nudges as beat does, and listens for their outcome as Flower does."""

import contextlib
import itertools
import json
import time

from warmer.warming import Nudge
from warmer.worker.publisher import Publisher

_numbers = itertools.count()


def write_schedule(folder, **settings):
    caches = {"word": {"python": "os:getpid", "ttl": "1h", "keep": "none"}}
    path = folder / "schedule.yaml"
    path.write_text(json.dumps({"caches": caches} | settings))
    return path


def round_trip(app, timeout=30):
    """Has a worker run a nudge, and returns the task's events by type. Lost nudges are sent again."""
    cache = f"probe-{next(_numbers)}"
    tasks = {}

    def note(event):
        tasks.setdefault(event.get("uuid"), {})[event["type"]] = event

    deadline = time.monotonic() + timeout
    with contextlib.closing(Publisher(app)) as publisher, app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"*": note})
        with receiver.consumer_context(wakeup=False) as (listening, _, _):
            with contextlib.suppress(TimeoutError):
                listening.drain_events(timeout=0.01)  # subscribes
            publisher.send(Nudge("refresh", cache, 0))
            while time.monotonic() < deadline:
                try:
                    listening.drain_events(timeout=0.5)
                except TimeoutError:
                    publisher.send(Nudge("refresh", cache, 0))
                for events in tasks.values():
                    if "task-succeeded" in events and cache in events.get("task-received", {}).get(
                        "name", ""
                    ):
                        return events
    raise TimeoutError(f"no worker finished the nudge; saw {tasks}")
