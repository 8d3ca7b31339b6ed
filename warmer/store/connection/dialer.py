"""Opens logged-in connections to the data servers of a schedule, or to its sentinels."""

import contextlib
import os
import socket
from functools import partial
from typing import Any

import redis

from warmer.access.latest import Latest
from warmer.access.login import Login
from warmer.access.tls import Securer, is_ip
from warmer.config.private import is_private
from warmer.config.settings import RedisSettings
from warmer.store.connection.wire import Address, Refusal, Wire, pack


class _Tcp(redis.Connection):
    """redis-py would look the name up, and may build a TLS context, with no limit on the time."""

    def __init__(self, dialer: "Dialer", **options: Any) -> None:
        super().__init__(socket_keepalive=True, **options)
        self._dialer, self._name = dialer, self.host

    def _connect(self) -> socket.socket:
        if securer := self._dialer.securer:
            return securer.connect(self._dial, self._name, self.socket_timeout or 0.0)
        return self._dial()

    def _dial(self) -> socket.socket:
        timeout = self.socket_timeout or 0.0
        *others, last = self._dialer.addresses(self._name, timeout)
        for other in others:
            with contextlib.suppress(OSError):
                return self._dial_at(other, timeout / 2)
        return self._dial_at(last, timeout)

    def _dial_at(self, host: str, timeout: float) -> socket.socket:
        self.host, self.socket_connect_timeout = host, timeout
        sock: socket.socket = super()._connect()
        self._dialer.reached[self._name] = host
        return sock


class Dialer:
    def __init__(self, settings: RedisSettings, sentinel: bool = False) -> None:
        self.login = Login(settings.username, settings.password, settings.credential_provider)
        if sentinel:
            self.login = Login(settings.sentinel_username, settings.sentinel_password)
        self.securer = Securer.of(settings)
        self.reached: dict[str, str] = {}  # the address at which each host last answered
        self._private = settings.kind == "private"
        self._pid = os.getpid()
        self._selection = [pack(("SELECT", str(settings.db)))] if settings.db and not sentinel else []
        self._names: dict[str, Latest[list[str]]] = {}
        if self.securer:
            with contextlib.suppress(ConnectionError):  # each connection reports it
                self.securer.context.get(5.0)  # the system's authorities may take longer than a read has

    @property
    def inherited(self) -> bool:
        """Under gevent, a call that was under way goes on in a forked child."""
        return os.getpid() != self._pid

    def open(self, address: Address, timeout: float) -> Wire:
        if self.inherited:
            raise ConnectionError("this call began before the process forked")
        greeting = self.greeting(timeout)
        if isinstance(address, str):
            self.check_owner(address)
            wire = Wire(redis.UnixDomainSocketConnection, timeout, path=address)
        else:
            wire = Wire(_Tcp, timeout, dialer=self, host=address[0], port=address[1])
        try:
            if greeting:
                self.check_greeting(wire.ask(greeting, timeout))
        except BaseException:
            wire.close()
            raise
        return wire

    def greeting(self, timeout: float) -> list[bytes]:
        """One round trip at most. No call rides along: after a refusal, it would run in database 0."""
        words = self.login.words(timeout)
        return [pack(("AUTH", *words)), *self._selection] if words else self._selection

    def check_greeting(self, replies: list[Any]) -> None:
        for reply in replies:
            if isinstance(reply, Refusal):
                self.login.refused()
                # Only the error's code: some replies quote the command, and so the password.
                raise ConnectionError(f"Redis refused the login or the database ({str(reply).split()[0]})")

    def check_owner(self, path: str) -> None:
        if self._private and not is_private(path):
            raise ConnectionError("no private Redis is running for this schedule; `warmer up` starts one")

    def addresses(self, host: str, timeout: float) -> list[str]:
        if is_ip(host):
            return [host]
        lookup = Latest("lookup", partial(_look_up, host), 0.0, f"cannot find the host {host!r}")
        return self._names.setdefault(host, lookup).get(timeout)


def _look_up(host: str) -> list[str]:
    try:
        return [str(address[0]) for *_, address in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        raise ConnectionError(f"cannot find the host {host!r}") from None
