"""The name and the JSON under which each of a cache's values is published."""

import logging
import time

from warmer.codec import Codec
from warmer.codec.json import to_json
from warmer.config import CacheSettings
from warmer.errors import InvalidKey, InvalidValue
from warmer.keys.published import PublishedNames
from warmer.store.entry import Entry

log = logging.getLogger("warmer")

_WARN_EVERY = 60.0


class JsonPublication:
    """A value that cannot be published is still stored for warmer's own readers."""

    def __init__(self, cache: CacheSettings, template: str, codec: Codec) -> None:
        self._cache = cache
        self._codec = codec
        self._names = PublishedNames(template, cache.key)
        self._warn_at = 0.0

    def name(self, text: str) -> str | None:
        try:
            return self._names.of(self._cache.key.parse(text))
        except InvalidKey:  # another revision's, with other key fields
            return None

    def body(self, text: str, entry: Entry) -> bytes | None:
        if entry.absent:
            return None
        try:
            if self.name(text) is None:
                raise InvalidValue("its key holds a character that separates the parts of `publish`")
            return to_json(self._codec.decode(entry.payload))
        except InvalidValue as error:
            if time.monotonic() >= self._warn_at:
                self._warn_at, name = time.monotonic() + _WARN_EVERY, self._cache.name
                extra = {"event": "not_published", "cache": name}
                log.warning("A value of %s is not published: %s", name, error, extra=extra)
            return None
