"""Lets another thread see a test's data, which only the test's own connections can."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from warmer.transactions.django.connections import callers_databases, is_test_block


def lend_test_connections() -> Callable[[], AbstractContextManager[None]]:
    """Call this on the test's thread, and enter what it gives on another while the test waits."""
    lent = {database.alias: database for database in callers_databases() if _has_private_data(database)}
    return partial(_borrow, lent) if lent else nullcontext


def leads_to_callers_connections(loop: object) -> bool:
    """Whether the ORM calls of any task on this loop run on a request's thread, as under WSGI.

    Not so in a test that lends its connections, where that is wanted.
    """
    bridge = getattr(sys.modules.get("asgiref.sync"), "AsyncToSync", None)
    tied = loop in getattr(bridge, "loop_thread_executors", ())
    return tied and not any(map(_has_private_data, callers_databases()))


def _has_private_data(database: Any) -> bool:
    in_memory = database.vendor == "sqlite" and database.is_in_memory_db()
    return in_memory or any(map(is_test_block, database.atomic_blocks))


@contextmanager
def _borrow(lent: dict[str, Any]) -> Iterator[None]:
    from django.db import connections

    own = {database.alias: database for database in connections.all(initialized_only=True)}
    with ExitStack() as undo:
        for alias, database in lent.items():
            database.inc_thread_sharing()
            undo.callback(database.dec_thread_sharing)
            connections[alias] = database
            if alias in own:
                undo.callback(connections.__setitem__, alias, own[alias])
            else:
                undo.callback(connections.__delitem__, alias)
        yield
