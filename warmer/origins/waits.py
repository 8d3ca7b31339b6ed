"""Which loads and event loops of this process are waiting for which keys, and so, for which other loads."""

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager

from warmer.origins.scope import Scope
from warmer.threads import ProcessLock, after_fork

_Waits = dict[object, tuple[Scope, Container[str]]]

_waits: dict[str, dict[str, _Waits]] = {}  # by cache and key
_blocked_loops: dict[object, tuple[str, Container[str]]] = {}  # with the cache and keys that each waits for
_lock = ProcessLock()
after_fork(_waits.clear)  # the threads that waited are gone, and so are their slots


@contextmanager
def waiting(scope: Scope, cache: str, texts: Collection[str]) -> Iterator[None]:
    """A load waits for each of these keys until the block ends, or the key is taken out of `texts`."""
    token, listed = object(), list(texts)
    try:
        with _lock():
            for text in listed:
                _waits.setdefault(cache, {}).setdefault(text, {})[token] = scope, texts
        yield
    finally:
        with _lock():
            by_text = _waits.get(cache, {})
            for text in listed:
                by_text.get(text, {}).pop(token, None)
                if not by_text.get(text):
                    by_text.pop(text, None)
            if not by_text:
                _waits.pop(cache, None)


@contextmanager
def blocking(loop: object, cache: str, texts: Container[str]) -> Iterator[None]:
    """A sync read waits for these keys on an event loop's thread, so the loop stands still."""
    _blocked_loops[loop] = cache, texts
    try:
        yield
    finally:
        _blocked_loops.pop(loop, None)


def is_blocked_for(loop: object, load: Scope) -> bool:
    """Whether an event loop stands still until this load ends, perhaps through others."""
    if not (wanted := _blocked_loops.get(loop)):
        return False
    (cache, texts), seen, unseen = wanted, set(), [load]
    while unseen:
        if (scope := unseen.pop()) in seen:
            continue
        if scope.cache == cache and any(text in texts for text in scope.texts):
            return True
        seen.add(scope)
        unseen += _waiters(scope.cache, scope.texts)
    return False


def any_waits(cache: str) -> bool:
    return cache in _waits


def slot_holders(origin: str, cache: str, texts: Iterable[str]) -> list[Scope]:
    """The nearest loads that hold a slot of the origin and wait for these keys, perhaps through others."""
    holders, seen, unseen = [], set(), _waiters(cache, texts)
    while unseen:
        if (scope := unseen.pop()) in seen or not scope.is_open:
            continue
        seen.add(scope)
        if scope.origin == origin:
            holders.append(scope)
        elif scope.texts:
            unseen += _waiters(scope.cache, scope.texts)
        elif scope.parent:  # a key set's function runs on its parent's permit
            unseen.append(scope.parent)
    return holders


def _waiters(cache: str, texts: Iterable[str]) -> list[Scope]:
    by_text = _waits.get(cache, {})
    return [
        scope for text in texts for scope, wanted in list(by_text.get(text, {}).values()) if text in wanted
    ]
