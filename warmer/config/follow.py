"""Builds the `follow` settings of an origin and of a cache."""

import re
from typing import Any

from warmer.config.settings import CacheFollow, OriginFollow, OriginSettings
from warmer.config.shapes import Section
from warmer.keys import template_fields

_CAN_BE_FOLLOWED = re.compile(r"\s*(postgres|postgresql|sqlite)[+:]", re.IGNORECASE)


def origin_follow(section: Section) -> OriginFollow | None:
    if not (given := section.get("follow")):
        return None
    long = given if isinstance(given, Section) else Section(section.node, section.label, section.report)
    for url in section.get("url"), long.get("url"):
        if url and not _CAN_BE_FOLLOWED.match(url):
            remedy = "remove `follow`; an `on_change` event or `invalidate` works with any origin"
            section.fault("follow", "only PostgreSQL and SQLite can be followed", remedy)
    tags = long.get("tags")
    for table, templates in tags or ():
        try:
            for template in templates:
                template_fields(template)
        except ValueError:
            remedy = "write columns as {id}, and a literal brace as {{ or }}"
            tags.fault(table, "a tag has a malformed template", remedy)
    return OriginFollow(dict(tags or ()), **long.pick("within", "url"))


def cache_follow(section: Section, origin: OriginSettings) -> CacheFollow | None:
    """A query follows its origin unless it opts out. Any other loader has to name its tables."""
    if (given := section.get("follow")) is False or (given is None and not origin.follow):
        return None
    if not origin.follow:
        problem = f"the origin {origin.name!r} is not followed"
        section.fault("follow", problem, "name a database origin that has `follow: true`")
        return None
    values: dict[str, Any] = {"within": origin.follow.within}
    if isinstance(given, Section):
        values |= given.pick("within", "tables")
    if "sql" in section or values.get("tables"):
        return CacheFollow(**values, written=given is not None)
    if given is True or (given and given.sound("tables") and not given.misspelt):
        remedy = "write follow: {tables: [...]}, or use the tags of the origin's `follow`"
        section.fault("follow", "only a query shows which tables it reads", remedy)
    return None
