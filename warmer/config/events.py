"""Builds the settings of one event, and checks it against the caches that it warms."""

from collections.abc import Iterator, Mapping
from datetime import tzinfo

from warmer.config.caches import Origins, must_reach, named_origin
from warmer.config.keysets import build_key_set, is_empty, key_faults
from warmer.config.loaders import origin_fault
from warmer.config.nodes import Node, Report
from warmer.config.settings import CacheSettings, EventSettings, HttpLoader, KeySet, PolledQuery, SqlLoader
from warmer.config.shapes import Section
from warmer.config.statement import sql_binds
from warmer.config.units import format_duration
from warmer.config.windows import start_times
from warmer.config.words import suggest

Caches = Mapping[str, CacheSettings | None]
"""None stands for a cache that is declared with a fault."""


def build_event(
    name: str, section: Section, origins: Origins, caches: Caches, zone: tzinfo, *, imports: bool
) -> EventSettings:
    """With `imports`, an unknown cache may be a decorated function, which `check_event` sees to later."""
    values = start_times(section, zone) | section.pick("lead", "hold")
    if polled := section.get("on_change"):
        values["on_change"] = _polled_query(polled, origins, caches)
    if polled := section.get("from"):
        values["table"] = _polled_query(polled, origins, caches)
    for setting in ("cron", "at", "on_change") if "from" in section else ():
        if setting in section:
            problem = f"`from` and `{setting}` both say when it starts"
            section.fault(setting, problem, f"keep one, or move `{setting}` to an event of its own")
    warm: dict[str, KeySet] = {}
    entries = section.get("warm")
    if entries and not entries.nodes:
        section.fault("warm", "`warm` names no cache", "write it like {product: kept}")
    for target, given in entries or ():
        cache = caches.get(target)
        origin = cache.origin if cache and must_reach(cache.origin, cache.on_miss) else None
        key = cache.key if cache else None
        keys = warm[target] = build_key_set(entries, target, key, origin, of_rows="from" in section)
        if target not in caches and not imports:
            entries.fault(target, *_unknown(target, caches))
        if is_empty(keys) and not (isinstance(given, Section) and _has_faults(given)):
            entries.fault(
                target, f"no keys of {target!r} are named", "add kept: true, keys, sql, python or hot"
            )
        if keys.cutover and section.sound("lead") and not section.get("lead"):
            entries.fault(target, "a cutover stages values in the lead, and there is none", "add `lead: 10m`")
        for fault in _misfits(keys, cache) if cache else ():
            entries.fault(target, *fault)
    return EventSettings(name, warm, place=section.node.place, **values)


def check_event(event: EventSettings, caches: Caches, added: Caches, report: Report) -> None:
    """The checks that had to wait for the decorated functions."""
    for target, keys in event.warm.items():
        faults = [] if target in caches else [_unknown(target, caches)]
        if cache := added.get(target):
            faults += _misfits(keys, cache)
            for number, raw in enumerate(keys.keys, 1):
                # By position, since it is no longer known which keys came from the environment.
                for _, remedy in key_faults(Node(raw, event.place, from_code=True), cache.key):
                    faults.append((f"key {number} does not fit {target!r}", remedy))
            if keys.sql and must_reach(cache.origin, cache.on_miss):
                faults += filter(None, [origin_fault("sql", cache.origin)])
        for problem, remedy in faults:
            report.add(event.place, f"events.{event.name}.warm: {problem}", remedy)


def _polled_query(section: Section, origins: Origins, caches: Caches) -> PolledQuery | None:
    origin, sql = named_origin(section, origins), section.get("sql")
    if not (origin and sql):
        return None
    query = PolledQuery(origin, **section.pick("sql", "every"))
    if set(sql_binds(sql, origin)) - {"as_of"}:
        section.fault("sql", "this query can bind only :as_of", "write other values into the query")
    loaded_there = [cache for cache in caches.values() if cache and cache.origin.name == origin.name]
    if all(must_reach(origin, cache.on_miss) for cache in loaded_there) and (
        fault := origin_fault("sql", origin)
    ):
        section.fault("origin", *fault)
    if section.sound("every") and query.every * origin.rate <= 1:
        problem = f"a query every {format_duration(query.every)} takes all of the rate of {origin.name!r}"
        section.fault("every", problem, f"set `every: {format_duration(2 / origin.rate)}` or more")
    return query


def _has_faults(section: Section) -> bool:
    return section.misspelt or not section.sound(*section.nodes)


def _unknown(target: str, caches: Caches) -> tuple[str, str]:
    remedy = (
        suggest(target, caches) if caches else "declare it under `caches`, or list its module in `imports`"
    )
    return f"{target!r} is not a cache", remedy


def _misfits(keys: KeySet, cache: CacheSettings) -> Iterator[tuple[str, str]]:
    if keys.kept and is_empty(cache.keep):
        yield (
            f"`kept` names no keys, because {cache.name!r} keeps none",
            "give it a `keep`, or name keys here",
        )
    if cache.function and cache.function.needs_caller:
        yield (
            f"workers cannot load {cache.name!r}, because its key does not hold all of its arguments",
            "leave out key_by=, and give each ignored parameter a default",
        )
    if keys.cutover and isinstance(cache.loader, HttpLoader):
        yield "an HTTP loader cannot load a value as of the start", "use a Python loader and context().as_of"
    if (
        keys.cutover
        and isinstance(cache.loader, SqlLoader)
        and "as_of" not in sql_binds(cache.loader.query, cache.origin)
    ):
        problem = f"a cutover needs :as_of in the query of {cache.name!r}"
        yield problem, "select the row that is valid at :as_of, or remove `cutover`"
