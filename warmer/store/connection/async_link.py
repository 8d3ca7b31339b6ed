"""The async twin of `Link.read`: the one part of a read that an event loop does for itself."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Sequence
from typing import Any

import redis.asyncio

from warmer.store.connection.exchange import Demoted
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.connection.server import Server
from warmer.store.connection.wire import Refusal, cause_of, new_reader, paced

_MOST_CONNECTIONS = 32


class _Wire:
    def __init__(self, server: Server) -> None:
        self.exchange = server.exchange()
        self._connection: Any = None
        self._writer: Any = None
        self._reader = new_reader()

    async def open(self, server: Server, timeout: float) -> None:
        address, dialer = server.address, server.dialer
        greeting = dialer.greeting(0.0)
        options: dict[str, Any] = {
            "protocol": 2,
            "redis_connect_func": lambda _: None,
            "socket_timeout": None,
            "socket_connect_timeout": timeout,
        }
        if isinstance(address, str):
            dialer.check_owner(address)
            self._connection = redis.asyncio.UnixDomainSocketConnection(path=address, **options)
        else:
            # Names are looked up by the blocking link, to which any failure here falls back.
            at = dialer.reached.get(address[0], address[0])
            self._connection = redis.asyncio.Connection(host=at, port=address[1], **options)
        await self._connection.connect()
        self._stream, self._writer = self._connection._reader, self._connection._writer
        if dialer.securer:
            context, name = dialer.securer.context.get(0.0), dialer.securer.names(address[0])[0]
            async with asyncio.timeout(2 * timeout):  # up to two round trips
                await self._writer.start_tls(context, server_hostname=name)
        # A send then never waits, and the reply's deadline covers it.
        self._writer.transport.set_write_buffer_limits(sys.maxsize // 2)
        if greeting:
            dialer.check_greeting(await self.call(b"".join(greeting), len(greeting), timeout))

    async def call(self, packed: bytes, count: int, timeout: float) -> list[Any]:
        try:
            await self._connection.send_packed_command((packed,), False)
        except redis.RedisError as error:
            raise cause_of(error) from None
        replies: list[Any] = []
        while len(replies) < count:
            piece, deadline = b"", 0.0
            while (reply := self._reader.gets()) is False:
                if piece:
                    deadline = paced(deadline, timeout, piece)
                try:
                    async with asyncio.timeout(timeout):
                        piece = await self._stream.read(1 << 20)
                except TimeoutError:
                    # A busy loop finds the reply and the deadline in the same turn.
                    async with asyncio.timeout(0):
                        piece = await self._stream.read(1 << 20)
                if not piece:
                    raise ConnectionError("Redis closed the connection")
                self._reader.feed(piece)
            replies.append(reply)
        return replies

    def close(self) -> None:
        """At once, since redis-py's `disconnect` needs a running loop and takes leave of the server."""
        if self._writer:
            self._connection._writer = None
            with contextlib.suppress(RuntimeError):  # its loop has closed
                self._writer.transport.abort()


class AsyncLink:
    """Belongs to one event loop."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._idle: dict[Server, list[_Wire]] = {}
        self._turns: dict[Server, asyncio.Semaphore] = {}
        self._janitor: AsyncIterator[None] | None = None

    async def read(
        self, calls: Sequence[Command], replica_ok: bool, timeout: float
    ) -> tuple[list[Any], bool] | None:
        """Like `Link.read`, or None for anything unusual, which `Link.read` then sorts out on a thread."""
        groups: dict[Server | None, list[int]] = {}
        for index, call in enumerate(calls):
            groups.setdefault(self._link.reading_server(call.shard, replica_ok), []).append(index)
        asks = [
            self._ask(server, [calls[index] for index in group], timeout) for server, group in groups.items()
        ]
        answers = [await asks[0]] if len(asks) == 1 else await asyncio.gather(*asks)
        replies: list[Any] = [None] * len(calls)
        for group, answer in zip(groups.values(), answers, strict=True):
            if answer is None:
                return None
            for index, reply in zip(group, answer, strict=True):
                replies[index] = reply
        return replies, any(server in groups for server in self._link.topology.replicas)

    def close(self) -> None:
        for wires in self._idle.values():
            while wires:
                wires.pop().close()

    async def _ask(self, server: Server | None, calls: list[Command], timeout: float) -> list[Any] | None:
        if server is None:
            return [None] * len(calls)
        if server not in self._idle:
            self._idle[server], self._turns[server] = [], asyncio.Semaphore(_MOST_CONNECTIONS)
        idle = self._idle[server]
        async with self._turns[server]:
            if not server.usable(patient=False):
                return [None] * len(calls)
            while idle and idle[-1].exchange.generation != server.generation:
                idle.pop().close()
            try:
                wire = idle.pop() if idle else await self._open(server, timeout)
            except (OSError, redis.RedisError):
                return None  # a slow handshake is no outage, and the blocking link has a connection
            try:
                packed = wire.exchange.frame(b"".join([c.packed for c in calls]))
                replies = wire.exchange.accept(
                    await wire.call(packed, len(calls) + wire.exchange.extra, timeout)
                )
            except BaseException as error:
                wire.close()
                if isinstance(error, TimeoutError | Demoted):
                    server.failed(error)
                if isinstance(error, OSError):
                    return None
                raise
            idle.append(wire)
        return None if any(isinstance(reply, Refusal) for reply in replies) else replies

    async def _close_with_loop(self) -> AsyncIterator[None]:
        """`asyncio.run` finalises generators while its loop still runs: the last chance to close cleanly."""
        try:
            yield
        finally:
            self.close()
            await asyncio.sleep(0)

    async def _open(self, server: Server, timeout: float) -> _Wire:
        if self._janitor is None:
            self._janitor = self._close_with_loop()
            await anext(self._janitor)
        await asyncio.sleep(0)  # the burst of reads that needs this connection is no part of its time
        wire = _Wire(server)
        try:
            await wire.open(server, timeout)
        except BaseException:
            wire.close()
            raise
        return wire
