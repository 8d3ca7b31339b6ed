"""Follows SQLAlchemy's sessions. Scoped and async ones, and those of frameworks, all run on `Session`.

No event tells of an answer from the identity map, and listening to `do_orm_execute` changes how
statements run. So uses are seen by wrapping the methods that they pass through.
"""

import asyncio
import sys
import weakref
from typing import Any

from warmer.transactions.holdings import Holder, Holding, hold
from warmer.transactions.patching import Method, before, guarded, wrap
from warmer.transactions.sandbox import ignoring
from warmer.transactions.sqlalchemy import connections, identity_map
from warmer.transactions.statements import Effect
from warmer.transactions.transaction import Transaction
from warmer.transactions.usage import (
    argument_inspectors,
    report_outdated,
    report_session,
    report_transaction,
    watching,
)


class SessionTracker:
    """Lives in an attribute of the session, to which it refers weakly."""

    def __init__(self, session: Any, *, in_transaction: bool) -> None:
        self._session: weakref.ref[Any] = weakref.ref(session)
        # The session's own, which dates its identity map even where its connections autocommit.
        self.transaction = Transaction.unseen() if in_transaction else None
        self._last_serial = 0
        self._committed = False
        self._connections: list[connections.SQLAlchemyTracker] = []
        self._theirs: list[Transaction] = []  # of those connections
        self._reference: weakref.ref[Holder] = weakref.ref(self)
        self._loop: asyncio.AbstractEventLoop | None = None
        if session.identity_map:
            identity_map.carry_over_unexpired(session)

    def holding(self) -> Holding:
        return Holding.NOTHING

    def effective(self) -> Transaction | None:
        return self.transaction

    def hold(self) -> None:
        """A framework may have begun the transaction in a context that the caller does not see."""
        hold(self._reference)

    def has_pending_changes(self) -> bool:
        session = self._session()
        return session is not None and not session._is_clean()

    def has_outdated_objects(self) -> bool:
        session = self._session()
        return session is not None and identity_map.has_carried_objects(session)

    def close_if_begun_after(self, serial: int) -> None:
        session = self._session()
        if session is None or self._last_serial < serial:
            return
        if self.transaction is None and not self.has_outdated_objects():
            return
        close = getattr(session, "reset", session.close)  # which leaves it usable, whatever its settings
        if self._loop is None:
            close()
        elif not self._loop.is_closed():
            from sqlalchemy.util import greenlet_spawn

            asyncio.run_coroutine_threadsafe(greenlet_spawn(close), self._loop)

    def use(self) -> None:
        report_session(self)
        if self.transaction is not None:
            report_transaction(self.transaction)
        # The identity map may hold what was read or flushed on any of them.
        for connection in self._connections:
            if not (ignoring and connection.is_in_test()):
                connection.use()

    def begin(self) -> None:
        self.transaction = Transaction()
        self._last_serial, self._committed = self.transaction.serial, False
        self.hold()

    def take(self, connection: Any, *, joined: bool) -> None:
        if self.transaction is None:
            return
        tracker = connections.tracker_of(connection)
        if tracker not in self._connections:
            self._connections.append(tracker)
            self.transaction.record(Effect.READ)
            self._loop = asyncio.get_running_loop() if connection.dialect.is_async else None
            if joined:
                tracker.admit(self._session(), self.transaction)
            elif tracker.transaction is not None:
                self._theirs.append(tracker.transaction)
                tracker.transaction.part_of = self.transaction
                # It is the caller's if the session's is, though the load sends the first statement.
                tracker.transaction.serial = min(tracker.transaction.serial, self.transaction.serial)
        tracker.hand_to(self.transaction)

    def commit(self) -> None:
        self._committed = True

    def end(self, session: Any) -> None:
        if self.transaction is not None:
            self.transaction.end(committed=self._committed)
            if self.transaction.at_end:
                self.transaction.wrote |= any(each.wrote for each in self._theirs)
                self.transaction.tell_end()
        self.transaction, self._connections, self._theirs = None, [], []
        if not self._committed:
            identity_map.carry_over_unexpired(session)
        elif session.expire_on_commit:
            identity_map.forget_all(session)
        else:
            identity_map.carry_over_all(session)


