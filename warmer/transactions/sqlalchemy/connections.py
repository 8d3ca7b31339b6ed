"""Follows SQLAlchemy's connections, through events on the `Engine` class. Async engines run on those too."""

import weakref
from typing import Any

from warmer.transactions.connection import ConnectionTracker
from warmer.transactions.patching import Method, guarded, wrap
from warmer.transactions.statements import effects_of
from warmer.transactions.transaction import Transaction
from warmer.transactions.usage import needs_rollback_errors, report_failure


class SQLAlchemyTracker(ConnectionTracker):
    """A `Connection` is one checkout, so nothing here passes to the next user of the pool."""

    def __init__(self, connection: Any) -> None:
        self._connection: weakref.ref[Any] = weakref.ref(connection)
        super().__init__(in_transaction=connection.in_transaction() and not self.autocommits())
        self.committing: Transaction | None = None
        # The sessions that have joined a transaction which they did not begin, as in a test, with theirs.
        self._guests: dict[weakref.ref[Any], Transaction] = {}
        self._has_had_guests = False
        self._next_sender: Transaction | None = None

    def autocommits(self) -> bool:
        connection = self._connection()
        return connection is None or bool(connection._is_autocommit_isolation())

    def is_checked_out(self) -> bool:
        connection = self._connection()
        return connection is not None and not connection.closed and not connection.invalidated

    def is_in_test(self) -> bool:
        return self._has_had_guests

    def effective(self) -> Transaction | None:
        transaction = super().effective()
        return None if transaction is None or transaction.ended else transaction

    def admit(self, session: Any, transaction: Transaction) -> None:
        self._guests = {guest: theirs for guest, theirs in self._guests.items() if not theirs.ended}
        self._guests[weakref.ref(session)] = transaction
        self._has_had_guests = True

    def hand_to(self, transaction: Transaction) -> None:
        """A session asks for its connection before each statement, or once before those of a flush."""
        if self._has_had_guests:
            self._next_sender = transaction

    def find_sender(self) -> None:
        """Tells a guest's statement from one that the test sends on the connection itself."""
        self.inner, self._next_sender = self._next_sender, None
        if self.inner is None:
            for guest, transaction in self._guests.items():
                if getattr(guest(), "_flushing", False):
                    self.inner = transaction

    def end(self, *, committed: bool) -> None:
        super().end(committed=committed)
        self._guests, self._has_had_guests, self._next_sender = {}, False, None

    def _ended(self, transaction: Transaction) -> None:
        if transaction is not self.committing:
            transaction.tell_end()


def tracker_of(connection: Any) -> SQLAlchemyTracker:
    tracker: SQLAlchemyTracker | None = connection.__dict__.get("_warmer_tracker")
    if tracker is None:
        tracker = connection._warmer_tracker = SQLAlchemyTracker(connection)
    return tracker


def hook() -> None:
    from sqlalchemy import event
    from sqlalchemy.engine import Connection, Engine
    from sqlalchemy.exc import PendingRollbackError

    # First, so that no connection on another thread is taken for followed while its writes are not.
    event.listen(Engine, "before_cursor_execute", _on_statement, retval=True)
    event.listen(Engine, "commit", _on_commit)
    event.listen(Engine, "commit_twophase", _on_commit)
    event.listen(Engine, "rollback", _on_rollback)
    event.listen(Engine, "rollback_twophase", _on_rollback)
    event.listen(Engine, "handle_error", _on_error)
    event.listen(Engine, "begin", _on_begin)
    event.listen(Engine, "begin_twophase", _on_begin)
    event.listen(Engine, "engine_connect", _on_checkout)
    wrap(Connection, "_commit_impl", _wrap_commit)
    wrap(Connection, "_commit_twophase_impl", _wrap_commit)
    needs_rollback_errors.append(PendingRollbackError)


def _wrap_commit(original: Method) -> Method:
    """No event comes after the COMMIT."""

    def commit(connection: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(connection, *args, **kwargs)
        finally:
            _after_commit(connection)

    return commit


@guarded
def _after_commit(connection: Any) -> None:
    if (transaction := tracker_of(connection).committing) is not None:
        transaction.tell_end()


def _on_statement(
    connection: Any, cursor: Any, sql: str, parameters: Any, context: Any, executemany: bool
) -> tuple[str, Any]:
    _record(connection, sql)
    return sql, parameters


@guarded
def _record(connection: Any, sql: str) -> None:
    tracker = tracker_of(connection)
    if tracker.is_in_test():
        tracker.find_sender()
    tracker.execute(effects_of(sql))


@guarded
def _on_checkout(connection: Any) -> None:
    tracker_of(connection).hold()


@guarded
def _on_begin(connection: Any, *_: Any) -> None:
    tracker = tracker_of(connection)
    tracker.committing = None
    if not tracker.autocommits():
        tracker.begin()


@guarded
def _on_commit(connection: Any, *_: Any) -> None:
    tracker = tracker_of(connection)
    tracker.committing = tracker.transaction  # the event comes before the COMMIT, which may yet fail
    tracker.end(committed=True)


@guarded
def _on_rollback(connection: Any, *_: Any) -> None:
    tracker_of(connection).end(committed=False)


@guarded
def _on_error(context: Any) -> None:
    from sqlalchemy.exc import DBAPIError

    connection = context.connection
    if connection is None or not (
        context.is_disconnect or isinstance(context.sqlalchemy_exception, DBAPIError)
    ):
        return
    # A handler of the app's may raise its own error, from the driver's.
    errors = [
        error for error in (context.sqlalchemy_exception, context.original_exception) if error is not None
    ]
    tracker = tracker_of(connection)
    if tracker.committing is not None and connection.in_transaction():
        tracker.committing.undo()
        for error in errors:
            report_failure(error, tracker.committing, disconnected=context.is_disconnect)
    else:
        tracker.fail(*errors, disconnected=context.is_disconnect)
