"""Errors as one line that is safe to log, store and show."""

import base64
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote

from warmer.config.secrets import versions
from warmer.config.settings import HttpLoader, OAuth2, OriginSettings, Schedule

MAX_LENGTH = 300
_MAX_SCANNED = 4000
_MASK = "***"
_SECRET_NAME = r"pass(?:word|wd)?|pwd|secret|token|api[_-]?key|signature"

_SQL_DETAIL = re.compile(r"\s*(?:\[SQL: |\[parameters: |\(Background on this error).*", re.DOTALL)
_USERINFO = re.compile(r"(?<=://)[^\s/]*@|(?<=://)[^\s/:@]*:(?!\d+/)[^\s@]*@")
_QUERY_VALUE = re.compile(r"([?&][^\s?&=]{1,100}=)[^\s&'\"]+")
_ASSIGNMENT = re.compile(rf"""((?:{_SECRET_NAME})(?:=|['"]: ?))(?:'[^']*'|"[^"]*"|[^\s&,;'"]+)""", re.I)
_CREDENTIAL = re.compile(r"\b(Bearer|Basic) [\w.~+/=-]{8,}")


def describe(error: BaseException, schedule: Schedule, hide: Iterable[str] = ()) -> str:
    """The error's type and message, in at most `MAX_LENGTH` printable characters, less any secret."""
    try:
        message = str(error)
    except Exception:
        message = ""
    hidden = [each for each in hide if message.find(each, 0, _MAX_SCANNED + len(each)) >= 0]
    line = redact(message, [*_schedule_secrets(schedule), *hidden])
    line = f"{type(error).__name__}: {line}" if line else type(error).__name__
    return line if len(line) <= MAX_LENGTH else line[: MAX_LENGTH - 3] + "..."


def redact(message: str, secrets: Iterable[str]) -> str:
    """Removes the given secrets and whatever has the shape of one, and folds the rest into one line."""
    for secret in sorted(set(secrets) - {""}, key=len, reverse=True):
        if len(secret) >= 6:
            message = message.replace(secret, _MASK)
        else:  # a short one would also match inside ordinary words
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", _MASK, message)
    message = _SQL_DETAIL.sub("", " ".join(message[:_MAX_SCANNED].split()))
    message = _USERINFO.sub(f"{_MASK}@", message)
    message = _QUERY_VALUE.sub(rf"\1{_MASK}", message)
    message = _ASSIGNMENT.sub(rf"\1{_MASK}", message)
    message = _CREDENTIAL.sub(rf"\1 {_MASK}", message)
    return "".join(char if char.isprintable() else "?" for char in message)


def origin_secrets(origin: OriginSettings) -> Iterator[str]:
    for url in (*versions(origin.url), *versions(origin.follow.url if origin.follow else None)):
        yield from _url_secrets(url)
    yield from _header_secrets(origin.headers.values())
    if origin.auth:
        yield from _client_secrets(origin.auth)


def client_login(client_id: str, secret: str) -> str:
    """An OAuth2 client's Basic credentials, whose halves are percent-encoded first."""
    return base64.b64encode(f"{quote(client_id, safe='')}:{quote(secret, safe='')}".encode()).decode()


def _client_secrets(auth: OAuth2) -> Iterator[str]:
    for secret in set(versions(auth.client_secret)):
        yield from (secret, quote(secret, safe=""), quote_plus(secret))
        yield from (client_login(client_id, secret) for client_id in set(versions(auth.client_id)))
    yield from _url_secrets(auth.token_url)
    yield from _header_secrets(value for name, value in auth.params if name not in ("scope", "audience"))


def _header_secrets(values: Iterable[str]) -> Iterator[str]:
    for value in (each for setting in values for each in versions(setting)):
        # The last word is the token of "Bearer token". Values such as "2" or "en" are no secret.
        yield from (part for part in (value.strip(), *value.split()[-1:]) if len(part) > 3)


def _schedule_secrets(schedule: Schedule) -> Iterator[str]:
    for server in (schedule.redis, schedule.broker):
        if isinstance(server, str):
            for url in ";".join(versions(server)).split(";"):
                yield from _url_secrets(url)
        elif server:
            key_password = server.tls.key_password if server.tls else None
            for secret in (server.password, server.sentinel_password, key_password):
                yield from versions(secret)
    for origin in schedule.origins.values():
        yield from origin_secrets(origin)
    for cache in schedule.caches.values():
        if cache.origin.name not in schedule.origins:
            yield from origin_secrets(cache.origin)
        if isinstance(cache.loader, HttpLoader):
            yield from _url_secrets(cache.loader.path)
            yield from _header_secrets(cache.loader.headers.values())


def _url_secrets(url: str) -> Iterator[str]:
    found = re.findall(r"://[^:/]*:(.*)@", url)
    found += re.findall(rf"[?&][^=&]*(?:{_SECRET_NAME}|key)[^=&]*=([^&{{]+)", url, re.I)
    for secret in found:
        yield from (secret, unquote(secret), quote(unquote(secret), safe=""))
