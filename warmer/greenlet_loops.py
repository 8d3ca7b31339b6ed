"""Gives a greenlet an asyncio of its own, as a real thread has.

asyncio has one running loop for each real thread. Under gevent every other greenlet would seem to be inside
that loop, so it could start none of its own, and Django would refuse its queries.
"""

import asyncio
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple


class _State(NamedTuple):
    """What asyncio keeps for a thread."""

    loop: asyncio.AbstractEventLoop | None = None
    task: "asyncio.Task[Any] | None" = None
    hooks: tuple[Any, ...] = (None, None)


# While a greenlet runs, this is the others' state. Otherwise it is its own.
_aside: "weakref.WeakKeyDictionary[Any, _State]" = weakref.WeakKeyDictionary()


def isolate(greenlet: Any) -> None:
    """It is the present one, or has not begun."""
    gevent = sys.modules["gevent"]
    _trace_switches(gevent.get_hub())
    if greenlet not in _aside:
        _aside[greenlet] = _swap(_State()) if greenlet is gevent.getcurrent() else _State()


@functools.cache
def _trace_switches(_hub: object) -> None:
    """Once for each real thread."""
    greenlet = sys.modules["greenlet"]
    greenlet.settrace(functools.partial(_on_switch, greenlet.gettrace()))


def _on_switch(former: Callable[[str, Any], object] | None, event: str, pair: tuple[Any, Any]) -> None:
    for each in pair:
        if each in _aside:
            _aside[each] = _swap(_aside[each])
    if former:
        former(event, pair)


def _swap(new: _State) -> _State:
    loop = asyncio._get_running_loop()
    old = _State(loop, asyncio.current_task(loop) if loop else None, tuple(sys.get_asyncgen_hooks()))
    if old.loop and old.task:
        asyncio._leave_task(old.loop, old.task)
    asyncio._set_running_loop(new.loop)
    if new.loop and new.task:
        asyncio._enter_task(new.loop, new.task)
    sys.set_asyncgen_hooks(*new.hooks)
    return old