def tracker_of(session: Any, *, beginning: bool = False) -> SessionTracker:
    tracker: SessionTracker | None = session.__dict__.get("_warmer_tracker")
    if tracker is None:
        in_transaction = not beginning and session.in_transaction()
        tracker = session._warmer_tracker = SessionTracker(session, in_transaction=in_transaction)
    return tracker


def hook() -> None:
    from sqlalchemy import event
    from sqlalchemy.orm import InstanceState, Session, SessionTransaction

    event.listen(Session, "after_transaction_end", _on_end)
    event.listen(Session, "after_commit", _on_commit)
    event.listen(Session, "after_transaction_create", _on_begin)
    wrap(SessionTransaction, "_connection_for_bind", _wrap_connection_for_bind)
    wrap(Session, "_identity_lookup", _wrap_use)
    wrap(Session, "_merge", _wrap_use)
    before(Session, "_before_attach", _on_attach)
    before(InstanceState, "_modified_event", _on_change)
    before(Session, "_expire_state", _on_expire)
    before(Session, "expire_all", _on_expire_all)
    argument_inspectors.append(_inspect_argument)


def _wrap_use(original: Method) -> Method:
    def use(session: Any, *args: Any, **kwargs: Any) -> Any:
        if watching.get():
            _on_use(session)
        return original(session, *args, **kwargs)

    return use


def _wrap_connection_for_bind(original: Method) -> Method:
    from sqlalchemy.engine import Connection

    def connection_for_bind(transaction: Any, bind: Any, *args: Any, **kwargs: Any) -> Any:
        if watching.get():
            _on_use(transaction.session)
        joined = isinstance(bind, Connection) and bind.in_transaction()
        connection = original(transaction, bind, *args, **kwargs)
        _on_connection(transaction.session, connection, joined)
        return connection

    return connection_for_bind


@guarded
def _on_use(session: Any) -> None:
    tracker_of(session).use()


@guarded
def _on_connection(session: Any, connection: Any, joined: bool) -> None:
    tracker_of(session).take(connection, joined=joined)


@guarded
def _on_begin(session: Any, transaction: Any) -> None:
    if transaction.parent is None:
        tracker_of(session, beginning=True).begin()


@guarded
def _on_commit(session: Any) -> None:
    if not session.in_nested_transaction():
        tracker_of(session).commit()


@guarded
def _on_end(session: Any, transaction: Any) -> None:
    if transaction.parent is None:
        tracker_of(session).end(session)


@guarded
def _on_attach(session: Any, state: Any, *_: Any) -> None:
    tracker = tracker_of(session)
    tracker.hold()
    if watching.get():
        tracker.use()
    if state.key is not None and state.session_id != session.hash_key and not state.expired:
        identity_map.carry_over(session, state)
        report_outdated()


@guarded
def _on_change(state: Any, *_: Any, **__: Any) -> None:
    if not state.modified and (session := state.session) is not None:
        tracker_of(session).hold()


@guarded
def _on_expire(session: Any, state: Any, attribute_names: Any) -> None:
    if not attribute_names:
        identity_map.forget(session, state)


@guarded
def _on_expire_all(session: Any) -> None:
    identity_map.forget_all(session)


@guarded
def _inspect_argument(argument: Any) -> None:
    if (session := _session_of(argument)) is not None:
        tracker_of(session).use()


def _session_of(argument: Any) -> Any:
    orm, aio = sys.modules["sqlalchemy.orm"], sys.modules.get("sqlalchemy.ext.asyncio")
    kind = type(argument)  # `isinstance` would evaluate a lazy proxy
    if hasattr(kind, "_sa_class_manager"):
        state = getattr(argument, "_sa_instance_state", None)
        return None if state is None else state.session
    if issubclass(kind, orm.Session):
        return argument
    if issubclass(kind, getattr(aio, "AsyncSession", ())):
        return argument.sync_session
    if issubclass(kind, (orm.scoped_session, getattr(aio, "async_scoped_session", ()))):
        try:
            return _session_of(argument.registry()) if argument.registry.has() else None
        except RuntimeError:  # outside its scope, such as Flask's app context
            return None
    return None
