"""Gives a background load a Flask app context of its own. Flask is never imported here."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def current_app() -> Any:
    """The app whose context the calling code is in, or None."""
    flask = sys.modules.get("flask")
    if flask and getattr(flask, "has_app_context", bool)():  # it may still be being imported
        return flask.current_app._get_current_object()
    return None


def only_app(modules: Iterable[str]) -> Any:
    """The one app that these modules hold, for a process that serves no requests. Otherwise None."""
    kind = getattr(sys.modules.get("flask"), "Flask", None)
    held = [vars(sys.modules[name]) for name in modules if kind and name in sys.modules]
    # By `type`, because `isinstance` would wake a proxy such as `current_app`.
    apps = {each for names in held for each in list(names.values()) if kind in type(each).__mro__}
    return apps.pop() if len(apps) == 1 else None


def app_context(app: Any) -> AbstractContextManager[Any]:
    return nullcontext() if app is None else app.app_context()
