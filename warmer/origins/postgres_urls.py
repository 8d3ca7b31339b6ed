"""An app's PostgreSQL URL, which may be written for asyncpg, in the terms of psycopg and libpq."""

import math
from typing import Any

from sqlalchemy import URL

# None is for those that concern only asyncpg.
_OPTIONS = {
    "ssl": "sslmode",
    "timeout": None,
    "command_timeout": None,
    "async_fallback": None,
    "statement_cache_size": None,
    "prepared_statement_cache_size": None,
    "max_cached_statement_lifetime": None,
    "max_cacheable_statement_size": None,
}
_SSL_MODES = {"true": "require", "false": "disable"}


def for_libpq(url: URL) -> URL:
    query = {name: value for given, value in url.query.items() if (name := _OPTIONS.get(given, given))}
    if isinstance(mode := query.get("sslmode"), str):
        query["sslmode"] = _SSL_MODES.get(mode.lower(), mode)
    return url.set(query=query)


def connect_arguments(url: URL, timeout: float) -> dict[str, Any]:
    """What warmer adds to the URL's own options."""
    # No prepared statements and no session settings, so that PgBouncer can be in between.
    arguments: dict[str, Any] = {"prepare_threshold": None}
    if "connect_timeout" not in url.query:
        arguments["connect_timeout"] = math.ceil(timeout)
    if "application_name" not in url.query:
        arguments["fallback_application_name"] = "warmer"
    return arguments
