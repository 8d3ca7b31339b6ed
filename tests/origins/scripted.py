"""An HTTP server that sends the replies it is given, however odd."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def reply(status=200, body=b"{}", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"content_length": len(body), **headers}
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items())
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


class Handler(BaseHTTPRequestHandler):
    """Sends the server's `replies` byte for byte, then echoes the target. A callable takes over the wire."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.path, self.headers, self.body, self.client_address))
        replies = self.server.replies
        answer = replies.pop(0) if replies else reply(body=json.dumps(self.path).encode())
        self.close_connection = callable(answer)
        with contextlib.suppress(OSError):
            answer(self.wfile.write) if callable(answer) else self.wfile.write(answer)

    do_POST = do_GET


@contextlib.contextmanager
def scripted_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()
