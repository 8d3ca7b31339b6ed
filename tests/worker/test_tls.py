"""The test certificate is trusted, and names localhost and 127.0.0.1 but not 127.0.0.2."""

import contextlib
import socketserver
import ssl
import threading

import pytest
from kombu.exceptions import OperationalError

from tests.support import free_port
from tests.support.certificates import certificates
from warmer.config import build_schedule
from warmer.errors import ScheduleError
from warmer.worker import create_app

NAMED, OTHER = "127.0.0.1", "127.0.0.2"


@pytest.fixture
def listen(monkeypatch):
    """Starts a TLS listener. `heard` has what clients sent once they had accepted its certificate."""
    files, context = certificates(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(files["cert"], files["key"])
    monkeypatch.setenv("SSL_CERT_FILE", files["ca"])

    def serve(client, _, server):
        with contextlib.suppress(OSError), context.wrap_socket(client, server_side=True) as secured:
            server.heard += secured.recv(100)

    with contextlib.ExitStack() as stack:

        def start(host):
            server = stack.enter_context(socketserver.TCPServer((host, 0), serve))
            server.heard, server.port = b"", server.server_address[1]
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


def failure_of(**settings):
    """No listener speaks a broker's protocol, so that every attempt fails in the end."""
    app = create_app(build_schedule({"redis": f"redis://{NAMED}:{free_port()}"} | settings))
    with app.connection() as connection, pytest.raises(OperationalError) as caught:
        connection.ensure_connection(max_retries=max(len(connection.alt) - 1, 0))
    return str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "amqps://me:secret@{at}//",
        "amqp://me:secret@{at}//?ssl=1",
        "amqps://{at}//?ssl_cert_reqs=required",
        "amqps://{closed}//;amqps://{at}//",
        "rediss://{at}/0",
        "rediss://{at}/0?ssl_cert_reqs=required",
        "redis://{closed}/0;rediss://{at}/0",
    ],
)
def test_a_trusted_certificate_is_accepted_only_for_its_own_name(listen, url):
    named, other, closed = listen(NAMED), listen(OTHER), f"{NAMED}:{free_port()}"
    assert "mismatch" in failure_of(broker=url.format(at=f"{OTHER}:{other.port}", closed=closed))
    assert "CERTIFICATE" not in failure_of(broker=url.format(at=f"{NAMED}:{named.port}", closed=closed))
    assert named.heard
    assert not other.heard


def test_a_misspelt_demand_for_a_certificate_is_a_fault():
    with pytest.raises(ScheduleError, match="unknown ssl_cert_reqs"):
        build_schedule({"broker": f"amqps://{NAMED}//?ssl_cert_reqs=requierd"})


def test_the_name_of_a_sentinel_and_of_the_caches_own_redis_is_checked(listen):
    other = listen(OTHER)
    address = f"{OTHER}:{other.port}"
    assert "mismatch" in failure_of(redis=f"rediss://{address}")
    assert "mismatch" in failure_of(redis={"sentinels": [address], "master": "shop", "tls": True})
    assert not other.heard


@pytest.mark.parametrize("option", ["ssl_ca_certs={ca}", "ssl_cert_reqs=none"])
def test_an_amqps_url_can_name_its_own_authority_or_waive_the_check(listen, monkeypatch, option):
    server = listen(NAMED)
    monkeypatch.delenv("SSL_CERT_FILE")
    url = f"amqps://localhost:{server.port}//"
    assert "CERTIFICATE_VERIFY_FAILED" in failure_of(broker=url)
    failure_of(broker=f"{url}?{option.format(**certificates())}")
    assert server.heard.startswith(b"AMQP")
