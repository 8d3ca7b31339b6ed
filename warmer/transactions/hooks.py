"""Which hooks go with which of the app's imports."""

from warmer.transactions.django import atomic_blocks, requests, tenants
from warmer.transactions.django import connections as django_connections
from warmer.transactions.imports import ImportHooks
from warmer.transactions.sqlalchemy import connections as sqlalchemy_connections
from warmer.transactions.sqlalchemy import sessions

_hooks = ImportHooks(
    {
        "django.db.backends.base.base": django_connections.hook,
        "django.core.handlers.base": requests.hook,
        "django.test.testcases": atomic_blocks.hook,
        "django_tenants.postgresql_backend.base": tenants.hook,
        "sqlalchemy": sqlalchemy_connections.hook,
        "sqlalchemy.orm": sessions.hook,
    }
)


def install() -> None:
    """Hooks each ORM that the app has imported, and each other one as soon as the app imports it."""
    _hooks.install()
