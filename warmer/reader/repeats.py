"""Changes that are made inside a database transaction, and so need another when it ends.

    update, invalidate ... another process misses, and loads the old row ... commit

So an invalidation is repeated after the commit, and the key of a `set` is invalidated after a rollback.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial

from warmer import transactions
from warmer.reader.runtime import ReaderRuntime
from warmer.store.changes import Change


class Repeat:
    """All of one transaction's changes of one kind to one cache."""

    def __init__(self, runtime: Callable[[], ReaderRuntime], kind: str, cache: str, if_undone: bool) -> None:
        self.names: dict[str, None] = {}
        self._runtime = runtime
        self._kind = kind
        self._cache = cache
        self._if_undone = if_undone

    def __call__(self, transaction: transactions.Transaction) -> None:
        if not (transaction.has_uncommitted_writes if self._if_undone else transaction.committed):
            return
        runtime, asyncio = self._runtime(), sys.modules.get("asyncio")
        change = Change(self._kind, self._cache, list(self.names))
        if asyncio and asyncio._get_running_loop():
            runtime.errands.run(partial(runtime.invalidate, change))
        else:
            runtime.invalidate(change)


def at_end(
    runtime: Callable[[], ReaderRuntime], kind: str, cache: str, names: Iterable[str], if_undone: bool = False
) -> None:
    """Call on the caller's own thread or task, whose transactions it looks for."""
    for transaction in transactions.open_transactions():
        repeat = Repeat(runtime, kind, cache, if_undone)
        known = transaction.at_end.setdefault((runtime, kind, cache, if_undone), repeat)
        assert isinstance(known, Repeat)
        known.names |= dict.fromkeys(names)
