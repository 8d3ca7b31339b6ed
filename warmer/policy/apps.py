"""Telling apart the apps that use one Redis without a `namespace`, by where their data comes from.

Each set of addresses has a record in Redis. Records that agree share a salt, and so their values. The
first app's salt is empty, which leaves its fingerprints as they are.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from warmer.config import PythonLoader, Schedule

RUNNING = 60.0
"""An app counts as running for this long after it last renewed its record."""

_LOGIN = re.compile(r"([^:/?]*)(:(?!\d+/)[^@]*)?@")  # as SQLAlchemy reads it: a password may hold / ? and #
_SAME_DATA = re.compile(
    "ssl|tls|cert|crypt|pass|user|timeout|keepalive|application|charset|driver|session|binding", re.I
)
_PORTS = {"postgresql": "5432", "mysql": "3306", "mariadb": "3306", "http": "80", "https": "443"}


class Record(NamedTuple):
    places: Mapping[str, str]  # for each origin and cache, a digest of its host and database
    salt: str
    seen_at: float
    written: bool  # its schedule names the default namespace


def place_of(url: str) -> str:
    """The driver, the password and the like are left out: they lead to the same data."""
    scheme, _, rest = url.partition("://")
    kind = scheme.partition("+")[0]
    if kind == "sqlite":
        return _digest(os.path.realpath(unquote(rest[1:].partition("?")[0]).removeprefix("file:")))
    login = _LOGIN.match(rest)
    parts = urlsplit("//" + re.sub(r"[\[\]]", "", rest[login.end() if login else 0 :]))
    host, path = parts.netloc.lower().removesuffix(f":{_PORTS.get(kind)}"), parts.path.rstrip("/")
    for loopback in "127.0.0.1", "::1":
        host = host.replace(loopback, "localhost")
    if kind in ("http", "https"):
        return _digest((host, path))
    # A user's name is the database's where that is left out, and with a dot it tells a pooler which.
    user = login[1] if login and (not path or "." in login[1]) else ""
    options = sorted(each for each in parse_qsl(parts.query) if not _SAME_DATA.search(each[0]))
    return _digest((host, path, user, options))


def record_of(schedule: Schedule) -> Record:
    """An empty place is one that this process is not told, as an app that leaves its loads to workers."""
    if schedule.namespace != Schedule.namespace:
        return Record({}, "", 0.0, written=False)
    places = {f"origin {name}": place_of(each.url) for name, each in schedule.origins.items() if each.url}
    for name, cache in schedule.caches.items():
        if not isinstance(cache.loader, PythonLoader):
            places[f"cache {name}"] = places.get(f"origin {cache.origin.name}", "")
    return Record(places, "", 0.0, schedule.namespace_written)


def identity(own: Record) -> str:
    return _digest((sorted(own.places.items()), own.written))


def differences(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    return sorted(
        (name for name, at in ours.items() if at and theirs.get(name) not in (None, "", at)), reverse=True
    )


def rivals(own: Record, records: Iterable[Record]) -> list[Record]:
    """Those of other apps. Whoever writes the namespace is one app with all others who do."""
    return [r for r in records if differences(own.places, r.places) and not (own.written and r.written)]


def choose_salt(own: Record, records: Sequence[Record], before: str | None) -> str:
    """`before` is the salt that these places have had, if that is known."""
    places, now = own.places, own.seen_at
    if own.written and (agreed := [record for record in records if record.written]):
        return max(agreed, key=lambda record: record.seen_at).salt
    taken = {record.salt for record in rivals(own, records)}
    akin = [r for r in records if r.salt not in taken and any(r.places.get(name) for name in places)]
    running = sorted((r for r in akin if r.seen_at > now - RUNNING), key=lambda r: (r.salt != before, r.salt))
    untold = [name for name, place in places.items() if not place]
    # Without an address of its own, a process can only go with whoever loads for it.
    choices = [r.salt for r in running if any(r.places.get(name) for name in untold)]
    choices += [before] if before is not None else []
    choices += [r.salt for r in (*running, *sorted(akin, key=lambda r: -r.seen_at))]
    return next(salt for salt in (*choices, "", identity(own), _digest(now)) if salt not in taken)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
