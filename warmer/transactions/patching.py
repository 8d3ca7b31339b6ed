"""Puts hooks into other libraries, so that a fault of ours never fails the app's query."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from warmer.transactions.usage import log, report_unknown

P = ParamSpec("P")
Method = Callable[..., Any]

_faulty: set[str] = set()


def guarded(hook: Callable[P, object]) -> Callable[P, None]:
    @functools.wraps(hook)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            hook(*args, **kwargs)
        except Exception:
            report_unknown()
            if hook.__qualname__ not in _faulty:
                _faulty.add(hook.__qualname__)
                log.warning("Could not follow a transaction, so a load may go unstored", exc_info=True)

    return call


def wrap(owner: type, name: str, make_wrapper: Callable[[Method], Method]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(make_wrapper(original)))


def before(owner: type, name: str, hook: Callable[..., None]) -> None:
    """Calls a guarded hook with the arguments of each call of a method."""

    def make_wrapper(original: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            hook(*args, **kwargs)
            return original(*args, **kwargs)

        return wrapper

    wrap(owner, name, make_wrapper)
