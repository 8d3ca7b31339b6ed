"""The schema that django-tenants has made active."""

import asyncio
import sys
import weakref
from contextvars import ContextVar
from typing import Any

from warmer.transactions.patching import before, guarded

# An async view's queries run on another thread's connection, which is also where the middleware set the
# tenant. The event loop's own connection knows nothing of it, but asgiref carries this across.
_switched: ContextVar[weakref.ref[Any] | None] = ContextVar("warmer_tenant_connection", default=None)


def active_schema() -> str | None:
    """None without django-tenants, and "" in the public schema."""
    if "django_tenants" not in sys.modules:
        return None
    from django.conf import settings
    from django.db import connections

    if not settings.configured:
        return None
    public = getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    schema: str | None = getattr(connections[_tenant_alias()], "schema_name", None)
    if _in_event_loop() and (reference := _switched.get()) and (database := reference()):
        schema = schema if database.schema_name == public else database.schema_name
    return "" if schema == public else schema


def hook() -> None:
    before(sys.modules["django_tenants.postgresql_backend.base"].DatabaseWrapper, "set_tenant", _on_switch)


@guarded
def _on_switch(database: Any, *_: Any, **__: Any) -> None:
    is_being_made = database.schema_name is None
    if not is_being_made and database.alias == _tenant_alias() and not _in_event_loop():
        _switched.set(weakref.ref(database))


def _tenant_alias() -> str:
    from django.conf import settings

    return getattr(settings, "TENANT_DB_ALIAS", "default")


def _in_event_loop() -> bool:
    return asyncio._get_running_loop() is not None
