"""What a connection must show before its replies are believed."""

import os
import time
from typing import Any

from warmer.store.connection.wire import Refusal, pack

_HELLO = pack(("HELLO",))
_ECHO = b"*2\r\n$4\r\nECHO\r\n$16\r\n%b\r\n"
_ROLE_LASTS = 0.5


class Demoted(ConnectionError):
    """The address should lead to the primary, and this connection no longer does."""

    def __init__(self) -> None:
        super().__init__("it is a read-only replica")


class Exchange:
    """Frames the calls on one connection.

    Each ends with an ECHO of a mark that no other call has, so a reply to anybody else is never accepted.
    With `primary_only`, a call also asks for the server's role unless one has just done so: after a managed
    failover the address moves, and old connections stay with a server that goes on answering reads.
    """

    def __init__(self, primary_only: bool, generation: int) -> None:
        self.generation = generation
        self.extra = 1  # replies beyond those of the call's own commands
        self._primary_only = primary_only
        self._role_until = 0.0 if primary_only else float("inf")
        self._count = int.from_bytes(os.urandom(3))
        self._mark = b""

    def frame(self, packed: bytes) -> bytes:
        # With the pid, since both sides of a fork would count alike.
        self._count = count = (self._count + 1) & 0xFFFFFFFF
        self._mark = mark = b"%016x" % (os.getpid() << 32 | count)
        if (now := time.monotonic()) < self._role_until:
            self.extra = 1
            return packed + _ECHO % mark
        self._role_until, self.extra = now + _ROLE_LASTS, 2
        return packed + _HELLO + _ECHO % mark

    def accept(self, replies: list[Any]) -> list[Any]:
        """The call's own replies. Raises ConnectionError."""
        if (mark := replies.pop()) != self._mark:
            # A server that is busy refuses the ECHO too.
            raise ConnectionError(mark if isinstance(mark, Refusal) else "it answered another call")
        if self.extra == 2 and isinstance(hello := replies.pop(), list) and b"replica" in hello:
            raise Demoted
        if (
            replies
            and replies[-1].__class__ is Refusal
            and self._primary_only
            and "READONLY" in str(replies[-1])
        ):
            raise Demoted
        return replies
