"""Readers in the test's process that stand for processes of their own."""

from dataclasses import replace

from warmer.config import RedisSettings


class _AnotherRedis(RedisSettings):
    """The same server, under settings that equal no others."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__


def apart(reader):
    """Before its first use: the reader shares no connection, local cache or flight with any other."""
    reader.schedule = replace(reader.schedule, redis=_AnotherRedis(**vars(reader.schedule.redis)))
    return reader
