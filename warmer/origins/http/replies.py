"""What a reply says of itself: that it is a failure, a part of something, or a request to wait."""

import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, Final, NamedTuple
from urllib.parse import parse_qsl

import httpx

from warmer.config.settings import Steps
from warmer.origins.http.transport import Request

MISSING: Final = object()
MAX_PAUSE = 3600.0
DEFAULT_PAUSE = 1.0

# httpx's own parser of Link cuts a URL at a semicolon, and takes `rel="next last"` for one name.
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_LINK = re.compile(rf'<([^<>]*+)>((?:[^,"<]|{_QUOTED})*+)')
_LINK_PARAMETER = re.compile(rf";\s*+([^\s=;]++)\s*+=\s*+({_QUOTED}|[^;]*+)")
_BODY_LINKS: tuple[Steps, ...] = (
    ("next",),  # Django REST framework
    ("links", "next"),  # JSON:API
    ("links", "next", "href"),
    ("_links", "next", "href"),  # HAL
    ("@odata.nextLink",),
)
_URL = re.compile(r"https?://|[/?]")
_RANGE = re.compile(r"(?:([\w-]+)[ =])?([0-9]{1,18})-([0-9]{1,18})/([0-9]{1,18}|\*)")
_GRAPHQL_DOCUMENT = re.compile(
    r"(?:\s|#[^\n]*+)*+(?:\{\s*+[A-Za-z_.#]|(?:query|mutation|fragment)\b[^{]*+\{)"
)


class Range(NamedTuple):
    """A Content-Range. `total` is None if the server does not know it."""

    in_bytes: bool
    first: int
    last: int
    total: int | None

    @property
    def ends_early(self) -> bool:
        return self.total is not None and self.last + 1 < self.total


def pick(node: Any, steps: Steps) -> Any:
    """The part of some JSON at a path, or `MISSING`."""
    for step in steps:
        if not isinstance(node, dict | list):
            return MISSING
        try:
            node = node[str(step)] if isinstance(node, dict) else node[int(step)]
        except (LookupError, ValueError):
            return MISSING
    return node


def header_link(headers: httpx.Headers) -> str | None:
    """The address of the Link header's `rel="next"`."""
    for address, parameters in _LINK.findall(headers.get("link", "")):
        for name, value in _LINK_PARAMETER.findall(parameters):
            if name.lower() == "rel" and "next" in value.strip("\"' ").lower().split():
                return str(address).strip()
    return None


def body_link(document: Any) -> str | None:
    """The address of the next page, where a common format puts it beside a list."""
    found = (pick(document, steps) for steps in _BODY_LINKS)
    return next((link for link in found if isinstance(link, str) and _URL.match(link)), None)


def says_more(document: Any, paged: bool) -> bool:
    """Whether a body tells of a further page in some other way. `next` alone may be any field."""
    flagged = any(pick(document, (name,)) is True for name in ("has_more", "hasMore"))
    found = pick(document, ("next",))
    return flagged or (paged and found is not MISSING and bool(found))


def content_range(headers: httpx.Headers) -> Range | None:
    if not (match := _RANGE.fullmatch(headers.get("content-range", ""))):
        return None
    unit, first, last, total = match.groups("")
    return Range(unit.lower() == "bytes", int(first), int(last), None if total == "*" else int(total))


def reported_failure(request: Request, headers: httpx.Headers, document: Any) -> str | None:
    """Names the failure, for the protocols that report one under a status of success.

    The server's own words are left out, because they may quote the key.
    """
    kind = headers.get("content-type", "").lower()
    if kind.startswith("application/problem+json"):
        return "a problem document"
    if not isinstance(document, dict):
        return None
    if "jsonrpc" in document and document.get("error") is not None:
        return "a JSON-RPC error"
    if document.get("errors") and ("graphql" in kind or _asks_graphql(request) or _failed_graphql(document)):
        return "GraphQL errors"
    return None


def _asks_graphql(request: Request) -> bool:
    path, _, query = request.target.decode().partition("?")
    asked = request.body if isinstance(request.body, dict) else dict(parse_qsl(query))
    return (
        path.rstrip("/").lower().endswith(("/graphql", "/graphql.json"))
        or bool(_GRAPHQL_DOCUMENT.match(str(asked.get("query"))))
        or "persistedQuery" in str(asked.get("extensions"))
        or {"operationName", "variables"} <= asked.keys()
    )


def _failed_graphql(document: dict[str, Any]) -> bool:
    """Whether it has exactly the form of a GraphQL result in which a field has failed."""
    errors, data = document["errors"], document.get("data", MISSING)
    if document.keys() - {"data", "errors", "extensions"} or not isinstance(errors, list):
        return False
    if not all(isinstance(error, dict) and "message" in error for error in errors):
        return False
    located = any(isinstance(error.get(name), list) for error in errors for name in ("locations", "path"))
    return located or data is None or (isinstance(data, dict) and None in data.values())


def pause(headers: httpx.Headers) -> float | None:
    """The seconds that Retry-After asks for, if any."""
    text = headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        seconds = float(text)
    elif (until := _timestamp(text)) is not None:
        seconds = until - (_timestamp(headers.get("date", "")) or time.time())  # by the server's own clock
    else:
        seconds = 0
    return min(seconds, MAX_PAUSE) if seconds > 0 else None


def _timestamp(text: str) -> float | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
