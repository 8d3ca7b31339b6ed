"""What one schedule's workers keep current from one origin."""

import contextlib

from warmer.config import OriginSettings
from warmer.errors import WarmerError
from warmer.loading.bound import BoundCache
from warmer.loading.runtime import Runtime
from warmer.policy import following, revisions


class Subjects:
    """Two versions of a schedule that differ here have a feed each."""

    def __init__(self, runtime: Runtime, origin: OriginSettings) -> None:
        self.origin = origin
        self.caches: dict[str, BoundCache] = {}
        for cache in following.followed_caches(runtime.schedule, origin.name):
            with contextlib.suppress(WarmerError):  # its type cannot be imported, so nothing loads it either
                self.caches[cache.name] = runtime.bind(cache)
        self.by_name = {
            name: following.subject_of(cache.settings, cache.shards.definition)
            for name, cache in self.caches.items()
        }
        if origin.follow and origin.follow.tags:
            self.by_name[following.TAGS] = following.subject_of_tags(origin)
        salt = runtime.store.app(runtime.schedule).salt
        self.feed = revisions.digest(origin.name, salt, sorted(self.by_name.values()))
