"""A cache's settings, bound to its codec and to its place in Redis."""

import contextlib
import hashlib
from collections.abc import Callable, Collection
from typing import Any

from warmer.codec import Codec, make_codec
from warmer.config import CacheSettings, HttpLoader, PythonLoader, SqlLoader
from warmer.errors import ABSENT, InvalidKey, InvalidValue
from warmer.keys import Key
from warmer.origins import Origins, resolve
from warmer.policy import timing
from warmer.store import entry as flags
from warmer.store.connection.link import Link
from warmer.store.entries import Entries
from warmer.store.entry import Entry
from warmer.store.index import Index
from warmer.store.layout import Layout
from warmer.store.shards import Shards


def fingerprint(cache: CacheSettings, codec: Codec) -> bytes:
    """Differs when two deployments would give different values for one key.

    Addresses and timings are left out: changing those must not make the cache cold.
    """
    loader = cache.loader
    if isinstance(loader, PythonLoader):
        parts: list[Any] = ["python", loader.function if isinstance(loader.function, str) else ""]
    elif isinstance(loader, SqlLoader):
        parts = ["sql", loader.query.strip(), loader.many]
    else:
        parts = ["http", loader.method, loader.path, loader.body, list(loader.select)]
    described = repr([*parts, cache.key.shape, cache.version, codec.shape, list(cache.tags)])
    return hashlib.sha256(described.encode()).digest()[:6]


class BoundCache:
    def __init__(self, cache: CacheSettings, link: Link, layout: Layout, origins: Origins, me: str) -> None:
        self.settings = cache
        self.name = cache.name
        self._origins = origins
        if isinstance(cache.type, str) or isinstance(cache.codec, str):
            origins.setup()
        self.codec = make_codec(_object(cache.type), _object(cache.codec))
        self.definition = fingerprint(cache, self.codec)
        self.shards = shards = Shards(link, layout, cache, self.definition, me, self.tags)
        self.entries = Entries(shards)
        self.index = Index(shards)
        self.revalidates = isinstance(cache.loader, HttpLoader)
        self.load_time = 0.0
        self.complained_at = 0.0
        # Encode the instances that the cache's own codec has no type for.
        self.spare_codecs: list[Codec] = []
        self._validate: Callable[[Any], Any] | None = None
        self._prepared = False

    def tags(self, text: str) -> list[str]:
        if not self.settings.tags:
            return []
        schema = self.settings.key
        key = schema.parse(text)
        return [flags.ANY_TAG, *(schema.render(template, key) for template in self.settings.tags)]

    def parse(self, texts: Collection[str]) -> dict[str, Key]:
        """Keys from Redis, less those of a deployment with other key fields."""
        parse = self.settings.key.parse
        try:
            return {text: parse(text) for text in texts}
        except InvalidKey:
            keys = {}
            for text in texts:
                with contextlib.suppress(InvalidKey):
                    keys[text] = parse(text)
            return keys

    def prepare(self) -> None:
        """Import what a load needs."""
        if self._prepared:
            return
        cache = self.settings
        self._origins.prepare(cache)
        self.prepare_values()
        if not self.codec.shape and (annotated := self._origins.result_type(cache)) is not None:
            with contextlib.suppress(InvalidValue):  # the values may still be plain ones
                self.spare_codecs.append(make_codec(annotated))
        self._prepared = True

    def prepare_values(self) -> None:
        """Import what `entry` needs."""
        if self.settings.validate is not None and not self._validate:
            self._origins.setup()
            self._validate = resolve(self.settings.validate)

    def entry(self, text: str, value: Any, loaded_at: float, margin: float) -> Entry:
        """Raises InvalidValue."""
        if value is ABSENT:
            expires_at = loaded_at + timing.lifetime(self.settings, text, absent=True)
            return Entry(b"", flags.ABSENT, loaded_at, loaded_at, expires_at, 0.0)
        if self._validate:
            self._check(value)
        expires_at = loaded_at + timing.lifetime(self.settings, text)
        try:
            payload = self.codec.encode(value)
        except InvalidValue:
            if self.codec.shape or not self.spare_codecs:
                raise
            payload = self._encode_typed(value)
        return tuple.__new__(Entry, (payload, 0, loaded_at, loaded_at, expires_at, margin, b"", None))

    def _encode_typed(self, value: Any) -> bytes:
        *others, first = reversed(self.spare_codecs)
        for codec in others:
            with contextlib.suppress(InvalidValue):
                return codec.encode(value)
        return first.encode(value)

    def _check(self, value: Any) -> None:
        assert self._validate
        try:
            verdict = self._validate(value)
            accepted = verdict is None or bool(verdict)
        except Exception as error:
            raise InvalidValue(f"validate rejected the value with {type(error).__name__}") from error
        if not accepted:
            raise InvalidValue("validate rejected the value")


def _object(reference: Any) -> Any:
    return resolve(reference) if isinstance(reference, str) else reference
