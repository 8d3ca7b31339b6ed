"""A revision of a cache is its definition, with its timings, its kept keys and its events."""

import hashlib
import json
from datetime import datetime, timedelta, timezone, tzinfo
from typing import NamedTuple

from warmer.config.settings import CacheSettings, EventSettings, KeySet, PolledQuery, Schedule


class Announced(NamedTuple):
    """An event as a revision tells the others of it. They cannot run its key set, and get only a digest."""

    times: EventSettings
    keys: str
    cutover: bool
    table: str | None = None  # a digest of its `from` query


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def key_parts(keyset: KeySet) -> tuple[object, ...]:
    """The same in every process."""
    python = keyset.python if isinstance(keyset.python, str) else getattr(keyset.python, "__qualname__", None)
    return keyset.keys, keyset.sql, python, keyset.hot


def table_digest(event: EventSettings, query: PolledQuery) -> str:
    """Of all that a listing depends on, but for the database's address, which beat need not have."""
    times = _zone_name(event.timezone), float(event.lead), float(event.hold)
    return digest(query.sql.strip(), query.origin.name, times)


def terms_of(cache: CacheSettings, calendar: str) -> str:
    timings = cache.ttl, cache.jitter, cache.refresh_ahead, cache.missing_ttl, cache.refresh
    return digest(timings, key_parts(cache.keep), calendar, *filter(None, [cache.publish]))


def calendar_of(schedule: Schedule, cache: str) -> str:
    """The events that warm a cache, as JSON."""
    events = {}
    for name, event in schedule.events.items():
        if keyset := event.warm.get(cache):
            kept = (
                key_parts(schedule.caches[cache].keep) if keyset.kept and cache in schedule.caches else None
            )
            events[name] = {
                "cron": event.cron,
                "at": event.at and event.at.timestamp(),
                "zone": _zone_name(event.timezone),
                "lead": float(event.lead),
                "hold": float(event.hold),
                "keys": digest(key_parts(keyset), kept),
                "cutover": keyset.cutover,
            }
            if event.on_change:
                events[name]["on_change"] = True  # it moves the due times of a cache with `refresh: events`
            if event.table:
                events[name]["from"] = table_digest(event, event.table)
    return json.dumps(events, sort_keys=True)


def read_calendar(calendar: str) -> dict[str, Announced]:
    events = {}
    for name, each in json.loads(calendar).items():
        zone = _zone(each["zone"])
        at = None if each["at"] is None else datetime.fromtimestamp(each["at"], zone)
        times = EventSettings(name, {}, each["cron"], at, zone, each["lead"], each["hold"])
        events[name] = Announced(times, each["keys"], each["cutover"], each.get("from"))
    return events


def _zone_name(zone: tzinfo) -> str | float:
    offset = zone.utcoffset(None)
    return str(zone) if offset is None else offset.total_seconds()


def _zone(name: str | float) -> tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(name) if isinstance(name, str) else timezone(timedelta(seconds=name))
