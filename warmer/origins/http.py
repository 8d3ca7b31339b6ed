"""HTTP loaders: a key into a request, and the reply into a value."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import httpx

from warmer.config.settings import CacheSettings, HttpLoader
from warmer.errors import ABSENT, RetryAfter
from warmer.keys.templates import render, template_fields
from warmer.origins.calls import NOT_MODIFIED, Call, Tagged
from warmer.origins.failures import BadKey, OriginError, blame_status
from warmer.origins.transport import Api
from warmer.origins.usercode import misconfigured

MAX_REDIRECTS = 3
MAX_PAUSE = 3600.0
_DEFAULT_PAUSE = 1.0
_ETAG = re.compile(r"[!-~](?:[ -~]{0,253}[!-~])?")
_URL_SYNTAX = "/?:@!$&'()*+,;=%[]"


class HttpAdapter:
    def __init__(self, cache: CacheSettings, loader: HttpLoader, api: Api) -> None:
        self._cache, self._loader, self._api = cache, loader, api
        self._name = f"origin {cache.origin.name!r}"
        path, _, self._query = loader.path.partition("?")
        if "://" in path:
            raise misconfigured(
                f"cache {cache.name!r}: `http` is a path; the host belongs in the origin's url"
            )
        prefix, _, self._origin_query = api.url.raw_path.decode().partition("?")
        self._prefix = prefix.rstrip("/") + "/" if path else prefix
        self._segments = path.removeprefix("/").split("/")

    def load(self, keys: Sequence[Any], call: Call) -> list[Any]:
        (key,) = keys
        fields = self._cache.key.fields(key)
        try:
            target = self._target(fields)
        except BadKey as error:
            return [error]
        method = self._loader.method
        headers, body = {}, None
        if method == "GET" and call.etag:
            headers["If-None-Match"] = call.etag
        if method == "POST" and self._loader.body is not None:
            headers["Content-Type"] = "application/json"
            body = json.dumps(_fill(self._loader.body, fields), default=str).encode()
        with self._api.call():
            for _ in range(MAX_REDIRECTS + 1):
                status, reply, content = self._api.send(method, target, headers, body)
                if status not in (301, 302, 303, 307, 308):
                    return [self._value(status, reply, content, revalidating="If-None-Match" in headers)]
                target = self._redirect(target, reply.get("location", ""))
                if status == 303:
                    method, body = "GET", None
        raise OriginError(f"{self._name} redirected more than {MAX_REDIRECTS} times")

    def check(self) -> None:
        self._api.connect()

    def _target(self, fields: Mapping[str, Any]) -> bytes:
        escaped = {
            name: quote(render("{value}", {"value": value}), safe="") for name, value in fields.items()
        }
        segments = []
        for template in self._segments:
            segment = render(template, escaped)
            # Also between escaped slashes, which some servers unescape before they route.
            if template_fields(template) and (not segment or {".", ".."} & {*re.split("%2F|%5C", segment)}):
                raise BadKey("a key in a URL's path cannot be empty, nor have . or .. as a segment")
            segments.append(segment)
        query = "&".join(filter(None, (self._origin_query, render(self._query, escaped))))
        return quote(self._prefix + "/".join(segments) + (query and f"?{query}"), safe=_URL_SYNTAX).encode()

    def _redirect(self, target: bytes, location: str) -> bytes:
        here = self._api.url
        try:
            there = here.copy_with(raw_path=target).join(location)
        except (httpx.InvalidURL, ValueError):
            raise OriginError(f"{self._name} redirected to an invalid URL") from None
        if (there.scheme, there.netloc) != (here.scheme, here.netloc):
            raise OriginError(
                f"{self._name} redirected to {there.scheme}://{there.netloc.decode()}, "
                "and only redirects within the origin are followed"
            )
        return there.raw_path

    def _value(self, status: int, headers: httpx.Headers, content: bytearray, revalidating: bool) -> Any:
        if status in (404, 410):
            return ABSENT
        if status == 304 and revalidating:
            return NOT_MODIFIED
        if status in (429, 503):
            raise RetryAfter(_pause(headers))
        if not 200 <= status < 300:
            reason = httpx.codes.get_reason_phrase(status)
            raise OriginError(f"{self._name} answered {status} {reason}".strip(), blame_status(status))
        try:
            value = json.loads(content)
        except (ValueError, RecursionError):
            kind = headers.get("content-type", "no content type")
            raise OriginError(f"{self._name} answered {status}, but not with JSON ({kind!r:.60})") from None
        value = self._select(value)
        etag = headers.get("etag", "")
        return Tagged(value, etag) if self._loader.method == "GET" and _ETAG.fullmatch(etag) else value

    def _select(self, value: Any) -> Any:
        for depth, step in enumerate(self._loader.select, 1):
            try:
                if not isinstance(value, dict | list):
                    raise LookupError(step)
                value = value[str(step)] if isinstance(value, dict) else value[int(step)]
            except (LookupError, ValueError):
                path = ".".join(map(str, self._loader.select[:depth]))
                raise OriginError(f"the reply of {self._name} has no {path}") from None
        return value


def _fill(node: Any, fields: Mapping[str, Any]) -> Any:
    if isinstance(node, str):
        name = node[1:-1]
        return fields[name] if node == f"{{{name}}}" and name in fields else render(node, fields)
    if isinstance(node, Mapping):
        return {name: _fill(value, fields) for name, value in node.items()}
    if isinstance(node, list | tuple):
        return [_fill(item, fields) for item in node]
    return node


def _pause(headers: httpx.Headers) -> float:
    text = headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        seconds = float(text)
    elif (until := _timestamp(text)) is not None:
        seconds = until - (_timestamp(headers.get("date", "")) or time.time())  # by the server's own clock
    else:
        seconds = 0
    return min(seconds, MAX_PAUSE) if seconds > 0 else _DEFAULT_PAUSE


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
