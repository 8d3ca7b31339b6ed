"""What one load used, and what follows from that."""

import logging
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar, Token
from typing import NamedTuple, Protocol, Self

from warmer.transactions.transaction import Transaction, next_serial

log = logging.getLogger("warmer")

# The loads that the running code is part of, outermost first. A task may outlive some of them.
watching: ContextVar[tuple["Usage", ...]] = ContextVar("warmer_watching", default=())

# Each ORM's hooks add to these.
argument_inspectors: list[Callable[[object], None]] = []
needs_rollback_errors: list[type[BaseException]] = []  # say that an earlier error broke the transaction


class Session(Protocol):
    def has_pending_changes(self) -> bool: ...

    def has_outdated_objects(self) -> bool: ...

    def close_if_begun_after(self, serial: int) -> None: ...


class _Failure(NamedTuple):
    error: weakref.ref[BaseException]  # weak, because its traceback holds the load's sessions
    transaction: Transaction
    disconnected: bool


class Usage:
    """What a load did with databases. It is complete once its `with` block has ended."""

    __slots__ = (
        "_active",
        "_arguments",
        "_failures",
        "_serial",
        "_sessions",
        "_started_at",
        "_token",
        "_transactions",
        "began",
        "outdated",
        "uncommitted",
    )

    _serial: int
    _started_at: float
    _token: Token[tuple["Usage", ...]]

    def __init__(self, arguments: tuple[object, ...]) -> None:
        self.uncommitted = False
        """It may have seen writes or pending changes that are not committed."""
        self.outdated = False
        """It used a session that holds objects from an earlier transaction."""
        self.began: float | None = None
        """The `time.monotonic()` of the oldest transaction that it used, if that began before it."""
        self._arguments = arguments
        self._transactions: set[Transaction] = set()
        self._sessions: set[Session] = set()
        self._failures: list[_Failure] = []

    def __enter__(self) -> Self:
        self._serial = next_serial()
        self._started_at = time.monotonic()
        self._active = True
        self._token = watching.set((*watching.get(), self))
        for inspect in argument_inspectors:
            for argument in self._arguments:
                inspect(argument)
        self._arguments = ()
        return self

    def __exit__(self, *_: object) -> None:
        self._active = False
        try:  # noqa: SIM105 - `suppress` would add a third to the cost of a watch
            watching.reset(self._token)
        except ValueError:  # an abandoned coroutine is closed in whatever context collects it
            pass
        # Copies, because a thread that the load left running may be in the middle of a report.
        if self._transactions and any(used.has_uncommitted_writes for used in tuple(self._transactions)):
            self.uncommitted = True
        if self._sessions and any(used.has_pending_changes() for used in tuple(self._sessions)):
            self.uncommitted = True

    def broke_transaction(self, error: BaseException) -> bool:
        """Whether this error, or one behind it, came from the database in a transaction of the caller's."""
        for link in _chain(error):
            if any(failure.error() is link and self._is_callers(failure) for failure in self._failures):
                return True
            if isinstance(link, tuple(needs_rollback_errors)):
                return not self._failures or any(map(self._is_callers, self._failures))
        return False

    def end_own_transactions(self) -> None:
        """Closes the sessions in which this load began a transaction, and which nobody has closed."""
        for session in tuple(self._sessions):
            try:
                session.close_if_begun_after(self._serial)
            except Exception as error:
                log.warning("Could not close a session that a load left open: %s", type(error).__name__)

    def _saw_data_of(self, instant: float | None) -> None:
        if instant is not None and instant <= self._started_at:
            self.began = instant if self.began is None else min(instant, self.began)

    def _is_callers(self, failure: _Failure) -> bool:
        if failure.transaction.serial < self._serial:
            return True
        # One that the load began and left open, as in a request's session, is where the caller goes on.
        return not failure.transaction.ended and not failure.disconnected


def watch(*arguments: object) -> Usage:
    """Watches the code in a `with` block, and the tasks and threads that inherit its context.

    A session or an ORM object among `arguments` counts as used.
    """
    return Usage(arguments)


def report_transaction(transaction: Transaction) -> None:
    """Call this before recording a statement, so that writes found at first use are the caller's."""
    for usage in watching.get():
        if usage._active and transaction not in usage._transactions:
            usage._transactions.add(transaction)
            if transaction.wrote:
                usage.uncommitted = True
            usage._saw_data_of(transaction.began)


def report_read_since(instant: float | None) -> None:
    """The loads use something that was read from a database at some time after `instant`."""
    for usage in _active():
        usage._saw_data_of(instant)


def report_session(session: Session) -> None:
    """Call this before the session is used, so that what it holds at first use is the caller's."""
    for usage in watching.get():
        if usage._active and session not in usage._sessions:
            usage._sessions.add(session)
            usage.uncommitted |= session.has_pending_changes()
            usage.outdated |= session.has_outdated_objects()


def report_outdated() -> None:
    for usage in _active():
        usage.outdated = True


def report_unknown() -> None:
    for usage in _active():
        usage.uncommitted = True


def report_failure(error: BaseException, transaction: Transaction, *, disconnected: bool) -> None:
    for usage in _active():
        with suppress(TypeError):  # an exception written in C takes no weak reference; its ORM's does
            usage._failures.append(_Failure(weakref.ref(error), transaction, disconnected))


def _active() -> list[Usage]:
    return [usage for usage in watching.get() if usage._active]


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    links: list[BaseException | None] = [error]
    while links:
        link = links.pop()
        if link is not None and id(link) not in seen:
            seen.add(id(link))
            yield link
            links += (link.__cause__, link.__context__)
            if isinstance(link, BaseExceptionGroup):
                links += link.exceptions
