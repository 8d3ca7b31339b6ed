"""A key into a request, and an address in a reply into the request that follows it."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote_plus

import httpx

from warmer.config.secrets import current
from warmer.config.settings import HttpLoader
from warmer.keys.templates import plain_text, render, template_fields
from warmer.origins.failures import BadKey, OriginError
from warmer.origins.http.transport import Request

_URL_SYNTAX = "/?:@!$&'()*+,;=%[]"
_HEADER_VALUE = re.compile(r"(?:[!-~](?:[\t -~]*[!-~])?)?")


class Requests:
    """One cache's. Each goes to the origin's own scheme, host and port, so no other gets its credentials."""

    def __init__(self, loader: HttpLoader, url: httpx.URL, name: str) -> None:
        self._loader, self.url, self._name = loader, url, name
        path, _, self._query = loader.path.partition("?")
        prefix, _, self._origin_query = url.raw_path.decode().partition("?")
        self._prefix = prefix.rstrip("/") + "/" if path else prefix
        self._segments = path.removeprefix("/").split("/")

    def first(self, fields: Mapping[str, Any]) -> Request:
        """Raises BadKey."""
        loader = self._loader
        headers = {name: render(current(template), fields) for name, template in loader.headers.items()}
        for name, value in headers.items():
            if not _HEADER_VALUE.fullmatch(value):
                raise BadKey(
                    f"a key in the header {name} must be one line of ASCII, with no space at its ends"
                )
        body = _fill(loader.body, fields) if loader.method == "POST" else None
        return Request(loader.method, self._target(fields), headers, body)

    def redirected(self, request: Request, location: str) -> Request:
        return request._replace(target=self._resolve(request, location, "redirected to"))

    def linked(self, request: Request, link: str) -> Request:
        """A link may leave out the query of the origin's `url`, which can hold its key."""
        path, pairs = _split(self._resolve(request, link, "gave as its next page"))
        named = set(map(_name, pairs))
        own = quote(self._origin_query, safe=_URL_SYNTAX).split("&")
        return request._replace(
            target=_join(path, pairs + [pair for pair in own if _name(pair) not in named])
        )

    def _target(self, fields: Mapping[str, Any]) -> bytes:
        escaped = {name: quote(plain_text(value), safe="") for name, value in fields.items()}
        segments = []
        for template in self._segments:
            segment = render(template, escaped)
            # Also between escaped slashes, which some servers unescape before they route.
            if template_fields(template) and (not segment or {".", ".."} & {*re.split("%2F|%5C", segment)}):
                raise BadKey("a key in a URL's path cannot be empty, nor have . or .. as a segment")
            segments.append(segment)
        query = "&".join(filter(None, (self._origin_query, render(self._query, escaped))))
        return quote(self._prefix + "/".join(segments) + (query and f"?{query}"), safe=_URL_SYNTAX).encode()

    def _resolve(self, request: Request, address: str, did: str) -> bytes:
        here = self.url
        try:
            there = here.copy_with(raw_path=request.target).join(address)
        except (httpx.InvalidURL, ValueError):
            raise OriginError(f"{self._name} {did} an invalid URL") from None
        if (there.scheme, there.netloc) != (here.scheme, here.netloc):
            raise OriginError(
                f"{self._name} {did} {there.scheme}://{there.netloc.decode()}, "
                "and only addresses within the origin are followed"
            )
        return there.raw_path


def with_cursor(request: Request, param: str, cursor: str | int) -> Request:
    """The cursor replaces the member of the body that `param` names, or else goes in the query."""
    if (body := _replaced(request.body, param.split("."), cursor)) is not None:
        return request._replace(body=body)
    path, pairs = _split(request.target)
    pair = f"{quote(param, safe='')}={quote(str(cursor), safe='', errors='replace')}"
    return request._replace(target=_join(path, [each for each in pairs if _name(each) != param] + [pair]))


def _replaced(node: Any, names: list[str], value: Any) -> dict[str, Any] | None:
    name, *rest = names
    if not isinstance(node, dict) or name not in node:
        return None
    inner = _replaced(node[name], rest, value) if rest else value
    return None if inner is None else node | {name: inner}


# A query is kept as its pairs were spelt, since a server may have signed them.
def _split(target: bytes) -> tuple[str, list[str]]:
    path, _, query = target.decode().partition("?")
    return path, query.split("&")


def _join(path: str, pairs: list[str]) -> bytes:
    query = "&".join(filter(None, pairs))
    return (f"{path}?{query}" if query else path).encode()


def _name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])


def _fill(node: Any, fields: Mapping[str, Any]) -> Any:
    if isinstance(node, str):
        name = node[1:-1]
        return fields[name] if node == f"{{{name}}}" and name in fields else render(node, fields)
    if isinstance(node, Mapping):
        return {name: _fill(value, fields) for name, value in node.items()}
    if isinstance(node, list | tuple):
        return [_fill(item, fields) for item in node]
    return node
