"""Under gevent a thread is a greenlet, and a fork copies it. Here warmer's are stopped in the child.

They are not killed, since a loader's clean-up would run on what is still the parent's: it would roll back
a transaction, delete a folder or end a subprocess. Like real threads, they just never run again.
"""

import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from warmer import greenlet_loops

# The parts of gevent that wait. Their clean-up stops watchers, which would keep the child's loop busy.
_WAITING = ("gevent._", "gevent.event", "gevent.hub", "gevent.select")

# Each of warmer's greenlets, and each that its present work has started, with the id of the former.
_owners: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


def are_threads() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def run(work: Callable[[], object], pid: int) -> None:
    """The body of a thread that the process `pid` has started."""
    gevent = sys.modules["gevent"]
    gevent.Greenlet.add_spawn_callback(_adopt)
    _own(current := gevent.getcurrent(), id(current))
    try:
        if os.getpid() == pid:
            work()
    finally:
        # The child's `threading` has forgotten this thread, and would raise if it ended.
        if os.getpid() != pid:
            _park(gevent.get_hub())


def disown() -> None:
    """This greenlet's work is done, so any that it has started and that still run are the app's."""
    if _owners:
        current = sys.modules["gevent"].getcurrent()
        for each, owner in list(_owners.items()):
            if owner == id(current) and each is not current:
                del _owners[each]


def stop_inherited() -> None:
    """For a child, just after the fork."""
    if not _owners:
        return
    gevent = sys.modules["gevent"]
    current, hub = gevent.getcurrent(), gevent.get_hub()
    inherited = [each for each in _owners if each is not current]
    gevent.reinit()  # until then, stopping a watcher may stop the parent's too
    tracer = sys.gettrace()
    sys.settrace(lambda *_: None)
    try:
        for each in inherited:
            del _owners[each]
            if each.parent is hub and each.gr_frame:
                _stop(each, each.gr_frame, current)
            elif each.parent is hub:  # it has not begun, or runs no Python
                each.kill(block=False)
    finally:
        sys.settrace(tracer)


def _adopt(started: Any) -> None:
    if owner := _owners.get(sys.modules["gevent"].getcurrent()):
        _own(started, owner)


def _own(greenlet: Any, owner: int) -> None:
    _owners[greenlet] = owner
    greenlet_loops.isolate(greenlet)


def _stop(greenlet: Any, frame: FrameType, forker: Any) -> None:
    """An exception ends its wait. A trace function parks it before the waiting code can see that."""
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_WAITING):
        if frame.f_globals["__name__"] == "gevent.selectors":  # its watchers outlast a wait
            frame.f_locals["self"].close()
        frame = frame.f_back
    # Tracing is off inside a trace function, and would stay so for the whole thread.
    frame.f_trace = lambda *_: sys.call_tracing(_park, (forker,))
    sys.call_tracing(greenlet.throw, ())


def _park(successor: Any) -> NoReturn:
    gevent = sys.modules["gevent"]
    _itself = gevent.getcurrent()  # or it would be collected, which unwinds it
    while True:
        with contextlib.suppress(BaseException):  # such as a timeout that it had set
            successor.switch()
        successor = gevent.get_hub()
