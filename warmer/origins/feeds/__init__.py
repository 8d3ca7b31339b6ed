"""A database's committed changes: the triggers that record them, and reading them back."""

from dataclasses import replace

from warmer.config.settings import OriginSettings
from warmer.origins.feeds.feed import Batch, Feed, Joined
from warmer.origins.feeds.postgres.feed import PostgresFeed
from warmer.origins.feeds.sqlite.feed import SqliteFeed
from warmer.origins.postgres import Postgres
from warmer.origins.sql import open_database
from warmer.origins.sqlite import Sqlite
from warmer.origins.usercode import misconfigured

__all__ = ["Batch", "Feed", "Joined", "open_feed"]


def open_feed(origin: OriginSettings, bound: int | None = None) -> Feed:
    """Opens no connection. `bound` replaces the default number of entries that the change table may hold."""
    url = (origin.follow and origin.follow.url) or origin.url
    database = open_database(replace(origin, url=url, concurrency=2))
    if isinstance(database, Postgres):
        return PostgresFeed(database, bound)
    if isinstance(database, Sqlite):
        return SqliteFeed(database, bound)
    raise misconfigured(f"origin {origin.name!r}: only PostgreSQL and SQLite can be followed")
