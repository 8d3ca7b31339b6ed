"""Requests for an occurrence of an event. Each shard of each cache that it warms keeps the last."""

from typing import Any, NamedTuple

from warmer.config import EventSettings
from warmer.errors import RedisUnavailable
from warmer.store.connection import scripts
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.layout import Layout

TRIGGER_LIFE = 86400.0
"""Seconds for which a trigger waits for a worker."""


class Sighting(NamedTuple):
    """What one run of an event's query gave. `query` and `result` are digests."""

    query: str
    result: str
    began: float
    every: float


def trigger(link: Link, layout: Layout, event: EventSettings, at: float) -> bool:
    """Ask for an occurrence of an event whose lead begins at `at`. Whether every shard took the request."""
    return not any(isinstance(reply, RedisUnavailable) for reply in link.run(_calls(layout, event, at)))


def trigger_if_changed(link: Link, layout: Layout, event: EventSettings, seen: Sighting, at: float) -> bool:
    """Record a result, and trigger the event if values may be from before it. Raises RedisUnavailable."""
    return any(link.require(_calls(layout, event, at, **seen._asdict())))


def _calls(layout: Layout, event: EventSettings, at: float, **terms: Any) -> list[Command]:
    arguments = {"event": event.name, "at": at, "life": TRIGGER_LIFE, **terms}
    return [
        scripts.evaluate("trigger", shard, f"{prefix}{cache}:meta", arguments)
        for cache in event.warm
        for shard, prefix in enumerate(layout.prefixes)
    ]
