"""Follows Django's connections.

The hooks are on the classes. `execute_wrappers` is a list on each connection, which other threads'
connections would lack, and from which `execute_wrapper()` pops whatever came last.
"""

import sys
import weakref
from contextlib import suppress
from typing import Any

from warmer.transactions.connection import ConnectionTracker
from warmer.transactions.django.requests import request_began
from warmer.transactions.holdings import holders
from warmer.transactions.patching import Method, before, guarded, wrap
from warmer.transactions.statements import READS, WRITES, effects_of
from warmer.transactions.transaction import Transaction
from warmer.transactions.usage import argument_inspectors, report_read_since

# Methods of the driver's cursor, which Django hands out as they are.
_DRIVER_METHODS = frozenset({"copy", "copy_expert", "copy_from", "copy_to", "executescript", "stream"})


class DjangoTracker(ConnectionTracker):
    def __init__(self, database: Any, *, in_transaction: bool) -> None:
        super().__init__(in_transaction=in_transaction)
        self.database: weakref.ref[Any] = weakref.ref(database)

    def autocommits(self) -> bool:
        database = self.database()
        return database is None or bool(database.autocommit)

    def effective(self) -> Transaction | None:
        database = self.database()
        # An atomic block that lost its connection ends with neither a commit nor a rollback.
        if database is None or (database.connection is None and not database.in_atomic_block):
            return None
        return super().effective()

    def is_checked_out(self) -> bool:
        database = self.database()
        if database is None or database.connection is None:
            return False
        return bool(database.settings_dict.get("OPTIONS", {}).get("pool"))

    def is_in_test(self) -> bool:
        database = self.database()
        return database is not None and any(map(is_test_block, database.atomic_blocks))


def is_test_block(atomic: Any) -> bool:
    return bool(getattr(atomic, "_from_testcase", False))


def tracker_of(database: Any) -> DjangoTracker:
    tracker: DjangoTracker | None = database.__dict__.get("_warmer_tracker")
    # A test may copy a connection, attributes and all.
    if tracker is None or tracker.database() is not database:
        in_transaction = database.connection is not None and not database.autocommit
        tracker = database._warmer_tracker = DjangoTracker(database, in_transaction=in_transaction)
        if tracker.is_in_test() and not is_test_block(database.atomic_blocks[-1]):
            tracker.inner = Transaction.unseen()
    return tracker


def callers_databases() -> list[Any]:
    """The calling thread's connections, then those that its task has used on other threads."""
    if "django.db.backends.base.base" not in sys.modules:
        return []
    from django.conf import settings
    from django.db import connections

    if not settings.configured:
        return []
    own: list[Any] = connections.all(initialized_only=True)
    used = [holder.database() for holder in holders() if isinstance(holder, DjangoTracker)]
    return own + [database for database in used if database is not None and database not in own]


def hook() -> None:
    from django.db.backends.base.base import BaseDatabaseWrapper
    from django.db.backends.utils import CursorDebugWrapper, CursorWrapper
    from django.db.utils import DatabaseErrorWrapper

    wrap(CursorWrapper, "_execute", _wrap_execute)
    wrap(CursorWrapper, "_executemany", _wrap_execute)
    wrap(CursorWrapper, "__getattr__", _wrap_getattr)
    before(CursorWrapper, "callproc", _on_write)
    before(CursorDebugWrapper, "debug_sql", _on_debug_sql)
    wrap(DatabaseErrorWrapper, "__exit__", _wrap_error_translation)
    before(BaseDatabaseWrapper, "connect", _on_connect)
    wrap(BaseDatabaseWrapper, "set_autocommit", _wrap_set_autocommit)
    wrap(BaseDatabaseWrapper, "commit", lambda original: _wrap_end(original, committed=True))
    wrap(BaseDatabaseWrapper, "rollback", lambda original: _wrap_end(original, committed=False))
    wrap(BaseDatabaseWrapper, "close", _wrap_close)
    argument_inspectors.append(_inspect_argument)


