"""Checks the templates under which caches are published."""

from collections.abc import Iterable, Mapping

from warmer.config.settings import CacheSettings, RedisSettings
from warmer.config.shapes import Section
from warmer.config.templates import check_templates
from warmer.keys import template_fields
from warmer.keys.published import PublishedNames

_LONGEST = 200


def check_published(
    caches: Mapping[str, CacheSettings | None],
    sections: Iterable[tuple[str, Section]],
    redis: RedisSettings,
    namespace: str,
) -> None:
    earlier: dict[str, PublishedNames] = {}
    for name, section in sections:
        if (cache := caches[name]) and (names := _names(cache, section)):
            shared = next((other for other, its in earlier.items() if names.may_equal(its)), None)
            if redis.kind == "cluster":
                problem = "on a Redis Cluster, a published key cannot be written in one step with its entry"
                section.fault("publish", problem, "use a single Redis or Sentinel, or remove `publish`")
            elif names.may_begin_with(f"{namespace}:"):
                problem = f"`publish` could name one of warmer's own keys, which begin with {namespace}:"
                section.fault("publish", problem, "begin it with other text, or choose another `namespace`")
            elif shared:
                problem = f"`publish` could name a key that the cache {shared} publishes"
                section.fault("publish", problem, "give each cache a prefix of its own")
            earlier[name] = names


def _names(cache: CacheSettings, section: Section) -> PublishedNames | None:
    if cache.publish is None:
        return None
    check_templates(section, "publish", [cache.publish], cache.key)
    try:
        if not set(template_fields(cache.publish)) <= set(cache.key.names):
            return None
    except ValueError:
        return None
    try:
        if len(cache.publish) > _LONGEST:
            raise ValueError(f"it is longer than {_LONGEST} characters")
        return PublishedNames(cache.publish, cache.key)
    except ValueError as error:
        example = ":".join([cache.name, *(f"{{{field}}}" for field in cache.key.names)])
        section.fault("publish", f"`publish` cannot be used: {error}", f'write it like "{example}"')
        return None
