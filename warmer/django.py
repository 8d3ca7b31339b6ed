"""Hooks for loaders that use Django's ORM.

setup: warmer.django:setup
around_load: warmer.django:around_load
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_loading = ContextVar("warmer_django_loading", default=False)


def setup() -> None:
    """Sets Django up from `DJANGO_SETTINGS_MODULE`, unless this process already has."""
    import django
    from django.apps import apps

    # Not `apps.ready`: an AppConfig.ready() may read a cache, and setting up is not reentrant.
    if not apps.models_ready:
        django.setup()


@contextmanager
def around_load() -> Iterator[None]:
    """Does for a load what Django does for a request: drops broken and expired connections."""
    if _loading.get():  # the outer loader is still using them
        yield
        return
    _close_old_connections()
    _loading.set(True)
    try:
        yield
    finally:
        _loading.set(False)
        _close_old_connections()


def _close_old_connections() -> None:
    from django.db import connections

    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:  # closing would abort the caller's transaction
            connection.close_if_unusable_or_obsolete()
