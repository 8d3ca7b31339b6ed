"""Run by test_django.py, in a process of its own."""

import asyncio
import os
from urllib.parse import urlsplit

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection, transaction

from warmer.transactions import active_schema, install, watch

URL = urlsplit(os.environ["SUITE_DATABASE"])
APPS = ["django_tenants", "django.contrib.contenttypes"]

install()
settings.configure(
    DATABASES={
        "default": {
            "ENGINE": "django_tenants.postgresql_backend",
            "NAME": URL.path[1:],
            "HOST": URL.hostname,
            "PORT": URL.port,
            "USER": URL.username,
        }
    },
    DATABASE_ROUTERS=["django_tenants.routers.TenantSyncRouter"],
    INSTALLED_APPS=APPS,
    SHARED_APPS=APPS,
    TENANT_APPS=APPS[1:],
    TENANT_MODEL="shop.Tenant",
    PUBLIC_SCHEMA_NAME="shared",
)
django.setup()

from django_tenants.utils import schema_context  # noqa: E402 - it reads the settings


def test_the_public_schema_is_empty_and_a_tenants_is_its_name():
    assert active_schema() == ""
    with schema_context("acme"):
        assert active_schema() == "acme"
    assert active_schema() == ""


def test_an_async_view_has_the_schema_that_its_queries_will_use():
    async def request():
        await sync_to_async(lambda: connection.set_schema("acme"))()  # as the middleware does
        await sync_to_async(lambda: connection.schema_name, thread_sensitive=False)()
        inside = active_schema()
        await sync_to_async(lambda: connection.set_schema_to_public())()
        return inside, active_schema()

    assert asyncio.run(request()) == ("acme", "")


def test_setting_the_search_path_is_no_write():
    with schema_context("acme"), transaction.atomic():
        with watch() as usage, connection.cursor() as cursor:
            cursor.execute("SELECT 1")
        assert not usage.uncommitted
