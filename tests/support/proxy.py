"""A TCP proxy whose gates force the races and faults that a network produces by chance."""

import contextlib
import select
import socket
import socketserver
import threading
import time

from tests.support.process import HOST, Service, free_port


class Link:
    """One client connection. `sent` is the last 64 KB that the client sent."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.sent = b""
        self.subscribed = False
        self.closed = False

    def close(self):
        self.closed = True
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _selector(only):
    if only is None:
        return lambda link: True
    return (lambda link: only in link.sent) if isinstance(only, bytes) else only


class Gate:
    """Stays shut until `release`, or the end of its `with` block. `caught` is set once it stops data."""

    def __init__(self, only, directions, drops=False):
        self.matches, self.directions, self.drops = _selector(only), directions, drops
        self.caught = threading.Event()
        self.released = threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()

    def wait(self, timeout=20.0):
        if not self.caught.wait(timeout):
            raise TimeoutError("nothing reached the gate")

    def release(self):
        self.released.set()


class _Listener(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 512


class Proxy(Service):
    """Stands before `target`: a loopback port, or a server with a `port`.

    `only` picks connections, present and future: bytes that the client has lately sent, or a
    function of the `Link`, such as `Proxy.subscribers` or `Proxy.commands`. Requests wait `delay`.
    """

    def __init__(self, target, delay=0.0):
        self.target, self.delay = target, delay
        self.host, self.port = HOST, free_port()
        self.links = []
        self._gates = []

    @staticmethod
    def subscribers(link):
        return link.subscribed

    @staticmethod
    def commands(link):
        return not link.subscribed

    @property
    def url(self):
        """The target's URL, through the proxy."""
        direct = getattr(self.target, "url", None) or f"redis://{HOST}:{self.target}/0"
        return direct.replace(f"{HOST}:{self._target_port}", f"{HOST}:{self.port}")

    setting = url

    @property
    def _target_port(self):
        return getattr(self.target, "port", self.target)

    def hold_replies(self, only=None):
        """The server acts on requests, but its replies wait until the gate is released."""
        return self._shut(Gate(only, {"reply"}))

    def hold_requests(self, only=None):
        return self._shut(Gate(only, {"request"}))

    def black_hole(self, only=None):
        """Loses data both ways while connections stay open."""
        return self._shut(Gate(only, {"request", "reply"}, drops=True))

    def cut(self, only=None):
        """Closes connections, and returns how many."""
        chosen = [link for link in list(self.links) if not link.closed and _selector(only)(link)]
        for link in chosen:
            link.close()
        return len(chosen)

    def _shut(self, gate):
        self._gates.append(gate)
        return gate

    def _open(self):
        listener = self._stack.enter_context(_Listener((HOST, self.port), self._serve))
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        self._stack.callback(lambda: [gate.release() for gate in self._gates])
        self._stack.callback(self.cut)
        self._stack.callback(listener.shutdown)

    def _serve(self, client, *_):
        with contextlib.suppress(OSError), socket.create_connection((HOST, self._target_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = Link(client, server)
            self.links.append(link)
            replies = threading.Thread(target=self._pump, args=(link, server, client, "reply"), daemon=True)
            replies.start()
            self._pump(link, client, server, "request")
            replies.join()
            self.links.remove(link)

    def _pump(self, link, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if direction == "request":
                    if self.delay:
                        time.sleep(self.delay)
                        # What was sent just after it has been on its way for as long.
                        data += source.recv(65536) if select.select([source], [], [], 0)[0] else b""
                    link.sent = link.sent[-65536:] + data
                    link.subscribed |= b"SUBSCRIBE\r\n" in data.upper()
                if self._passes(link, direction):
                    sink.sendall(data)
        link.close()

    def _passes(self, link, direction):
        for gate in self._gates:
            if not gate.released.is_set() and direction in gate.directions and gate.matches(link):
                gate.caught.set()
                if gate.drops:
                    return False
                gate.released.wait()
        return True
