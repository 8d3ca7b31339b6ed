import logging
import select
import socket
import socketserver
import threading

import httpx
import pytest

from warmer.config.settings import HttpLoader
from warmer.errors import WarmerError
from warmer.origins import Blame, blame
from warmer.origins.http.proxies import proxy_for


class Socks(socketserver.BaseRequestHandler):
    """SOCKS5 by RFC 1928 and 1929. It records what it is asked, and connects only to loopback."""

    def handle(self):
        client, seen = self.request, self.server.seen
        client.settimeout(10)

        def take(count):
            return client.recv(count, socket.MSG_WAITALL)

        method = take(take(2)[1])[:1]
        if self.server.greeting:
            client.sendall(self.server.greeting)
            return
        client.sendall(b"\x05" + method)
        if method == b"\x02":
            seen.append((take(take(2)[1]), take(take(1)[0])))
            client.sendall(b"\x01\x00")
        seen.append(socket.inet_ntoa(take(8)[4:]))
        with socket.create_connection(("127.0.0.1", int.from_bytes(take(2)))) as origin:
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            other = {client: origin, origin: client}
            while (ready := select.select(list(other), [], [], 10)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)


@pytest.fixture
def set_proxy(server, subject, monkeypatch):
    def set_to(address, name="all_proxy"):
        for other in ("no_proxy", "http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.delenv(other, raising=False)
            monkeypatch.delenv(other.upper(), raising=False)
        monkeypatch.setenv(name, address)

    return set_to


@pytest.fixture
def socks():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.daemon_threads, proxy.seen, proxy.greeting = True, [], None
        proxy.address = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.mark.parametrize("name", ["ALL_PROXY", "http_proxy"])
@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_requests_go_through_a_socks_proxy(server, subject, socks, set_proxy, scheme, name):
    set_proxy(f"{scheme}://{socks.address}", name)
    assert subject(HttpLoader("/{id}"), url=server.url).load(1) == ["/1"]
    assert socks.seen == ["127.0.0.1"]


def test_the_login_reaches_the_proxy_and_no_log(server, subject, socks, set_proxy, caplog):
    set_proxy(f"socks5://ann:hunter%402@{socks.address}")
    with caplog.at_level(logging.DEBUG):
        assert subject(HttpLoader("/{id}"), url=server.url).load(1) == ["/1"]
    assert socks.seen[0] == (b"ann", b"hunter@2")
    assert "setup_socks5_connection" in caplog.text
    assert "hunter" not in caplog.text


def test_a_proxy_that_does_not_speak_socks_is_an_outage(server, subject, socks, set_proxy):
    socks.greeting = b"HTTP/1.1 400 Bad Request\r\n\r\n"
    set_proxy(f"socks5://{socks.address}")
    with pytest.raises(WarmerError, match="its proxy does not answer in SOCKS5") as caught:
        subject(HttpLoader("/{id}"), url=server.url).load(1)
    assert blame(caught.value) is Blame.OUTAGE


@pytest.mark.parametrize("start", ["socks://", "socks4://", "ftp://"])
def test_an_unusable_proxy_is_named_without_its_password(server, subject, set_proxy, start):
    set_proxy(f"{start}ann:hunter2@127.0.0.1:1")
    with pytest.raises(WarmerError, match=r"ALL_PROXY is not .* add 127.0.0.1 to NO_PROXY") as caught:
        subject(HttpLoader("/{id}"), url=server.url).load(1)
    assert "hunter2" not in str(caught.value)
    assert server.seen == []


def test_a_socks_proxy_has_its_usual_port(set_proxy):
    set_proxy("socks5h://127.0.0.1")
    assert proxy_for(httpx.URL("http://127.0.0.1:1")).url.origin.port == 1080
