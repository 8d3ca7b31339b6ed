"""The schedule: YAML or Python data in, frozen and validated settings out. Imports no user code."""

from warmer.config.build import add_caches, build_cache, build_schedule, default_path, load_schedule
from warmer.config.private import ensure_private_dir, is_private, private_socket
from warmer.config.schema import json_schema
from warmer.config.servers import broker_faults
from warmer.config.settings import (
    FOREVER,
    BreakerSettings,
    CacheFollow,
    CacheSettings,
    Default,
    EventSettings,
    FunctionSettings,
    HttpLoader,
    KeySet,
    LocalSettings,
    NextInBody,
    OriginFollow,
    OriginSettings,
    PolledQuery,
    PythonLoader,
    RedisSettings,
    Ref,
    Schedule,
    SqlLoader,
    Tls,
)
from warmer.config.units import format_duration, parse_duration, parse_time
from warmer.config.words import suggest

__all__ = [
    "FOREVER",
    "BreakerSettings",
    "CacheFollow",
    "CacheSettings",
    "Default",
    "EventSettings",
    "FunctionSettings",
    "HttpLoader",
    "KeySet",
    "LocalSettings",
    "NextInBody",
    "OriginFollow",
    "OriginSettings",
    "PolledQuery",
    "PythonLoader",
    "RedisSettings",
    "Ref",
    "Schedule",
    "SqlLoader",
    "Tls",
    "add_caches",
    "broker_faults",
    "build_cache",
    "build_schedule",
    "default_path",
    "ensure_private_dir",
    "format_duration",
    "is_private",
    "json_schema",
    "load_schedule",
    "parse_duration",
    "parse_time",
    "private_socket",
    "suggest",
]
