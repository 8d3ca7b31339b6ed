import socket
import threading
from contextlib import closing

import pytest

from warmer.config import RedisSettings
from warmer.store.connection.dialer import Dialer
from warmer.store.connection.wire import pack


def test_a_reply_that_trickles_in_cannot_hold_a_read_for_ever():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = Dialer(RedisSettings("single")).open(listener.getsockname(), 5)
        theirs, _ = listener.accept()
    stop = threading.Event()

    def trickle():
        theirs.sendall(b"$1000\r\n")
        for _ in range(1000):
            if stop.wait(0.01):
                return
            theirs.sendall(b"x")
        theirs.sendall(b"\r\n")

    sender = threading.Thread(target=trickle)
    with closing(ours), theirs:
        sender.start()
        try:
            with pytest.raises(TimeoutError, match="too slowly"):
                ours.receive(1, 1.0)
        finally:
            stop.set()
            sender.join()


def test_a_server_that_is_no_redis_is_a_failed_connection():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(Dialer(RedisSettings("single")).open(listener.getsockname(), 5)) as wire,
        listener.accept()[0] as theirs,
    ):
        theirs.sendall(b"HTTP/1.1 400 Bad Request\r\n")
        with pytest.raises(ConnectionError, match="does not speak"):
            wire.receive(1, 5)


def test_a_host_is_reached_at_its_last_address_while_the_resolver_hangs(redis_server, monkeypatch):
    dialer, address = Dialer(RedisSettings("single")), ("localhost", redis_server.port)
    dialer.open(address, 5).close()
    resolve, release = socket.getaddrinfo, threading.Event()

    def hanging(host, *args, **options):
        if host == "localhost":
            release.wait(30)
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", hanging)
    try:
        with closing(dialer.open(address, 1)) as wire:
            wire.send(pack(("PING",)), 5)
            assert wire.receive(1, 5) == [b"PONG"]
    finally:
        release.set()
