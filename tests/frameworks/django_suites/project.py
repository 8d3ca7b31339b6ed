"""Django's settings for the suites, each of which test_django.py runs in a process of its own."""

import os
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.urls import clear_url_caches, path

from tests.frameworks.database import Database
from warmer import transactions

database = Database(os.environ["SUITE_DATABASE"])
urlpatterns = []


def configure(connection=(), **extra):
    url = urlsplit(database.url)
    server = {"NAME": url.path[1:], "HOST": url.hostname, "PORT": url.port, "USER": url.username}
    transactions.install()  # as an app's first `@cached` does, at import
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **server, **dict(connection)}},
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["*"],
        SECRET_KEY="suite",
        TIME_ZONE="UTC",
        **extra,
    )
    django.setup()


def route(**views):
    """From now on, each view is at /its-name."""
    urlpatterns[:] = [path(name, view) for name, view in views.items()]
    clear_url_caches()
