"""What `lookup` returns."""

import enum
from dataclasses import dataclass
from typing import Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Source(enum.StrEnum):
    LOCAL = "local"
    REDIS = "redis"
    ORIGIN = "origin"  # the read waited for a load, its own or another's
    DEFAULT = "default"


@dataclass(frozen=True, slots=True)
class Result(Generic[T_co]):
    """`found` is false for an absent key and for a default. `age` is seconds since the load began."""

    value: T_co
    found: bool
    stale: bool
    age: float
    source: Source
