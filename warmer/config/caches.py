"""Builds the settings of one cache."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import tzinfo

from warmer.config.follow import cache_follow
from warmer.config.keysets import build_key_set
from warmer.config.loaders import Loader, build_loader, origin_fault
from warmer.config.settings import (
    CacheSettings,
    Default,
    FunctionSettings,
    KeySet,
    LocalSettings,
    OriginSettings,
)
from warmer.config.shapes import Section
from warmer.config.templates import check_templates
from warmer.config.units import format_duration
from warmer.config.words import suggest
from warmer.keys import KeySchema

Origins = Mapping[str, OriginSettings | None]
"""None stands for an origin that is declared with a fault, so that its caches add no faults about it."""

_AS_GIVEN = (
    *("ttl", "jitter", "jitter_by", "refresh_ahead", "stale_while_revalidate", "stale_if_error"),
    *("soft_timeout", "wait", "missing_ttl", "fallback", "version", "refresh", "on_miss", "tags"),
    *("type", "codec", "validate", "timeout", "answer_on", "outage_on", "publish"),
)


def declared_cache(name: str, section: Section, origins: Origins, zone: tzinfo) -> CacheSettings | None:
    """A cache of the schedule, or None if it has faults that leave too little to check events against."""
    fields = section.get("key")
    key = None
    if section.sound("key") and (fields is None or fields.sound(*fields.nodes)):
        key = KeySchema(fields.values if fields else {}, zone)
    loader, batch = build_loader(section, key, origins.get(section.get("origin")))
    cache = assemble(name, section, origins, key, loader)
    return cache and replace(cache, batch=batch)


def decorated_cache(
    name: str, section: Section, origins: Origins, key: KeySchema, loader: Loader, function: FunctionSettings
) -> CacheSettings | None:
    if function.in_caller and not function.is_async and "timeout" in section:
        problem = "a sync function that runs in its caller cannot be interrupted"
        section.fault("timeout", problem, "add background=True, or give the function's client a timeout")
    cache = assemble(name, section, origins, key, loader)
    return cache and replace(
        cache,
        keep=cache.keep if "keep" in section else KeySet(),
        batch=section.get("batch"),
        function=function,
        budgeted=not function.in_caller or cache.origin.name in origins,
    )


def assemble(
    name: str, section: Section, origins: Origins, key: KeySchema | None, loader: Loader | None
) -> CacheSettings | None:
    origin = _origin(name, section, origins)
    reachable = origin if origin and must_reach(origin, section.get("on_miss")) else None
    for kind in ("sql", "http"):
        if reachable and loader and kind in section and (fault := origin_fault(kind, reachable)):
            section.fault(kind, *fault)
    values = section.pick(*_AS_GIVEN)
    if "keep" in section.values:
        values["keep"] = build_key_set(section, "keep", key, reachable)
    if (local := section.get("local", True)) is not True:
        values["local"] = LocalSettings(**local.values) if local else None
    if "default" in section.values:
        values["default"] = Default(section.get("default"))
        if "fallback" in section:
            section.fault("fallback", "`default` and `fallback` do the same job", "keep one")
    if key:
        check_templates(section, "tags", section.get("tags", ()), key)
    if ttl := section.get("ttl"):
        derived = {
            "refresh_ahead": ttl / 6,
            "stale_while_revalidate": ttl / 10,
            "missing_ttl": min(ttl, 60.0),
        }
        values = derived | values
        _check_cycle(section, ttl, values["refresh_ahead"])
    if not (origin and key and loader and ttl):
        return None
    values["follow"] = cache_follow(section, origin)
    if timeout := values.get("timeout"):
        origin = replace(origin, timeout=timeout)
        values.setdefault("wait", max(CacheSettings.wait, timeout))
    return CacheSettings(name, origin, key, loader, place=section.node.place, **values)


def must_reach(origin: OriginSettings, on_miss: str | None) -> bool:
    """An app that leaves its loads to the workers may be kept from knowing the origin's URL."""
    return origin.url is not None or on_miss != "background"


def _origin(name: str, section: Section, origins: Origins) -> OriginSettings | None:
    if "origin" not in section:
        if "sql" in section or "http" in section:
            section.lacks("`origin` is missing", "name an entry of `origins` that has a `url`")
            return None
        return origins.get(f"python.{name}", OriginSettings(f"python.{name}"))
    return named_origin(section, origins)


def named_origin(section: Section, origins: Origins) -> OriginSettings | None:
    chosen = section.get("origin")
    if chosen is not None and chosen not in origins:
        remedy = suggest(chosen, origins) if origins else "declare it under `origins`"
        section.fault("origin", f"{section.nodes['origin'].shown} is not an origin", remedy)
    return origins.get(chosen)


def _check_cycle(section: Section, ttl: float, refresh_ahead: float) -> None:
    shortest = ttl * (1 - section.get("jitter", CacheSettings.jitter))
    if section.sound("jitter", "refresh_ahead") and shortest - refresh_ahead <= ttl * 1e-9:
        problem = "`jitter` and `refresh_ahead` leave no time between refreshes"
        remedy = f"lower one of them: the ttl less its jitter is {format_duration(shortest)}"
        section.fault("refresh_ahead" if "refresh_ahead" in section else "jitter", problem, remedy)
