"""One connection to one Redis server: a socket, and hiredis for the protocol.

redis-py's clients retry, rediscover and build a TLS context inside a call, none of which fits in a
read's deadline. Here a call is one attempt, and an error reply is a value.
"""

import contextlib
import ipaddress
import os
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import hiredis

from warmer import threads
from warmer.config.private import is_private
from warmer.config.secrets import current
from warmer.config.settings import RedisSettings

Address = tuple[str, int] | str
Refusal = hiredis.ReplyError
pack = cast(Callable[[tuple[Any, ...]], bytes], hiredis.pack_command)

_SLOWEST_REPLY = 100_000  # bytes a second


def show(address: Address) -> str:
    return address if isinstance(address, str) else f"{address[0]}:{address[1]}"


class ReplyDeadline:
    """The deadline of a reply that comes in pieces. Each piece earns time, so size alone never breaks it."""

    def __init__(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout

    def check(self, received: int) -> None:
        self._deadline += received / _SLOWEST_REPLY
        if time.monotonic() > self._deadline:
            raise TimeoutError("the reply comes too slowly")


class Wire:
    """Every failure is an OSError, after which the wire must be closed."""

    def __init__(self, sock: socket.socket, timeout: float) -> None:
        self._sock = sock
        self._timeout = timeout
        self._parser = hiredis.Reader()
        _open_wires.add(self)

    def send(self, packed: bytes, timeout: float) -> None:
        if timeout != self._timeout:
            self._limit(timeout)
        self._sock.sendall(packed)

    def receive(self, count: int, timeout: float) -> list[Any]:
        """The next replies. `timeout` bounds each silence, and `ReplyDeadline` a reply that trickles."""
        if timeout != self._timeout:
            self._limit(timeout)
        parser = self._parser
        replies: list[Any] = []
        try:
            while len(replies) < count:
                data, deadline = b"", None
                while (reply := parser.gets()) is False:
                    if data:
                        deadline = deadline or ReplyDeadline(timeout)
                        deadline.check(len(data))
                    if not (data := self._sock.recv(65536)):
                        raise ConnectionError("Redis closed the connection")
                    parser.feed(data)
                replies.append(reply)
        except hiredis.ProtocolError:
            raise ConnectionError("the server does not speak Redis's protocol") from None
        return replies

    def close(self) -> None:
        self._sock.close()

    def sever(self) -> None:
        """In a forked child: leave the connection to the parent, and fail whoever is using it here."""
        if self._sock.fileno() >= 0:
            with socket.socket() as unconnected:
                unconnected.setblocking(False)
                os.dup2(unconnected.fileno(), self._sock.fileno(), inheritable=False)

    def _limit(self, timeout: float) -> None:
        self._sock.settimeout(timeout)
        self._timeout = timeout


_open_wires: "weakref.WeakSet[Wire]" = weakref.WeakSet()


@threads.after_fork
def _sever_inherited() -> None:
    for wire in list(_open_wires):
        wire.sever()


class Dialer:
    """Opens logged-in connections to the data servers of a schedule, or to its sentinels."""

    def __init__(self, settings: RedisSettings, sentinel: bool = False) -> None:
        self._private = settings.kind == "private"
        self._pid = os.getpid()
        self._login = settings.username, settings.password
        if sentinel:
            self._login = settings.sentinel_username, settings.sentinel_password
        self._selection = [pack(("SELECT", str(settings.db)))] if settings.db and not sentinel else []
        self._names = _Names()
        self.reached: dict[str, str] = {}  # the address at which each host last answered
        self._tls = settings.tls
        self._context: ssl.SSLContext | None = None

    @property
    def greeting(self) -> list[bytes]:
        user, password = current(self._login[0]), current(self._login[1])
        if not (user or password):
            return self._selection
        return [pack(("AUTH", user, password or "") if user else ("AUTH", password)), *self._selection]

    def context(self) -> ssl.SSLContext | None:
        if self._tls and not self._context:
            context = ssl.create_default_context(cafile=self._tls.ca)
            if not self._tls.verify:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            if self._tls.cert:
                context.load_cert_chain(self._tls.cert, self._tls.key)
            self._context = context
        return self._context

    @property
    def inherited(self) -> bool:
        """Under gevent, a call that was under way goes on in a forked child."""
        return os.getpid() != self._pid

    def check_owner(self, path: str) -> None:
        if self._private and not is_private(path):
            raise ConnectionError("no private Redis is running for this schedule; `warmer up` starts one")

    def open(self, address: Address, timeout: float) -> Wire:
        if self.inherited:
            raise ConnectionError("this call began before the process forked")
        sock = self._unix(address, timeout) if isinstance(address, str) else self._tcp(address, timeout)
        wire = Wire(sock, timeout)
        try:
            for command in self.greeting:
                wire.send(command, timeout)
                check_greeting(wire.receive(1, timeout)[0])
        except BaseException:
            wire.close()
            raise
        return wire

    def _unix(self, path: str, timeout: float) -> socket.socket:
        self.check_owner(path)
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(timeout)
            sock.connect(path)
        except OSError:
            sock.close()
            raise
        return sock

    def _tcp(self, address: tuple[str, int], timeout: float) -> socket.socket:
        context = self.context()
        *others, last = self._names.addresses(address[0], timeout)
        for host in others:
            with contextlib.suppress(OSError):
                sock = socket.create_connection((host, address[1]), timeout / 2)
                break
        else:
            sock = socket.create_connection((last, address[1]), timeout)
        self.reached[address[0]] = sock.getpeername()[0]
        sock.settimeout(timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        return context.wrap_socket(sock, server_hostname=address[0]) if context else sock


def serves_reads(pong: Any) -> bool:
    """A server that cannot save its data refuses a PING, and still does."""
    return not isinstance(pong, Refusal) or str(pong).startswith("MISCONF")


def check_greeting(reply: Any) -> None:
    if isinstance(reply, Refusal):
        # Only the error's code: some replies quote the command, and so the password.
        raise ConnectionError(f"Redis refused the login or the database ({str(reply).split()[0]})")


class _Names:
    """Looks up host names, which has no timeout of its own. When that is slow, the last answer will do."""

    def __init__(self) -> None:
        self._known: dict[str, list[str]] = {}
        self._asking: dict[str, threading.Event] = {}

    def addresses(self, host: str, timeout: float) -> list[str]:
        with contextlib.suppress(ValueError):
            return [str(ipaddress.ip_address(host))]
        answered = threading.Event()
        if (asking := self._asking.setdefault(host, answered)) is answered:
            threads.start("lookup", partial(self._look_up, host))
        asking.wait(timeout / 2 if host in self._known else timeout)
        if host not in self._known:
            raise ConnectionError(f"cannot find the host {host!r}")
        return self._known[host]

    def _look_up(self, host: str) -> None:
        try:
            with contextlib.suppress(OSError, UnicodeError):
                found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
                self._known[host] = [str(address[0]) for *_, address in found]
        finally:
            self._asking.pop(host).set()
