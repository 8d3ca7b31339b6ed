"""The ways to get a validated schedule: from files, from Python data, and with decorated functions added."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any

from warmer.config import scalars, table
from warmer.config.caches import declared_cache, decorated_cache
from warmer.config.events import build_event, check_event
from warmer.config.nodes import Node, Report
from warmer.config.publish import check_published
from warmer.config.servers import build_broker, build_origin, build_redis
from warmer.config.settings import CacheSettings, FunctionSettings, OriginSettings, PythonLoader, Schedule
from warmer.config.shapes import BAD, Section
from warmer.keys import KeySchema


def default_path() -> str:
    return os.environ.get("WARMER_SCHEDULE") or "schedules"


_URL = re.compile(r"[a-z][a-z0-9+]+:/", re.IGNORECASE)  # Path has made one slash of the two


def load_schedule(path: str | os.PathLike[str] | None = None) -> Schedule:
    """Reads a file or a folder. Raises ScheduleError with every fault."""
    from warmer.config.files import read_files  # imports ruamel

    report = Report()
    source = Path(os.path.expanduser(path or default_path()))
    if _URL.match(str(source)):
        # Saying that no such file exists would print the URL's password.
        remedy = "name a YAML file or a folder; a Redis URL belongs in `redis`, as in Reader(redis=URL)"
        report.add("schedule", "expected a path, got a URL", remedy)
        report.raise_faults()
    return _build(read_files(source, report), report, os.path.abspath(source))


def build_schedule(mapping: Mapping[str, Any]) -> Schedule:
    """The same from Python data, in which `${NAME}` is plain text."""
    return _build(Node(mapping, "", from_code=True), Report(), None)


def build_cache(
    schedule: Schedule,
    name: str,
    loader: Callable[..., Any],
    key: KeySchema,
    options: Mapping[str, Any],
    function: FunctionSettings,
) -> CacheSettings:
    """The settings of a decorated function."""
    report = Report()
    place = f"@cached({name})"
    scalars.NAME.read(Node(name, place, from_code=True), "name", report)
    section = table.DECORATED.read(Node(options, place, from_code=True), name, report)
    cache = decorated_cache(name, section, schedule.origins, key, PythonLoader(loader), function)
    report.raise_faults()
    assert cache is not None
    return cache


def add_caches(schedule: Schedule, caches: Iterable[CacheSettings]) -> Schedule:
    """Adds decorated functions, then checks the events. So pass all that `imports` declares at once."""
    report = Report()
    merged, origins = dict(schedule.caches), dict(schedule.origins)
    added = {}
    for cache in caches:
        if (first := merged.setdefault(cache.name, cache)) is not cache:
            problem = f"the cache {cache.name!r} is declared twice, here and at {first.place}"
            report.add(cache.place, problem, "give the function another name with name=")
            continue
        added[cache.name] = cache
        origins.setdefault(cache.origin.name, cache.origin)
    for event in schedule.events.values():
        check_event(event, merged, added, report)
    report.raise_faults()
    return replace(schedule, caches=merged, origins=origins)


def _entries(top: Section, name: str) -> tuple[dict[str, Any], Iterable[tuple[str, Section]]]:
    """Every declared name, mapped to None until it is built, and the entries that could be read."""
    section = top.get(name)
    return (dict.fromkeys(section.nodes), section) if section else ({}, ())


def _build(root: Node, report: Report, path: str | None) -> Schedule:
    top = table.SCHEDULE.read(root, "", report)
    if top is BAD:
        report.raise_faults()
    # An empty variable must not drop a deployment into the namespace that others may share.
    if path and "namespace" not in top and (empty := root.entries().get("namespace")):
        report.add(empty.place, "namespace is empty", "give a name, or remove the line to use `warmer`")
    zone = top.get("timezone", UTC)
    redis = build_redis(top, path or default_path())
    broker = build_broker(top, redis)

    origins, sections = _entries(top, "origins")
    for name, section in sections:
        origin = build_origin(name, section, zone)
        origins[name] = origin if section.sound("url") and (origin.url or not section.misspelt) else None

    caches, sections = _entries(top, "caches")
    for name, section in sections:
        caches[name] = declared_cache(name, section, origins, zone)
    check_published(caches, sections, redis, top.get("namespace", Schedule.namespace))

    events, sections = _entries(top, "events")
    for name, section in sections:
        events[name] = build_event(name, section, origins, caches, zone, imports=_may_import(top))

    report.raise_faults()
    own: dict[str, OriginSettings] = {
        cache.origin.name: cache.origin for cache in caches.values() if cache.origin.name not in origins
    }
    values = top.pick("namespace", "timezone", "redis_timeout", "fleet", "setup", "around_load")
    values["namespace_written"] = "namespace" in values
    imports = tuple(dict.fromkeys(top.get("imports", ())))
    return Schedule(
        redis,
        broker=broker,
        imports=imports,
        origins=origins | own,
        caches=caches,
        events=events,
        path=path,
        **values,
    )


def _may_import(top: Section) -> bool:
    return bool(top.get("imports")) or not top.sound("imports")
