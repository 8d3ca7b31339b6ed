"""A call's deadline, and sockets that give each operation what is left of it."""

import math
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import httpcore

from warmer import threads

_deadline: ContextVar[float] = ContextVar("warmer_http_deadline")


@contextmanager
def within(seconds: float) -> Iterator[None]:
    token = _deadline.set(min(time.monotonic() + seconds, _deadline.get(math.inf)))
    try:
        yield
    finally:
        _deadline.reset(token)


@contextmanager
def stopped() -> Iterator[None]:
    """The time in here does not count."""
    began = time.monotonic()
    yield
    _deadline.set(_deadline.get() + time.monotonic() - began)


def left() -> float:
    return max(0.0, _deadline.get() - time.monotonic())


def _timeout() -> float:
    if not (seconds := left()):
        raise httpcore.TimeoutException
    return seconds


class Backend(httpcore.NetworkBackend):
    def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.NetworkStream:
        backend = httpcore.SyncBackend()
        return _Stream(backend.connect_tcp(host, port, _timeout(), local_address, socket_options))


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream) -> None:
        self._stream = stream
        threads.keep_from_children(self, lambda own: own.get_extra_info("socket").fileno())

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _timeout())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            self._stream.write(buffer, _timeout())

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        return _Stream(self._stream.start_tls(ssl_context, server_hostname, _timeout()))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

    def close(self) -> None:
        self._stream.close()
