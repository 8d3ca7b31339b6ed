"""Telling apart the apps that use one Redis without a `namespace`, by where their data comes from.

Each set of addresses has a record in Redis. Records that agree share a salt, and so their values. The
first app's salt is empty, which leaves its fingerprints as they are.
"""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from warmer.config import PythonLoader, Schedule

RUNNING = 60.0
"""An app counts as running for this long after it last renewed its record."""

_LOGIN = re.compile(r"^[^:/?]*(:(?!\d+/)[^@]*)?@")  # as SQLAlchemy reads it: a password may hold / ? and #
_PORTS = {"postgresql": "5432", "mysql": "3306", "mariadb": "3306", "http": "80", "https": "443"}


class Record(NamedTuple):
    places: Mapping[str, str]  # for each origin and cache, a digest of its host and database
    salt: str
    seen_at: float


def place_of(url: str) -> str:
    """The login and the driver are left out: they lead to the same data."""
    scheme, _, rest = url.partition("://")
    kind = scheme.partition("+")[0]
    if kind == "sqlite":
        return _digest(os.path.realpath(unquote(rest[1:].partition("?")[0]).removeprefix("file:")))
    parts = urlsplit("//" + re.sub(r"[\[\]]", "", _LOGIN.sub("", rest)))
    host = parse_qs(parts.query).get("host", [parts.netloc])[0].lower().removesuffix(f":{_PORTS.get(kind)}")
    for loopback in "127.0.0.1", "::1":
        host = host.replace(loopback, "localhost")
    return _digest((host, parts.path.rstrip("/")))


def places_of(schedule: Schedule) -> dict[str, str]:
    """An empty place is one that this process is not told, as an app that leaves its loads to workers."""
    places = {f"origin {name}": place_of(each.url) for name, each in schedule.origins.items() if each.url}
    for name, cache in schedule.caches.items():
        if not isinstance(cache.loader, PythonLoader):
            places[f"cache {name}"] = places.get(f"origin {cache.origin.name}", "")
    return places


def identity(places: Mapping[str, str]) -> str:
    return _digest(sorted(places.items()))


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    return sorted(
        (name for name, at in ours.items() if at and theirs.get(name) not in (None, "", at)), reverse=True
    )


def choose_salt(places: Mapping[str, str], records: Sequence[Record], before: str | None, now: float) -> str:
    """`before` is the salt that these places have had, if that is known."""
    taken = {record.salt for record in records if differences(places, record.places)}
    akin = [r for r in records if r.salt not in taken and any(r.places.get(name) for name in places)]
    running = sorted((r for r in akin if r.seen_at > now - RUNNING), key=lambda r: (r.salt != before, r.salt))
    untold = [name for name, place in places.items() if not place]
    # Without an address of its own, a process can only go with whoever loads for it.
    choices = [r.salt for r in running if any(r.places.get(name) for name in untold)]
    choices += [before] if before is not None else []
    choices += [r.salt for r in (*running, *sorted(akin, key=lambda r: -r.seen_at))]
    return next(salt for salt in (*choices, "", identity(places), _digest(now)) if salt not in taken)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
