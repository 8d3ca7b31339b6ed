"""What is known of one transaction."""

import itertools
import logging
import time
from collections.abc import Callable, Hashable
from typing import Self

from warmer.transactions.statements import Effect

log = logging.getLogger("warmer")

# Orders the starts of loads and of transactions, which a coarse clock could give one time.
next_serial = itertools.count(1).__next__

# Reading an enum's member costs as much as the rest of `record`.
_READ = Effect.READ


class Transaction:
    __slots__ = ("at_end", "began", "committed", "ended", "locked", "part_of", "serial", "undone", "wrote")

    def __init__(self) -> None:
        self.serial = next_serial()
        self.began: float | None = None  # its first statement, before which it has no snapshot
        self.locked = False
        self.wrote = False
        self.undone = False  # some writes may be gone, even if it commits
        self.ended = False
        self.committed = False
        self.part_of: Transaction | None = None  # the session's that began it
        self.at_end: dict[Hashable, Callable[[Transaction], None]] = {}  # called only if it wrote

    @classmethod
    def unseen(cls) -> Self:
        """One that began before the hooks were in place, and so may have done anything."""
        transaction = cls()
        transaction.serial, transaction.began, transaction.wrote = 0, 0.0, True
        return transaction

    @property
    def has_uncommitted_writes(self) -> bool:
        return self.wrote and (self.undone or not self.committed)

    def record(self, effect: Effect) -> None:
        if effect is not _READ:
            if effect is Effect.WRITE:
                self.wrote = True
            elif effect is Effect.LOCK:
                self.locked = True
            else:
                if effect is Effect.ROLLBACK_TO_SAVEPOINT:
                    self.undo()
                return
        if self.began is None:
            self.began = time.monotonic()

    def undo(self) -> None:
        self.undone = self.wrote

    def end(self, *, committed: bool) -> None:
        self.ended, self.committed = True, committed

    def tell_end(self) -> None:
        """Once others can see what it did."""
        callbacks, self.at_end = self.at_end, {}
        for callback in callbacks.values() if self.wrote else ():
            try:
                callback(self)
            except Exception:
                log.exception("Could not invalidate after a transaction", extra={"event": "internal_error"})
