"""The three kinds of failed load, and what a read may give in place of each."""

import enum
from typing import NamedTuple

from warmer.config.settings import CacheSettings


class Failure(enum.StrEnum):
    ANSWER = "answer"  # the origin said no: not found, forbidden
    OUTAGE = "outage"  # it could not say
    ERROR = "error"  # anything else


class Recourse(NamedTuple):
    """What a read tries, in this order. Last comes the loader's own exception."""

    fresh: bool  # a value that has not expired
    stale: bool
    default: bool
    unavailable: bool


def recourse(cache: CacheSettings, failure: Failure) -> Recourse:
    if cache.function is None:
        return Recourse(fresh=True, stale=True, default=True, unavailable=True)
    if failure is Failure.ANSWER:
        return Recourse(fresh=False, stale=False, default=False, unavailable=False)
    if failure is Failure.OUTAGE:
        return Recourse(fresh=True, stale=True, default=True, unavailable=cache.budgeted)
    return Recourse(fresh=True, stale=False, default=True, unavailable=False)
