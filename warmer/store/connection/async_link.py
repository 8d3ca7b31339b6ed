"""The async twin of `Link.read`: the one part of a read that an event loop does for itself."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator, Sequence
from typing import Any

import hiredis

from warmer.store.connection.exchange import Demoted, Exchange
from warmer.store.connection.link import Link
from warmer.store.connection.scripts import Command
from warmer.store.connection.server import Server
from warmer.store.connection.wire import Refusal, ReplyDeadline, check_greeting

_MOST_CONNECTIONS = 32


class _Wire:
    def __init__(
        self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter], exchange: Exchange
    ) -> None:
        self.exchange = exchange
        self._reader, self._writer = streams
        self._parser = hiredis.Reader()

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        await self._writer.start_tls(context, server_hostname=host)

    async def call(self, packed: bytes, count: int, timeout: float) -> list[Any]:
        self._writer.write(packed)
        replies: list[Any] = []
        while len(replies) < count:
            data, deadline = b"", None
            while (reply := self._parser.gets()) is False:
                if data:
                    deadline = deadline or ReplyDeadline(timeout)
                    deadline.check(len(data))
                try:
                    async with asyncio.timeout(timeout):
                        data = await self._reader.read(1 << 20)
                except TimeoutError:
                    # A busy loop finds the reply and the deadline in the same turn.
                    async with asyncio.timeout(0):
                        data = await self._reader.read(1 << 20)
                if not data:
                    raise ConnectionError("Redis closed the connection")
                self._parser.feed(data)
            replies.append(reply)
        return replies

    def close(self) -> None:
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
            except (OSError, hiredis.ProtocolError):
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
                if isinstance(error, OSError | hiredis.ProtocolError):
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
        address, dialer, exchange = server.address, server.dialer, server.exchange()
        async with asyncio.timeout(timeout):
            if isinstance(address, str):
                dialer.check_owner(address)
                wire = _Wire(await asyncio.open_unix_connection(address), exchange)
            else:
                # Names are looked up by the blocking link, to which any failure here falls back.
                at = dialer.reached.get(address[0], address[0])
                wire = _Wire(await asyncio.open_connection(at, address[1]), exchange)
        try:
            if (context := dialer.context()) and not isinstance(address, str):
                async with asyncio.timeout(2 * timeout):  # up to two round trips
                    await wire.start_tls(context, address[0])
            for command in dialer.greeting:
                check_greeting((await wire.call(command, 1, timeout))[0])
        except BaseException:
            wire.close()
            raise
        return wire
