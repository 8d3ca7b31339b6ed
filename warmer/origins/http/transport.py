"""An HTTP API as an origin: a connection pool whose calls end at a deadline.

httpx's client times each read, so that a server which drips bytes never times out, and it logs whole
URLs. This uses the pool beneath that client, with sockets that know the call's deadline.
"""

import base64
import json
import re
import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import httpcore
import httpx
import socksio

from warmer.config.secrets import Secret, current
from warmer.config.settings import OriginSettings
from warmer.origins.failures import Blame, OriginError, OriginTimeout, outage
from warmer.origins.http.proxies import proxy_for
from warmer.origins.redaction import origin_secrets, redact
from warmer.origins.usercode import misconfigured

MAX_BODY = 64_000_000
_MAX_IGNORED_BODY = 65_536  # read to the end, so that the connection can be used again

_deadline: ContextVar[float] = ContextVar("warmer_http_deadline")


class Request(NamedTuple):
    method: str
    target: bytes  # the path and query: a request cannot name a host
    headers: Mapping[str, str]  # these replace the origin's
    body: Any = None  # sent as JSON


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    content: bytearray


class Api:
    def __init__(self, origin: OriginSettings) -> None:
        self.origin = origin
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
            network_backend=_Backend(),
        )

    @contextmanager
    def call(self) -> Iterator[None]:
        """Starts the deadline, and replaces the libraries' errors, which may quote a header."""
        token = _deadline.set(time.monotonic() + self.origin.timeout)
        name = self.origin.name
        try:
            yield
        except httpcore.TimeoutException:
            raise OriginTimeout.after(name, self.origin.timeout) from None
        except (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError) as error:
            reason = redact(str(error), origin_secrets(self.origin))
            raise OriginError(f"origin {name!r}: {type(error).__name__}: {reason}", outage(error)) from None
        except socksio.ProtocolError:
            raise OriginError(f"origin {name!r}: its proxy does not answer in SOCKS5", Blame.OUTAGE) from None
        finally:
            _deadline.reset(token)

    def send(self, request: Request) -> Reply:
        """One exchange, inside `call`. Only a 2xx reply has its body returned."""
        url = httpcore.URL(
            scheme=self.url.raw_scheme, host=self.url.raw_host, port=self.url.port, target=request.target
        )
        sent = _headers(self.origin, self.latest_url()) if self._rotates else self._headers.copy()
        body = None
        sent.update(request.headers)
        if request.body is not None:
            sent.setdefault("Content-Type", "application/json")
            body = json.dumps(request.body, default=str).encode()
        with self._pool.stream(request.method, url, headers=sent.raw, content=body) as reply:
            response = httpx.Response(reply.status, headers=reply.headers, content=reply.iter_stream())
            if response.is_success:
                return Reply(reply.status, response.headers, self._read(response))
            _discard(response)
            return Reply(reply.status, response.headers, bytearray())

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
        with self.call():
            stream = _Backend().connect_tcp(peer.host.decode(), peer.port)
            if self._tls and not self._proxy:
                stream = stream.start_tls(self._tls, peer.host.decode())
            stream.close()

    def close(self) -> None:
        self._pool.close()

    def _read(self, response: httpx.Response) -> bytearray:
        body = bytearray()
        try:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_BODY:
                    raise OriginError(f"origin {self.origin.name!r} sent more than {MAX_BODY:,} bytes")
        except (httpcore.RemoteProtocolError, httpcore.ReadError, httpx.DecodingError):
            raise OriginError(f"origin {self.origin.name!r} sent a truncated or corrupt body") from None
        return body


def _discard(response: httpx.Response) -> None:
    size = 0
    try:
        for chunk in response.iter_raw():
            size += len(chunk)
            if size > _MAX_IGNORED_BODY:
                return
    except (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException):
        return  # the status is the answer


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


def _left() -> float:
    left = _deadline.get() - time.monotonic()
    if left <= 0:
        raise httpcore.TimeoutException
    return left


class _Backend(httpcore.NetworkBackend):
    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.NetworkStream:
        return _Stream(httpcore.SyncBackend().connect_tcp(host, port, _left(), local_address, socket_options))


class _Stream(httpcore.NetworkStream):
    """Gives each operation what is left of the call's time."""

    def __init__(self, stream: httpcore.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _left())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            self._stream.write(buffer, _left())

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        return _Stream(self._stream.start_tls(ssl_context, server_hostname, _left()))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

    def close(self) -> None:
        self._stream.close()
