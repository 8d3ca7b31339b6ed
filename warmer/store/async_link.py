"""The async twin of `Link.read`: the one part of a read that an event loop does for itself."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import hiredis

from warmer.store.link import Link
from warmer.store.node import Node
from warmer.store.scripts import Call
from warmer.store.wire import Flow, Refusal, check_greeting

_MOST_CONNECTIONS = 32


class _Wire:
    def __init__(self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter]) -> None:
        self._reader, self._writer = streams
        self._parser = hiredis.Reader()

    async def call(self, packed: bytes, count: int, timeout: float) -> list[Any]:
        self._writer.write(packed)
        replies: list[Any] = []
        while len(replies) < count:
            data, flow = b"", None
            while (reply := self._parser.gets()) is False:
                if data:
                    flow = flow or Flow(timeout)
                    flow.check(len(data))
                async with asyncio.timeout(timeout):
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
        self._idle: dict[Node, list[_Wire]] = {}
        self._turns: dict[Node, asyncio.Semaphore] = {}
        self._janitor: AsyncIterator[None] | None = None

    async def read(self, calls: Sequence[Call], replica_ok: bool) -> tuple[list[Any], bool] | None:
        """Like `Link.read`, or None for anything unusual, which `Link.read` then sorts out on a thread."""
        groups: dict[Node | None, list[int]] = {}
        for index, call in enumerate(calls):
            groups.setdefault(self._link.reading_node(call.shard, replica_ok), []).append(index)
        asks = [self._ask(node, [calls[index] for index in group]) for node, group in groups.items()]
        answers = [await asks[0]] if len(asks) == 1 else await asyncio.gather(*asks)
        replies: list[Any] = [None] * len(calls)
        for group, answer in zip(groups.values(), answers, strict=True):
            if answer is None:
                return None
            for index, reply in zip(group, answer, strict=True):
                replies[index] = reply
        return replies, any(node in groups for node in self._link.topology.replicas)

    def close(self) -> None:
        for wires in self._idle.values():
            while wires:
                wires.pop().close()

    async def _ask(self, node: Node | None, calls: list[Call]) -> list[Any] | None:
        if node is None:
            return [None] * len(calls)
        if node not in self._idle:
            self._idle[node], self._turns[node] = [], asyncio.Semaphore(_MOST_CONNECTIONS)
        idle = self._idle[node]
        async with self._turns[node]:
            if not node.usable(patient=False):
                return [None] * len(calls)
            wire = idle.pop() if idle else None
            try:
                wire = wire or await self._open(node)
                replies = await wire.call(b"".join([c.packed for c in calls]), len(calls), self._link.timeout)
            except BaseException as error:
                if wire:
                    wire.close()
                if isinstance(error, TimeoutError):
                    node.failed(error)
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

    async def _open(self, node: Node) -> _Wire:
        if self._janitor is None:
            self._janitor = self._close_with_loop()
            await anext(self._janitor)
        async with asyncio.timeout(self._link.timeout):
            if isinstance(node.address, str):
                node.dialer.check_owner(node.address)
                wire = _Wire(await asyncio.open_unix_connection(node.address))
            else:
                # Names are looked up by the blocking link, to which any failure here falls back.
                (host, port), context = node.address, node.dialer.context()
                at, name = node.dialer.reached.get(host, host), host if context else None
                wire = _Wire(await asyncio.open_connection(at, port, ssl=context, server_hostname=name))
        try:
            for command in node.dialer.greeting:
                check_greeting((await wire.call(command, 1, self._link.timeout))[0])
        except BaseException:
            wire.close()
            raise
        return wire
