"""Keeps a Redis cache warm in the background, so that the origin never sees a stampede."""

from warmer.errors import (
    ABSENT,
    InvalidKey,
    InvalidValue,
    RetryAfter,
    ScheduleError,
    Unavailable,
    UnknownCache,
    UnknownEvent,
    WarmerError,
)
from warmer.origins import context
from warmer.reader import AsyncCache, AsyncReader, Cache, Reader, Result, Source

__all__ = [
    "ABSENT",
    "AsyncCache",
    "AsyncReader",
    "Cache",
    "InvalidKey",
    "InvalidValue",
    "Reader",
    "Result",
    "RetryAfter",
    "ScheduleError",
    "Source",
    "Unavailable",
    "UnknownCache",
    "UnknownEvent",
    "WarmerError",
    "context",
]
