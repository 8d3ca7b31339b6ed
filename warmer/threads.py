"""Threads, locks and connections that behave alike with and without gevent, and across a fork."""

import contextlib
import contextvars
import importlib
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from warmer import greenlets

_connections: "weakref.WeakKeyDictionary[Any, Callable[[Any], int]]" = weakref.WeakKeyDictionary()


def after_fork(hook: Callable[[], None]) -> Callable[[], None]:
    """Run `hook` in each child. A server that forks in C may skip it, so the pid must be checked too."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)
    return hook


def before_executors_end(hook: Callable[[], None]) -> None:
    """Run `hook` at exit, while thread pools such as asyncio's still take work. `atexit` is too late."""
    with contextlib.suppress(RuntimeError):  # the process is already ending
        importlib.import_module("concurrent.futures.thread")  # the hook that is registered last runs first
        threading._register_atexit(hook)  # type: ignore[attr-defined]


def may_linger() -> bool:
    """False in uWSGI's master. It forks without the GIL, so a child hangs if another thread had that."""
    uwsgi = sys.modules.get("uwsgi")
    if uwsgi is None or not hasattr(uwsgi, "worker_id"):
        return True
    return bool(uwsgi.worker_id() or uwsgi.mule_id() or uwsgi.masterpid() not in (0, os.getpid()))


def start(name: str, work: Callable[[], object]) -> threading.Thread:
    """A daemon thread, which a forked child does not inherit even if gevent has made it a greenlet."""
    pid = os.getpid()

    def run() -> None:
        if greenlets.are_threads():
            greenlets.run(work, pid)
        else:
            work()

    # An empty context, because some Pythons give a new thread a copy of its maker's.
    thread = threading.Thread(
        target=contextvars.Context().run, args=[run], name=f"warmer-{name}", daemon=True
    )
    thread.start()
    return thread


def without_switching(work: Callable[[], object]) -> None:
    """For a finalizer. Starting a thread switches greenlets, and the collector may run where none may."""
    if greenlets.are_threads():
        sys.modules["gevent"].spawn_raw(work)
    else:
        work()


def wait(event: threading.Event, timeout: float) -> bool:
    """gevent's `wait` on an event that has just been set has no timeout, and may never return."""
    return event.is_set() or event.wait(timeout)


class ProcessLock:
    """A re-entrant lock for an object that is made at import.

    A fork may leave a plain lock held. And one that was made before gevent patched the process blocks every
    greenlet, its holder included. So each process has its own, and another once it is patched.
    """

    def __init__(self) -> None:
        self._locks: dict[object, threading.RLock] = {}

    def __call__(self) -> "threading.RLock":
        return self._locks.setdefault((os.getpid(), threading.Lock), threading.RLock())


def keep_from_children(connection: Any, fileno: Callable[[Any], int]) -> None:
    """Cut a connection in each forked child, and leave it open in this process.

    Under gevent, whoever is using it goes on in the child, and would send on it or take its replies.
    """
    _connections[connection] = fileno


@after_fork
def _cut_inherited_connections() -> None:
    for connection, fileno in list(_connections.items()):
        # Each library has its own error for one that is closed.
        with contextlib.suppress(Exception), socket.socket() as unconnected:
            unconnected.setblocking(False)
            os.dup2(unconnected.fileno(), fileno(connection), inheritable=False)


after_fork(greenlets.stop_inherited)
