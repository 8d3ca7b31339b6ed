import socket
import threading

import pytest

from warmer.store.wire import Wire


def test_a_reply_that_trickles_in_cannot_hold_a_read_for_ever():
    ours, theirs = socket.socketpair()
    stop = threading.Event()

    def trickle():
        theirs.sendall(b"$1000\r\n")
        for _ in range(1000):
            if stop.wait(0.01):
                return
            theirs.sendall(b"x")
        theirs.sendall(b"\r\n")

    sender = threading.Thread(target=trickle)
    with ours, theirs:
        sender.start()
        try:
            with pytest.raises(TimeoutError, match="too slowly"):
                Wire(ours, 0).receive(1, 1.0)
        finally:
            stop.set()
            sender.join()
