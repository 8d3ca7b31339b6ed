"""An HTTP API as an origin: a connection pool whose calls end at a deadline.

httpx times each read, so that a server which drips bytes never times out, and its transport cannot be given
other sockets. So this uses httpcore, the pool beneath it, with sockets that know the call's deadline.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

import httpcore
import httpx
import socksio

from warmer.config.secrets import Secret, current
from warmer.config.settings import OriginSettings
from warmer.origins.failures import Blame, OriginError, OriginTimeout, outage
from warmer.origins.http import deadlines
from warmer.origins.http.proxies import proxy_for
from warmer.origins.redaction import origin_secrets, redact
from warmer.origins.usercode import misconfigured

MAX_BODY = 64_000_000
_MAX_IGNORED_BODY = 65_536  # read to the end, so that the connection can be used again


class Request(NamedTuple):
    method: str
    target: bytes  # the path and query: a request cannot name a host
    headers: Mapping[str, str]  # these replace the origin's
    body: Any = None  # bytes as they are, and anything else as JSON


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    content: bytearray


class Api:
    def __init__(self, origin: OriginSettings, name: str = "") -> None:
        self.origin = origin
        self._name = name or f"origin {origin.name!r}"
        try:
            url = httpx.URL((origin.url or "").strip())
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise misconfigured(f"origin {origin.name!r} needs a url such as https://api.example.com")
        self.url = url
        self._headers = _headers(origin, url)
        self._rotates = any(isinstance(each, Secret) for each in (origin.url, *origin.headers.values()))
        self._tls = httpx.create_ssl_context() if url.scheme == "https" else None
        self._proxy = proxy_for(url)
        self._pool = httpcore.ConnectionPool(
            ssl_context=self._tls,
            proxy=self._proxy,
            max_connections=None,  # the budget bounds calls
            max_keepalive_connections=origin.concurrency,
            keepalive_expiry=5.0,
            network_backend=deadlines.Backend(),
        )

    def call(self) -> AbstractContextManager[None]:
        """Starts the deadline."""
        return deadlines.within(self.origin.timeout)

    def send(self, request: Request) -> Reply:
        """One exchange, inside `call`. Of a reply that is not 2xx, the start of the raw body is returned."""
        url = httpcore.URL(
            scheme=self.url.raw_scheme, host=self.url.raw_host, port=self.url.port, target=request.target
        )
        sent = _headers(self.origin, self.latest_url()) if self._rotates else self._headers.copy()
        body = request.body
        sent.update(request.headers)
        if body is not None and not isinstance(body, bytes):
            sent.setdefault("Content-Type", "application/json")
            body = json.dumps(body, default=str).encode()
        with (
            self._errors(*sent.get("authorization", "").split()[-1:]),
            self._pool.stream(request.method, url, headers=sent.raw, content=body) as reply,
        ):
            response = httpx.Response(reply.status, headers=reply.headers, content=reply.iter_stream())
            content = self._read(response) if response.is_success else _start_of(response)
            return Reply(reply.status, response.headers, content)

    def latest_url(self) -> httpx.URL:
        """Its login and query may have changed with a secret file, and its server not."""
        if isinstance(self.origin.url, Secret):
            with suppress(httpx.InvalidURL):
                latest = httpx.URL(current(self.origin.url))
                if (latest.scheme, latest.netloc) == (self.url.scheme, self.url.netloc):
                    self.url = latest
        return self.url

    def connect(self) -> None:
        """Opens a connection, to the proxy if there is one, and sends no request."""
        peer = (self._proxy.url if self._proxy else httpcore.URL(str(self.url))).origin
        with self.call(), self._errors():
            stream = deadlines.Backend().connect_tcp(peer.host.decode(), peer.port)
            if self._tls and not self._proxy:
                stream = stream.start_tls(self._tls, peer.host.decode())
            stream.close()

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _errors(self, *secrets: str) -> Iterator[None]:
        """Replaces the libraries' errors, which may quote a header."""
        try:
            yield
        except httpcore.TimeoutException:
            raise OriginTimeout.after(self.origin.name, self.origin.timeout) from None
        except (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError) as error:
            reason = redact(str(error), [*origin_secrets(self.origin), *secrets])
            raise OriginError(f"{self._name}: {type(error).__name__}: {reason}", outage(error)) from None
        except socksio.ProtocolError:
            raise OriginError(f"{self._name}: its proxy does not answer in SOCKS5", Blame.OUTAGE) from None

    def _read(self, response: httpx.Response) -> bytearray:
        body = bytearray()
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_BODY:
                    raise OriginError(f"{self._name} sent more than {MAX_BODY:,} bytes")
        except (httpcore.RemoteProtocolError, httpcore.ReadError, httpx.DecodingError):
            raise OriginError(f"{self._name} sent a truncated or corrupt body") from None
        return body


def _start_of(response: httpx.Response) -> bytearray:
    body = bytearray()
    # The status is the answer, whatever becomes of the body.
    with suppress(httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException):
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > _MAX_IGNORED_BODY:
                break
    return body


def _headers(origin: OriginSettings, url: httpx.URL) -> httpx.Headers:
    headers = httpx.Headers(
        {"Host": url.netloc.decode(), "Accept": "application/json", "Accept-Encoding": "gzip"},
        encoding="utf-8",
    )
    headers["User-Agent"] = "warmer"
    if url.userinfo:
        headers["Authorization"] = (
            "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        )
    for name, setting in origin.headers.items():
        value = current(setting)
        # Stripped, because a secret read from a file ends in a newline.
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.strip().isprintable():
            raise misconfigured(f"origin {origin.name!r}: the header {name!r} has an illegal character")
        headers[name] = value.strip()
    return headers
