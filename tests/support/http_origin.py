"""A JSON origin that records every call, so that load is counted where it lands."""

import contextlib
import json
import socket
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.process import HOST, Service, free_port

MODES = ("ok", "500", "503", "429", "hang", "refuse")


@dataclass(frozen=True)
class Call:
    at: float  # time.time()
    path: str  # as sent, with its query
    concurrency: int  # calls in progress, this one included
    mode: str
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        connections = self.server.origin._connections
        connections.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()
        connections.discard(self.connection)

    def do_GET(self):
        origin = self.server.origin
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, value = origin._answer(self.path, dict(self.headers), sent)
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", str(origin.retry_after))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        """Calls are recorded in `HttpOrigin.calls` instead."""


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024


class HttpOrigin(Service):
    """Serves `values`: a dict by path, or a function of the path; a `KeyError` is a 404.

    Without `values`, every path gives `{"path": ..., "at": <time of the call>}`. Bytes are sent as
    they are. `values`, `delay` and `mode` may be changed at any time. A call reads its value on
    arrival, so one that hangs answers with old data when the mode changes.
    """

    def __init__(self, values=None, *, delay=0.0, retry_after=1):
        self.values = (lambda path: {"path": path, "at": time.time()}) if values is None else values
        self.delay, self.retry_after = delay, retry_after
        self.host, self.port = HOST, free_port()
        self.url = f"http://{self.host}:{self.port}"
        self.calls = []
        self.active = 0
        self._mode = "refuse"
        self._changed = threading.Condition()
        self._connections = set()

    @property
    def mode(self):
        return self._mode

    @mode.setter
    def mode(self, mode):
        mode = str(mode)
        if mode not in MODES:
            raise ValueError(f"mode is one of {MODES}, not {mode!r}")
        if self._mode == "refuse" and mode != "refuse":
            self._listener = _Listener((self.host, self.port), _Handler)
            self._listener.origin = self
            threading.Thread(target=self._listener.serve_forever, args=(0.05,), daemon=True).start()
        elif self._mode != "refuse" and mode == "refuse":
            self._listener.shutdown()
            self._listener.server_close()
            for connection in list(self._connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        with self._changed:
            self._mode = mode
            self._changed.notify_all()

    @property
    def peak_concurrency(self):
        return max((call.concurrency for call in self.calls), default=0)

    def count(self, path=None):
        return sum(path in (None, call.path) for call in self.calls)

    def _open(self):
        self.mode = "ok"
        self._stack.callback(setattr, self, "mode", "refuse")

    def _answer(self, path, headers, body):
        with self._changed:
            self.active += 1
            call = Call(time.time(), path, self.active, self._mode, headers, body)
            self.calls.append(call)
        try:
            if call.mode.isdigit():
                return int(call.mode), {"error": call.mode}
            try:
                answer = 200, self.values(path) if callable(self.values) else self.values[path]
            except KeyError:
                answer = 404, {"error": "not found"}
            time.sleep(self.delay)
            with self._changed:
                self._changed.wait_for(lambda: self._mode != "hang")
            return answer
        finally:
            with self._changed:
                self.active -= 1
