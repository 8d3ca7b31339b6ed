"""Caches that are declared in Python, where workers and tools can find them."""

import importlib
import weakref
from typing import Protocol

from warmer.config import CacheSettings, EventSettings, Schedule, add_caches, suggest
from warmer.config.search_path import search_working_directory
from warmer.errors import Fault, ScheduleError, UnknownCache, UnknownEvent
from warmer.origins import Origins, describe
from warmer.origins.batches import with_true_batches


class Declared(Protocol):
    def settings(self) -> CacheSettings:
        """Built on demand, because annotations may name classes that are defined further down."""


_declared: weakref.WeakValueDictionary[tuple[str, str], Declared] = weakref.WeakValueDictionary()


def declare(namespace: str, name: str, function: Declared) -> None:
    _declared[namespace, name] = function


def declared_names(namespace: str | None = None) -> list[str]:
    return [name for own, name in list(_declared) if namespace in (None, own)]


def discover(schedule: Schedule) -> Schedule:
    """Run `setup`, import `imports`, and add the functions that they decorated.

    A query that must run a key at a time loses its `batch`, so that plans and workers count its calls.
    """
    schedule = with_true_batches(schedule)
    if not schedule.imports:
        return schedule
    Origins(schedule).setup()
    search_working_directory()
    for module in schedule.imports:
        try:
            importlib.import_module(module)
        except Exception as error:
            problem = f"cannot import {module!r}: {describe(error, schedule)}"
            remedy = "install it, or run from the folder that holds it"
            raise ScheduleError([Fault("imports", problem, remedy)]) from error
    found = [
        each.settings() for (namespace, _), each in list(_declared.items()) if namespace == schedule.namespace
    ]
    return add_caches(schedule, [cache for cache in found if schedule.caches.get(cache.name) is not cache])


def find_cache(schedule: Schedule, name: str) -> CacheSettings:
    if name not in schedule.caches:
        raise UnknownCache(f"there is no cache {name!r}: {suggest(name, schedule.caches)}")
    return schedule.caches[name]


def find_event(schedule: Schedule, name: str) -> EventSettings:
    """One that can be triggered."""
    if name not in schedule.events:
        raise UnknownEvent(f"there is no event {name!r}: {suggest(name, schedule.events)}")
    if schedule.events[name].table:
        raise UnknownEvent(
            f"event {name!r} takes no triggers, because its times come `from` a table: insert a row there"
        )
    return schedule.events[name]
