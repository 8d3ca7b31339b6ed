"""A Redis that is some way off: a proxy on loopback, in its own process, that delays every byte alike.

Everything is held for half a round trip in each direction. As all delays are equal, one queue in order
of arrival serves every connection, and nothing waits behind anything that is due later.
"""

import contextlib
import os
import select
import selectors
import socket
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.report import Row, amount, require
from tests.support import Process, RedisServer, free_port
from tests.support.fleet import environment
from tests.support.process import HOST

FAR = 20.0
"""Milliseconds a round trip, where round trips are counted."""

_PINGS = 21


class Network(NamedTuple):
    url: str
    milliseconds: float  # as asked for
    round_trip: float  # seconds, as measured

    @property
    def name(self) -> str:
        return f"at {self.milliseconds:g} ms" if self.milliseconds else "on loopback"

    def row(self) -> Row:
        return Row(f"A round trip {self.name}, as measured", amount(self.round_trip * 1000, "ms"))

    def waits(self, work: str, delayed: float, direct: float, most: int) -> Row:
        """How many round trips the delay adds. That is a count, so the nearest whole number is judged."""
        trips = (delayed - direct) / self.round_trip
        figures = amount(delayed * 1000, "ms"), "The same on loopback", amount(direct * 1000, "ms")
        return Row(work, *figures, f"{trips:.1f} round trips", f"≤ {most} round trips", round(trips) <= most)


@contextlib.contextmanager
def network(server: RedisServer, milliseconds: float) -> Iterator[Network]:
    """The way to `server` with this round trip. For none, there is no proxy."""
    if not milliseconds:
        yield Network(server.url, 0, _round_trip(server.port))
        return
    port = free_port()
    command = [sys.executable, "-m", __name__, port, server.port, milliseconds / 2000]
    with Process(command, server.folder / f"network-{port}.log", env=environment()) as proxy:
        # A real network does not wait for a core.
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, proxy.pid, -10)
        proxy.wait_for_log("listening")
        yield Network(server.url.replace(server.address, f"{HOST}:{port}"), milliseconds, _round_trip(port))
        require(proxy.running, f"the proxy ended: {proxy.log()}")


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def _round_trip(port: int) -> float:
    with socket.create_connection((HOST, port), 10) as connection:

        def ping() -> None:
            connection.sendall(b"PING\r\n")
            require(connection.recv(4096), "Redis did not answer")

        return statistics.median(timed(ping) for _ in range(_PINGS))


class _Relay:
    def __init__(self, port: int, target: int, delay: float) -> None:
        self._target, self._delay = target, delay
        self._listener = socket.create_server((HOST, port), backlog=512)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._under_way: deque[tuple[float, socket.socket, bytes]] = deque()
        self._unsent: dict[socket.socket, bytes] = {}  # for those whose buffers are full

    def run(self) -> None:
        while True:
            # The selector alone would round the wait up to a whole millisecond.
            select.select([self._selector], list(self._unsent), [], self._patience())
            for key, _ in self._selector.select(0):
                if key.data:
                    self._receive(*key.data)
                else:
                    self._accept()
            for sink in list(self._unsent):
                self._send(sink, self._unsent.pop(sink))
            while self._under_way and self._under_way[0][0] <= time.monotonic():
                self._deliver(*self._under_way.popleft()[1:])

    def _patience(self) -> float | None:
        return max(0.0, self._under_way[0][0] - time.monotonic()) if self._under_way else None

    def _accept(self) -> None:
        client, server = self._listener.accept()[0], socket.create_connection((HOST, self._target))
        for source, sink in ((client, server), (server, client)):
            source.setblocking(False)
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._selector.register(source, selectors.EVENT_READ, (source, sink))

    def _receive(self, source: socket.socket, sink: socket.socket) -> None:
        try:
            data = source.recv(65536)
        except ConnectionError:
            data = b""
        due = time.monotonic() + self._delay
        self._under_way.append((due, sink, data))
        if not data:
            self._selector.unregister(source)
            self._under_way.append((due, source, data))

    def _deliver(self, sink: socket.socket, data: bytes) -> None:
        """No data means that the connection has ended."""
        if data:
            self._send(sink, self._unsent.pop(sink, b"") + data)
        elif sink.fileno() >= 0:
            with contextlib.suppress(KeyError):
                self._selector.unregister(sink)
            self._unsent.pop(sink, None)
            sink.close()

    def _send(self, sink: socket.socket, data: bytes) -> None:
        try:
            data = data[sink.send(data) :]
        except BlockingIOError:
            pass
        except OSError:
            return
        if data:
            self._unsent[sink] = data


if __name__ == "__main__":
    relay = _Relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
    print("listening", flush=True)
    relay.run()
