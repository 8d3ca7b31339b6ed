"""One connection to one Redis server. redis-py connects, sends and closes, with one attempt at each.

Replies are read here, and an error reply is a value. redis-py would wait anew for each piece of a reply,
and so perhaps for ever.
"""

import socket
import time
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


def _garbled(_: str) -> NoReturn:
    raise ConnectionError("the server does not speak Redis's protocol")


def new_reader() -> hiredis.Reader:
    return hiredis.Reader(protocolError=_garbled, replyError=_refusal)


def paced(deadline: float, timeout: float, piece: bytes) -> float:
    """The deadline of a reply that comes in pieces. Each piece earns time, so size alone never breaks it."""
    now = time.monotonic()
    deadline = (deadline or now + timeout) + len(piece) / _SLOWEST_REPLY
    if now > deadline:
        raise TimeoutError("the reply comes too slowly")
    return deadline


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
            redis_connect_func=lambda _: None,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
        )
        try:
            connection.connect()
        except redis.RedisError as error:
            raise cause_of(error) from None
        connection.redis_connect_func = _stay_closed  # or a send would connect again, and not log in
        self._sock: socket.socket = connection._sock
        self._reader = new_reader()
        self._timeout = timeout
        threads.keep_from_children(self, lambda wire: wire._sock.fileno())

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
        reader = self._reader
        replies: list[Any] = []
        while len(replies) < count:
            piece, deadline = b"", 0.0
            while (reply := reader.gets()) is False:
                if piece:
                    deadline = paced(deadline, timeout, piece)
                if not (piece := self._sock.recv(65536)):
                    raise ConnectionError("Redis closed the connection")
                reader.feed(piece)
            replies.append(reply)
        return replies

    def ask(self, commands: list[bytes], timeout: float) -> list[Any]:
        self.send(b"".join(commands), timeout)
        return self.receive(len(commands), timeout)

    def close(self) -> None:
        self._connection.disconnect()

    def _limit(self, timeout: float) -> None:
        self._sock.settimeout(timeout)
        self._timeout = timeout


def serves_reads(pong: Any) -> bool:
    """A server that cannot save its data refuses a PING, and still does."""
    return not isinstance(pong, Refusal) or str(pong).startswith("MISCONF")
