"""What an app imports: the local cache, the sync and async readers, and the decorator."""

from warmer.reader.async_cache import AsyncCache
from warmer.reader.cache import Cache
from warmer.reader.readers import AsyncReader, Reader
from warmer.reader.result import Result, Source

__all__ = ["AsyncCache", "AsyncReader", "Cache", "Reader", "Result", "Source"]
