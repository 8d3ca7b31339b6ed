"""Under gevent a thread is a greenlet, and a fork copies it. These are ended in the child.

An exception ends a greenlet, so a loader's clean-up runs, and one that was about to wake gets a turn first.
Either could use a connection of the app's, which is the parent's too. So they run with no socket in reach.
"""

import contextlib
import functools
import os
import stat
import sys
import weakref
from collections.abc import Callable
from typing import Any

_running: "weakref.WeakSet[Any]" = weakref.WeakSet()
_inherited: "weakref.WeakSet[Any]" = weakref.WeakSet()
_parked: list[Any] = []
_hidden_sockets = contextlib.ExitStack()


def are_threads() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return bool(monkey and monkey.is_module_patched("threading"))


def run(work: Callable[[], object], pid: int) -> None:
    """The body of a thread that the process `pid` has started."""
    gevent = sys.modules["gevent"]
    _running.add(current := gevent.getcurrent())
    try:
        with contextlib.suppress(gevent.GreenletExit):
            if os.getpid() == pid:
                work()
    finally:
        # The child's `threading` has forgotten this thread, and would raise if it ended.
        if os.getpid() != pid:
            _running.discard(current)
            _inherited.discard(current)
            _parked.append(current)
            while not sys.is_finalizing():
                with contextlib.suppress(gevent.GreenletExit):  # it may have ended before the kill came
                    gevent.get_hub().switch()


def end_if_inherited() -> None:
    """For use before a new connection or call."""
    if _inherited and (gevent := sys.modules["gevent"]).getcurrent() in _inherited:
        raise gevent.GreenletExit


def end_inherited() -> None:
    """For a child, just after the fork. Nothing runs until it yields, which `subprocess` never does."""
    for each in list(_running):
        if each is not sys.modules["gevent"].getcurrent():
            _inherited.add(each)
            each.kill(block=False)
    if _inherited:
        greenlet = sys.modules["greenlet"]
        greenlet.settrace(functools.partial(_on_switch, greenlet.gettrace()))


def _on_switch(former: Callable[[str, Any], object] | None, event: str, pair: tuple[Any, Any]) -> None:
    _hidden_sockets.close()
    if former:
        former(event, pair)
    if pair[1] in _inherited:
        _hide_sockets()
    elif not _inherited and getattr(sys.modules["greenlet"].gettrace(), "func", None) is _on_switch:
        sys.modules["greenlet"].settrace(former)


def _hide_sockets() -> None:
    dead = os.open(os.devnull, os.O_RDONLY)
    _hidden_sockets.callback(_close, dead)
    for number in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # the listing's own descriptor is closed by now
            if number > 2 and stat.S_ISSOCK(os.fstat(number).st_mode):
                _hidden_sockets.callback(_restore, number, os.dup(number), dead, os.get_inheritable(number))
                os.dup2(dead, number, inheritable=False)


def _restore(number: int, socket: int, dead: int, inheritable: bool) -> None:
    with contextlib.suppress(OSError):  # the greenlet may have closed it
        if os.path.sameopenfile(number, dead):
            os.dup2(socket, number, inheritable)
    _close(socket)


def _close(number: int) -> None:
    sys.modules["gevent.monkey"].get_original("os", "close")(number)  # gevent's own may yield to the hub
