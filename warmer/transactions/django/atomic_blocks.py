"""Follows the application's outermost atomic block inside those of a `TestCase`.

To the database it is a savepoint at most. In production it would be the transaction.
"""

from typing import Any

from warmer.transactions.django.connections import is_test_block, tracker_of
from warmer.transactions.patching import Method, guarded, wrap
from warmer.transactions.transaction import Transaction


def hook() -> None:
    from django.db.transaction import Atomic

    wrap(Atomic, "__enter__", _wrap_enter)
    wrap(Atomic, "__exit__", _wrap_exit)


def _wrap_enter(original: Method) -> Method:
    def enter(atomic: Any) -> Any:
        result = original(atomic)
        _on_entered(atomic)
        return result

    return enter


def _wrap_exit(original: Method) -> Method:
    def leave(atomic: Any, kind: Any, value: Any, traceback: Any) -> Any:
        _on_leaving(atomic, kind is not None)
        return original(atomic, kind, value, traceback)

    return leave


@guarded
def _on_entered(atomic: Any) -> None:
    if (database := _database_if_outermost(atomic)) is not None:
        tracker_of(database).inner = Transaction()


@guarded
def _on_leaving(atomic: Any, raised: bool) -> None:
    if (database := _database_if_outermost(atomic)) is not None:
        tracker = tracker_of(database)
        if tracker.inner is not None:
            tracker.inner.end(committed=not raised and not database.needs_rollback)
            tracker.inner.tell_end()
        tracker.inner = None


def _database_if_outermost(atomic: Any) -> Any:
    from django.db.transaction import get_connection

    database = get_connection(atomic.using)
    blocks = database.atomic_blocks
    return database if len(blocks) > 1 and is_test_block(blocks[-2]) and not is_test_block(atomic) else None
