"""Follows the transactions of one connection, whichever ORM it belongs to."""

import weakref
from abc import ABC, abstractmethod

from warmer.transactions.holdings import Holder, Holding, hold
from warmer.transactions.sandbox import ignoring
from warmer.transactions.statements import Effect
from warmer.transactions.transaction import Transaction
from warmer.transactions.usage import report_failure, report_transaction, watching

_BEGIN, _COMMIT, _ROLLBACK = Effect.BEGIN, Effect.COMMIT, Effect.ROLLBACK


class ConnectionTracker(ABC):
    """Lives in an attribute of the ORM's connection, to which it refers weakly."""

    def __init__(self, *, in_transaction: bool) -> None:
        self.transaction = Transaction.unseen() if in_transaction else None
        # The application's transaction inside a test's. It is followed outside the sandbox too, which
        # may be entered later.
        self.inner: Transaction | None = None
        self._reference: weakref.ref[Holder] = weakref.ref(self)

    @abstractmethod
    def autocommits(self) -> bool: ...

    @abstractmethod
    def is_checked_out(self) -> bool:
        """Whether it keeps a connection from a pool."""

    @abstractmethod
    def is_in_test(self) -> bool:
        """Whether its transaction is one that a test has wrapped itself in."""

    def effective(self) -> Transaction | None:
        """The transaction that counts."""
        return self.inner if ignoring and self.is_in_test() else self.transaction

    def holding(self) -> Holding:
        transaction = self.effective()
        if transaction is None:
            return Holding.CONNECTION if self.is_checked_out() else Holding.NOTHING
        return Holding.LOCKS if transaction.wrote or transaction.locked else Holding.CONNECTION

    def hold(self) -> None:
        hold(self._reference)

    def use(self) -> None:
        if watching.get() and (transaction := self.effective()) is not None:
            report_transaction(transaction)

    def begin(self) -> None:
        if self.transaction is None:
            self.transaction = Transaction()
        hold(self._reference)

    def end(self, *, committed: bool) -> None:
        ended, self.transaction, self.inner = self.transaction, None, None
        if ended is not None:
            ended.end(committed=committed)
            self._ended(ended)

    def _ended(self, transaction: Transaction) -> None:
        transaction.tell_end()

    def execute(self, effects: tuple[Effect, ...]) -> None:
        hold(self._reference)
        for effect in effects:
            if effect is _COMMIT or effect is _ROLLBACK:
                self.end(committed=effect is _COMMIT)
                continue
            if self.transaction is None:
                if effect is not _BEGIN and self.autocommits():
                    continue
                self.transaction = Transaction()
            self.use()
            self.transaction.record(effect)
            if self.inner is not None:
                self.inner.record(effect)

    def fail(self, *errors: BaseException, disconnected: bool) -> None:
        """Takes one database error, in each of the forms in which it may be raised."""
        if self.transaction is not None and self.transaction.began is None and self.autocommits():
            self.end(committed=False)  # it was the BEGIN that failed
        if (transaction := self.effective()) is not None:
            transaction.undo()  # PostgreSQL answers the COMMIT of a failed transaction by rolling back
            for error in errors:
                report_failure(error, transaction, disconnected=disconnected)
