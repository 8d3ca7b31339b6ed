"""Starts a reader's session on first use, and starts afresh after a fork or a close."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

from warmer.config import CacheSettings, LocalSettings, Schedule
from warmer.reader.local import LocalCache
from warmer.reader.session import Session
from warmer.reader.tiers import Tiers


class Host:
    """Its handles keep it alive. The session's threads do not, so they end with the last handle."""

    everywhere: ClassVar["weakref.WeakSet[Host]"] = weakref.WeakSet()
    make_session: ClassVar[Callable[[Schedule], Session]] = Session  # `warmer.testing` swaps this

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.views: list[View] = []
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._finalizer: weakref.finalize[..., Host] | None = None
        Host.everywhere.add(self)

    @property
    def running(self) -> Session | None:
        return self._session

    def session(self) -> Session:
        with self._lock:
            if (session := self._session) is None:
                session = self._session = Host.make_session(self.schedule)
                session.start()
                self._finalizer = weakref.finalize(self, _close_from_anywhere, session)
        session.wait_ready()
        return session

    def close(self) -> None:
        with self._lock:
            session = self._detach()
        if session:
            session.close()
        for view in self.views:
            view.reset()

    def _detach(self) -> Session | None:
        if self._finalizer:
            self._finalizer.detach()
        session, self._session = self._session, None
        return session

    def _forked(self) -> None:
        # The parent's sockets are left alone, even by the garbage collector: the parent still uses them.
        self._lock = threading.Lock()
        _inherited.append(self._detach())
        for view in self.views:
            view.reset()


class View:
    """One cache as one handle reads it. It outlives sessions."""

    def __init__(self, host: Host, settings: Callable[[], CacheSettings], type: Any = None) -> None:
        self.host = host
        self.settings = settings
        self.local = LocalCache(None)
        self.opened: tuple[Session, Tiers] | None = None
        self._type = type
        host.views.append(self)

    def open(self) -> tuple[Session, Tiers]:
        """May block, the first time in a process."""
        if (opened := self.opened) is None:
            settings, session = self.settings(), self.host.session()
            # A rehearsal has no Redis, so the local cache is all there is.
            self.local.settings = LocalSettings(10**6, 2**40) if session.rehearsal else settings.local
            opened = self.opened = session, session.open(settings, self.local, self._type)
        return opened

    def reset(self) -> None:
        self.opened = None
        self.local.reset()


def _close_from_anywhere(session: Session) -> None:
    """The collector may call this on one of the session's own threads, with a lock held."""
    try:
        closer = threading.Thread(target=session.close, name="warmer-close", daemon=True)
        closer.start()
    except RuntimeError:  # at exit, where no thread can start
        session.close()
        return
    if not threading.main_thread().is_alive():
        closer.join(2.0)


_inherited: list[Session | None] = []


def _after_fork() -> None:
    for host in list(Host.everywhere):
        host._forked()


os.register_at_fork(after_in_child=_after_fork)
