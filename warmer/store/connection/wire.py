"""One connection to one Redis server. redis-py connects, sends and closes, with one attempt at each."""

import os
import socket
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, cast

import hiredis
import redis

from warmer import threads

Address = tuple[str, int] | str
Refusal = hiredis.ReplyError
pack = cast(Callable[[tuple[Any, ...]], bytes], hiredis.pack_command)

_SLOWEST_REPLY = 100_000  # bytes a second


def show(address: Address) -> str:
    return address if isinstance(address, str) else f"{address[0]}:{address[1]}"


def _refusal(text: str) -> Exception:
    # These two answer no command: Redis says them to a new connection, and closes it.
    if text.startswith("ERR max number of clients"):
        raise ConnectionRefusedError("it is at its `maxclients` limit, and takes no new connection")
    if text.startswith("DENIED"):
        raise ConnectionRefusedError("it is in protected mode, and takes no connection from another host")
    return Refusal(text)


class Parser:
    """Takes the place of redis-py's, which waits anew for each piece of a reply, and so perhaps for ever.

    Here each piece earns time by its size. A response is all the replies to one call, errors among them.
    """

    source: Any

    def __init__(self, socket_read_size: int) -> None:
        self._reader = hiredis.Reader(replyError=_refusal)

    def expect(self, count: int, timeout: float) -> None:
        self._count, self._timeout, self._deadline = count, timeout, 0.0
        self._replies: list[Any] = []

    def read_response(self, **_: object) -> Any:
        replies = self._parse(0)
        while replies is None:
            replies = self._take(self.source.recv(65536))
        return replies

    def on_disconnect(self) -> None:
        """There is nothing to release."""

    def _take(self, piece: bytes) -> list[Any] | None:
        if not piece:
            raise ConnectionError("Redis closed the connection")
        self._reader.feed(piece)
        return self._parse(len(piece))

    def _parse(self, received: int) -> list[Any] | None:
        replies = self._replies
        try:
            while (reply := self._reader.gets()) is not False:
                replies.append(reply)
                if len(replies) == self._count:
                    return replies
                received, self._deadline = 0, 0.0
        except hiredis.ProtocolError:
            raise ConnectionError("the server does not speak Redis's protocol") from None
        if received:
            now = time.monotonic()
            self._deadline = (self._deadline or now + self._timeout) + received / _SLOWEST_REPLY
            if now > self._deadline:
                raise TimeoutError("the reply comes too slowly")
        return None


def cause_of(error: redis.RedisError) -> OSError:
    """The error that redis-py wrapped. Its kind says whether to try again."""
    return error.__context__ if isinstance(error.__context__, OSError) else ConnectionError(str(error))


def _stay_closed(_: object) -> NoReturn:
    raise redis.ConnectionError("the connection has been closed")


class Wire:
    """Every failure is an OSError, after which the wire must be closed."""

    def __init__(self, kind: Callable[..., Any], timeout: float, **place: object) -> None:
        # A function of our own replaces redis-py's greeting, whose HELLO and CLIENT calls cost round trips.
        self._connection = connection = kind(
            **place,
            protocol=2,
            parser_class=Parser,
            redis_connect_func=lambda _: None,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
        )
        try:
            connection.connect()
        except redis.RedisError as error:
            raise cause_of(error) from None
        connection.redis_connect_func = _stay_closed  # or a send would connect again, and not log in
        self._parser: Parser = connection._parser
        self._sock = self._parser.source = connection._sock
        self._timeout = timeout
        _open_wires.add(self)

    def send(self, packed: bytes, timeout: float) -> None:
        if timeout != self._timeout:
            self._limit(timeout)
        try:
            self._connection.send_packed_command((packed,), False)
        except redis.RedisError as error:
            raise cause_of(error) from None

    def receive(self, count: int, timeout: float) -> list[Any]:
        """The next replies. `timeout` bounds each silence, and a reply that trickles."""
        if timeout != self._timeout:
            self._limit(timeout)
        self._parser.expect(count, timeout)
        try:
            replies: list[Any] = self._connection.read_response(disconnect_on_error=False)
        except redis.RedisError as error:
            raise cause_of(error) from None
        return replies

    def ask(self, commands: list[bytes], timeout: float) -> list[Any]:
        self.send(b"".join(commands), timeout)
        return self.receive(len(commands), timeout)

    def close(self) -> None:
        self._connection.disconnect()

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


def serves_reads(pong: Any) -> bool:
    """A server that cannot save its data refuses a PING, and still does."""
    return not isinstance(pong, Refusal) or str(pong).startswith("MISCONF")
