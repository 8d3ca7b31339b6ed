"""Which of a session's objects were loaded before its present transaction.

The record is kept on the identity map, which `Session.close()` replaces.
"""

from typing import Any


def carry_over_all(session: Any) -> None:
    # A copy made in C: apps turn `expire_on_commit` off so that a commit need not visit each object.
    session.identity_map._warmer_carried = session.identity_map._dict.copy()


def carry_over_unexpired(session: Any) -> None:
    states = session.identity_map.all_states()
    session.identity_map._warmer_carried = {state.key: state for state in states if not state.expired}


def carry_over(session: Any, state: Any) -> None:
    _carried(session)[state.key] = state


def forget_all(session: Any) -> None:
    _carried(session).clear()


def forget(session: Any, state: Any) -> None:
    _carried(session).pop(state.key, None)


def has_carried_objects(session: Any) -> bool:
    carried = _carried(session)
    for key, state in list(carried.items()):
        if not state.expired and state.session_id == session.hash_key and state.obj() is not None:
            return True
        carried.pop(key, None)
    return False


def _carried(session: Any) -> dict[Any, Any]:
    carried: dict[Any, Any] = session.identity_map.__dict__.setdefault("_warmer_carried", {})
    return carried