def _wrap_execute(original: Method) -> Method:
    from django.db.transaction import TransactionManagementError

    def execute(cursor: Any, sql: Any, *args: Any, **kwargs: Any) -> Any:
        _on_statement(cursor, sql)
        try:
            return original(cursor, sql, *args, **kwargs)
        except TransactionManagementError as error:
            _on_error(cursor.db, error)
            raise

    return execute


def _wrap_getattr(original: Method) -> Method:
    def get(cursor: Any, name: str) -> Any:
        found = original(cursor, name)
        if name not in _DRIVER_METHODS:
            return found

        def call(*args: Any, **kwargs: Any) -> Any:
            _on_driver_method(cursor, name, args)
            return found(*args, **kwargs)

        return call

    return get


def _wrap_error_translation(original: Method) -> Method:
    """Every driver's error passes here, be it from a statement, a fetch, a commit or a new cursor."""

    def translate(translator: Any, kind: Any, value: Any, traceback: Any) -> Any:
        try:
            return original(translator, kind, value, traceback)
        except Exception as error:
            _on_error(translator.wrapper, error)
            raise

    return translate


def _wrap_set_autocommit(original: Method) -> Method:
    def set_autocommit(database: Any, *args: Any, **kwargs: Any) -> Any:
        _meet(database)  # beforehand, or the transaction that this begins would pass for an unseen one
        result = original(database, *args, **kwargs)
        _on_autocommit_set(database)
        return result

    return set_autocommit


def _wrap_end(original: Method, *, committed: bool) -> Method:
    def end(database: Any) -> Any:
        result = original(database)
        _on_end(database, committed)
        return result

    return end


def _wrap_close(original: Method) -> Method:
    def close(database: Any) -> Any:
        try:
            return original(database)
        finally:
            _on_close(database)

    return close


_meet = guarded(tracker_of)


@guarded
def _on_statement(cursor: Any, sql: Any) -> None:
    text = sql if isinstance(sql, str) else _text_of(sql, cursor)
    tracker_of(cursor.db).execute(WRITES if text is None else effects_of(text))


def _text_of(sql: Any, cursor: Any) -> str | None:
    with suppress(Exception):
        return sql.decode() if isinstance(sql, bytes) else str(sql.as_string(cursor.cursor))  # psycopg.sql
    return None


@guarded
def _on_write(cursor: Any, *_: Any, **__: Any) -> None:
    tracker_of(cursor.db).execute(WRITES)


@guarded
def _on_driver_method(cursor: Any, name: str, args: tuple[Any, ...]) -> None:
    if name == "copy_to":
        tracker_of(cursor.db).execute(READS)
    else:
        _on_statement(cursor, args[0] if args and name != "copy_from" else None)


@guarded
def _on_debug_sql(cursor: Any, sql: Any = None, *args: Any, **kwargs: Any) -> None:
    """With DEBUG on, COPY goes straight to the driver. It alone is logged without parameters."""
    if not args and not kwargs:
        _on_statement(cursor, sql)


@guarded
def _on_error(database: Any, error: Exception) -> None:
    tracker_of(database).fail(error, disconnected=bool(getattr(database.connection, "closed", False)))


@guarded
def _on_connect(database: Any) -> None:
    tracker_of(database).end(committed=False)


@guarded
def _on_autocommit_set(database: Any) -> None:
    if database.autocommit:
        tracker_of(database).end(committed=False)
    else:
        tracker_of(database).begin()


@guarded
def _on_end(database: Any, committed: bool) -> None:
    tracker_of(database).end(committed=committed)


@guarded
def _on_close(database: Any) -> None:
    # Inside an atomic block the caller goes on in the lost transaction, until the block ends.
    if database.connection is None and not database.in_atomic_block:
        tracker_of(database).end(committed=False)


@guarded
def _inspect_argument(argument: Any) -> None:
    models = sys.modules.get("django.db.models.base")
    lazy = sys.modules["django.utils.functional"].LazyObject
    # Not `isinstance`, which would evaluate a lazy object such as `request.user`.
    if issubclass(type(argument), lazy):
        argument = argument._wrapped
    if issubclass(type(argument), getattr(models, "Model", ())):
        report_read_since(request_began.get())
        for database in callers_databases():
            if database.alias == argument._state.db:
                tracker_of(database).use()
