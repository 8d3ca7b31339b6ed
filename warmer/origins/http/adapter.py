"""Makes a key's requests, and takes a reply for its value only if the reply says that it is one."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import httpx

from warmer.config.settings import CacheSettings, HttpLoader, NextInBody
from warmer.errors import ABSENT, OriginBusy, RetryAfter
from warmer.origins.calls import NOT_MODIFIED, Call, Tagged
from warmer.origins.failures import BadKey, Blame, OriginError, blame_status
from warmer.origins.http import replies, transport
from warmer.origins.http.oauth import Tokens
from warmer.origins.http.replies import MISSING, pick
from warmer.origins.http.requests import Requests, with_cursor
from warmer.origins.http.sender import Sender
from warmer.origins.http.transport import Api, Reply, Request
from warmer.origins.usercode import misconfigured

MAX_REDIRECTS = 3
MAX_PAGES = 1000

_WHOLE = (200, 201, 203)  # some frameworks answer every POST with 201
_ABSENT = (204, 404, 410)
_MOVED = (301, 307, 308)
_ELSEWHERE = (302, 303)  # as often a login or an error page as the thing itself
_LOGIN_PATH = re.compile(rb"[^?]*/(?:log|sign)[-_]?[io]n(?:[/.?]|$)", re.IGNORECASE)
_ETAG = re.compile(r"[!-~](?:[ -~]{0,253}[!-~])?")
_IF_NONE_MATCH = "if-none-match"


class _Page(NamedTuple):
    request: Request  # that was answered, after any redirect
    reply: Reply
    document: Any
    value: Any  # what `select` takes of the document


class HttpAdapter:
    def __init__(self, cache: CacheSettings, loader: HttpLoader, api: Api, tokens: Tokens | None) -> None:
        self._cache, self._loader, self._api, self._tokens = cache, loader, api, tokens
        self._name = f"origin {cache.origin.name!r}"
        if "://" in loader.path.partition("?")[0]:
            raise misconfigured(
                f"cache {cache.name!r}: `http` is a path; the host belongs in the origin's url"
            )
        self._requests = Requests(loader, api.url, self._name)
        has_accept = "accept" in map(str.lower, cache.origin.headers)
        self._accept = "*/*" if loader.text and not has_accept else None
        # An item that is picked by its place from the start is the same whatever pages follow.
        self._picks_item = next((step >= 0 for step in loader.select if isinstance(step, int)), False)

    def load(self, keys: Sequence[Any], call: Call) -> list[Any]:
        (key,) = keys
        if (url := self._api.latest_url()) is not self._requests.url:
            self._requests = Requests(self._loader, url, self._name)
        try:
            request = self._requests.first(self._cache.key.fields(key))
        except BadKey as error:
            return [error]
        if self._accept:
            request = request._replace(headers={"accept": self._accept, **request.headers})
        sender = Sender(self._api, self._tokens, call.spend)
        if self._loader.paged:
            return [self._all_pages(sender, request)]
        return [self._one_page(sender, request, call.etag)]

    def check(self) -> None:
        self._api.connect()
        if self._tokens:
            with self._api.call():
                self._tokens.renew()

    def _one_page(self, sender: Sender, request: Request, etag: str | None) -> Any:
        etag = etag if request.method == "GET" else None
        answered, reply = self._fetch(sender, request, etag)
        if reply.status in _ABSENT:
            return ABSENT
        # An ETag is good for one address, and a redirect may lead to another next time.
        revalidates = request.method == "GET" and answered is request
        if reply.status == 304 and etag and revalidates:
            self._require_whole(_Page(answered, reply, None, None))
            return NOT_MODIFIED
        page = self._read(answered, reply)
        self._require_whole(page)
        etag = reply.headers.get("etag", "")
        return Tagged(page.value, etag) if revalidates and _ETAG.fullmatch(etag) else page.value

    def _all_pages(self, sender: Sender, request: Request) -> Any:
        """Uses no ETag: the first page's says nothing of the others, nor of whether there are any."""
        items: list[Any] = []
        asked: list[Request] = []
        size = 0
        while True:
            asked.append(request)
            answered, reply = self._fetch(sender, request)
            if reply.status in _ABSENT:
                if len(asked) > 1 and reply.status != 204:
                    raise OriginError(f"{self._name} answered {reply.status} for page {len(asked)}")
                return items if len(asked) > 1 else ABSENT
            page = self._read(answered, reply)
            if not isinstance(page.value, list):
                raise OriginError(f"a page of {self._name} is not a list (have `select` name its list)")
            items += page.value
            size += len(reply.content)
            if size > transport.MAX_BODY:
                raise OriginError(f"{self._name} sent more than {transport.MAX_BODY:,} bytes of pages")
            if (following := self._following(page)) is None:
                return items
            if following in asked:
                raise OriginError(f"the pages of {self._name} form a loop after page {len(asked)}")
            if len(asked) == MAX_PAGES:
                raise OriginError(
                    f"{self._name} has more than {MAX_PAGES:,} pages for one key, which is the limit "
                    "(ask for larger pages, or divide the list by another field of the key)"
                )
            request = following

    def _fetch(self, sender: Sender, request: Request, etag: str | None = None) -> tuple[Request, Reply]:
        """One call: the request that was answered in the end, and its reply."""
        sent = request._replace(headers={**request.headers, _IF_NONE_MATCH: etag}) if etag else request
        with self._api.call():
            for _ in range(MAX_REDIRECTS + 1):
                reply = sender.send(sent)
                if reply.status not in _MOVED + _ELSEWHERE:
                    return request, reply
                sent = request = self._redirected(request, reply)
        raise OriginError(f"{self._name} redirected more than {MAX_REDIRECTS} times")

    def _redirected(self, request: Request, reply: Reply) -> Request:
        following = self._requests.redirected(request, reply.headers.get("location", ""))
        if _LOGIN_PATH.match(following.target) and not _LOGIN_PATH.match(request.target):
            raise OriginError(f"{self._name} answered {reply.status}, to a login", Blame.SERVER_ERROR)
        if reply.status in _ELSEWHERE and not self._loader.all_redirects:
            raise OriginError(
                f"{self._name} answered {reply.status}, which may lead to a login or an error page "
                "(if it leads to the value, set `redirects: all`)",
                Blame.SERVER_ERROR,
            )
        return following._replace(method="GET", body=None) if reply.status == 303 else following

    def _read(self, request: Request, reply: Reply) -> _Page:
        status, headers, _ = reply
        if blame_status(status) in (Blame.OUTAGE, Blame.SERVER_ERROR) and (seconds := replies.pause(headers)):
            raise RetryAfter(seconds)  # some APIs throttle with a 403
        if status in (429, 503):
            raise OriginBusy(replies.DEFAULT_PAUSE, self._answered(status))
        part = replies.content_range(headers)
        is_page = status == 206 and self._loader.next is not None and part and not part.in_bytes
        if status not in _WHOLE and not is_page:
            what = ", which is not a whole value" if 200 <= status < 300 else ""
            raise OriginError(f"{self._answered(status)}{what}", blame_status(status))
        if part and part.in_bytes and (part.first or part.ends_early):
            raise OriginError(f"{self._name} answered {status}, but with a part of the body (Content-Range)")
        document = self._text(reply) if self._loader.text else self._json(reply)
        if failure := replies.reported_failure(request, headers, document):
            raise OriginError(f"{self._name} answered {status}, but with {failure}")
        return _Page(request, reply, document, self._select(document))

    def _json(self, reply: Reply) -> Any:
        try:
            return json.loads(reply.content)
        except (ValueError, RecursionError):
            kind = reply.headers.get("content-type", "no content type")
            raise OriginError(
                f"{self._name} answered {reply.status}, but not with JSON ({kind!r:.60}); "
                "if that is the value, set `as: text`"
            ) from None

    def _text(self, reply: Reply) -> str:
        """Strictly: httpx's own `text` would store a replacement character for each byte that is wrong."""
        charset = httpx.Response(reply.status, headers=reply.headers).charset_encoding or "utf-8"
        try:
            return reply.content.decode(charset).removeprefix("\ufeff")
        except (ValueError, LookupError):
            raise OriginError(
                f"{self._name} answered {reply.status}, but not with text in the charset {charset!r:.40}"
            ) from None

    def _answered(self, status: int) -> str:
        return f"{self._name} answered {status} {httpx.codes.get_reason_phrase(status)}".strip()

    def _select(self, value: Any) -> Any:
        for depth, step in enumerate(self._loader.select, 1):
            if (value := pick(value, (step,))) is MISSING:
                path = ".".join(map(str, self._loader.select[:depth]))
                raise OriginError(f"the reply of {self._name} has no {path}")
        return value

    def _require_whole(self, page: _Page) -> None:
        is_item = self._picks_item and not isinstance(page.value, list)
        if self._loader.next is None and not is_item and _has_more(page, paged=False):
            to_join = "set `next: link` or `next: {select: ..., param: ...}` to load them all, or"
            raise OriginError(
                f"{self._name} sent one page of several (under `http`, "
                f"{'set' if self._loader.text else to_join} `next: none` to take this one alone)"
            )

    def _following(self, page: _Page) -> Request | None:
        """The request for the next page, or None after the last."""
        way = self._loader.next
        found = pick(page.document, way.select) if isinstance(way, NextInBody) else _link(page)
        if found is MISSING or not found:
            if _has_more(page, paged=not isinstance(way, NextInBody)):
                raise OriginError(f"{self._name} has further pages, but not where `next` looks for them")
            return None
        if isinstance(way, NextInBody) and way.param:
            if type(found) not in (str, int):
                raise OriginError(f"the cursor of {self._name} is neither text nor a whole number")
            return with_cursor(page.request, way.param, found)
        if not isinstance(found, str) or (isinstance(way, NextInBody) and not re.search("[/?]", found)):
            raise OriginError(
                f"the next page of {self._name} is not a URL (for a cursor, give `next` a `param`)"
            )
        return self._requests.linked(page.request, found)


def _link(page: _Page) -> str | None:
    # A value that is not a list either holds the body's link itself, or is no page.
    in_body = replies.body_link(page.document) if isinstance(page.value, list) else None
    return replies.header_link(page.reply.headers) or in_body


def _has_more(page: _Page, paged: bool) -> bool:
    part = replies.content_range(page.reply.headers)
    said = isinstance(page.value, list) and replies.says_more(page.document, paged)
    return bool(said or _link(page) or (part and part.ends_early))
