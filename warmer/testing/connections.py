"""Django's connections on the thread of a background load, which may have borrowed the test's."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def without_tenant() -> Iterator[None]:
    """In production the load has a connection of its own, which django-tenants puts in the public schema."""
    with ExitStack() as undo:
        for database in _databases():
            if hasattr(database, "set_schema_to_public"):
                undo.callback(database.set_tenant, database.tenant, database.include_public_schema)
                database.set_schema_to_public()
        yield


def close_connections() -> None:
    """Once the borrowed ones are given back. PostgreSQL drops no test database that has a connection."""
    for database in _databases():
        database.close()


def _databases() -> list[Any]:
    if "django.db.backends.base.base" not in sys.modules:
        return []
    from django.conf import settings
    from django.db import connections

    return list(connections.all(initialized_only=True)) if settings.configured else []
