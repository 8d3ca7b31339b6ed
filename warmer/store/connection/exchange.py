"""What a connection must show before its replies are believed."""

import os
import time
from typing import Any

from warmer.access.login import Login
from warmer.store.connection.wire import Refusal, pack

_HELLO = pack(("HELLO",))
_ECHO = b"*2\r\n$4\r\nECHO\r\n$16\r\n%b\r\n"
_CHECK_EVERY = 0.5


class Demoted(ConnectionError):
    """The address should lead to the primary, and this connection no longer does."""

    def __init__(self) -> None:
        super().__init__("it is a read-only replica")


class Exchange:
    """Frames the calls on one connection.

    Each ends with an ECHO of a mark that no other call has, so a reply to anybody else is never accepted.
    With `primary_only`, a call also asks for the server's role unless one has just done so: after a managed
    failover the address moves, and old connections stay with a server that goes on answering reads.
    When `login` has a new token, a call begins with it, so that the connection outlives the old one.
    """

    def __init__(self, primary_only: bool, generation: int, login: Login) -> None:
        self.generation = generation
        self.extra = 1  # replies beyond those of the call's own commands
        self._primary_only = primary_only
        self._login, self._token = login, login.token()
        self._check_at = 0.0
        self._count = int.from_bytes(os.urandom(3))
        self._mark = b""

    def frame(self, packed: bytes) -> bytes:
        # With the pid, since both sides of a fork would count alike.
        self._count = count = (self._count + 1) & 0xFFFFFFFF
        self._mark = mark = b"%016x" % (os.getpid() << 32 | count)
        if (now := time.monotonic()) < self._check_at:
            self.extra = 1
            return packed + _ECHO % mark
        self._check_at, token = now + _CHECK_EVERY, self._login.token()
        renewal = pack(("AUTH", *token)) if token != self._token else b""
        self._token, self.extra = token, 1 + self._primary_only + bool(renewal)
        return renewal + packed + _HELLO * self._primary_only + _ECHO % mark

    def accept(self, replies: list[Any]) -> list[Any]:
        """The call's own replies. Raises ConnectionError."""
        if (mark := replies.pop()) != self._mark:
            # A server that is busy refuses the ECHO too.
            raise ConnectionError(mark if isinstance(mark, Refusal) else "it answered another call")
        if self.extra > 1:
            if self._primary_only and isinstance(hello := replies.pop(), list) and b"replica" in hello:
                raise Demoted
            # After a refusal the former login still stands.
            if self.extra > 1 + self._primary_only and isinstance(replies.pop(0), Refusal):
                self._login.refused()
        if (
            replies
            and replies[-1].__class__ is Refusal
            and self._primary_only
            and "READONLY" in str(replies[-1])
        ):
            raise Demoted
        return replies
