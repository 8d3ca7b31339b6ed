"""Changes that are made inside a database transaction, and so need another when it ends.

    update, invalidate ... another process misses, and loads the old row ... commit

So an invalidation is repeated after the commit, and the key of a `set` is invalidated after a rollback.
"""

from collections.abc import Callable
from typing import NamedTuple

from warmer import transactions
from warmer.policy.grace import Grace
from warmer.reader.runtime import ReaderRuntime
from warmer.store.changes import Change

Connect = Callable[[], ReaderRuntime]


class Terms(NamedTuple):
    connect: Connect
    kind: str
    cache: str
    may_block: bool
    if_undone: bool = False
    grace: Grace | None = None


class Repeat:
    """All of one transaction's changes that have the same terms."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.names: dict[str, None] = {}

    def __call__(self, transaction: transactions.Transaction) -> None:
        connect, kind, cache, may_block, if_undone, grace = self.terms
        due = transaction.has_uncommitted_writes if if_undone else transaction.committed
        if due and (self.names or kind == "cleared"):
            runtime = connect()
            change = Change(kind, cache, [*self.names], grace)
            (runtime.invalidate if may_block else runtime.invalidate_soon)(change)


def at_commit(connect: Connect, change: Change, may_block: bool) -> None:
    """Call on the caller's own thread or task, whose transactions it looks for."""
    for transaction in transactions.open_transactions():
        _repeat(transaction, Terms(connect, change.kind, change.cache, may_block, grace=change.grace)).update(
            dict.fromkeys(change.names)
        )


def unless_committed(connect: Connect, cache: str, text: str, may_block: bool) -> None:
    """For a `set`, which takes the place of the transaction's earlier invalidations of its key."""
    for transaction in transactions.open_transactions():
        _repeat(transaction, Terms(connect, "dropped", cache, may_block, if_undone=True))[text] = None
        _repeat(transaction, Terms(connect, "dropped", cache, may_block)).pop(text, None)


def _repeat(transaction: transactions.Transaction, terms: Terms) -> dict[str, None]:
    repeat = transaction.at_end.setdefault(terms, Repeat(terms))
    assert isinstance(repeat, Repeat)
    return repeat.names
