"""Reads a value that holds ORM instances: a table of them, and the value, which refers to them by number."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from msgspec import Raw
from msgspec.msgpack import Decoder

from warmer.codec.limits import Misfit
from warmer.codec.orm import ORMS, Orm

_sections = Decoder(tuple[list[tuple[str, str, str]], Raw, Raw, Raw]).decode
_table: ContextVar[list[Any]] = ContextVar("warmer_instances")


def read_table(body: memoryview, unpack: Callable[[Any], Any]) -> Any:
    described, rows, links, value = _sections(body)
    models = [_model(*each) for each in described]
    orms, instances = [], []
    for number, row in unpack(rows):
        orm, cls = models[number]
        orms.append(orm)
        instances.append(orm.create(cls, row))
    token = _table.set(instances)
    try:
        for orm, instance, its_links in zip(orms, instances, unpack(links), strict=True):
            orm.link(instance, its_links)
        return unpack(value)
    finally:
        _table.reset(token)


def read_reference(body: memoryview) -> Any:
    return _table.get()[int.from_bytes(body)]


def _model(library: str, label: str, layout: str) -> tuple[Orm, Any]:
    orm = ORMS[library]
    try:
        cls = orm.find(label)
    except LookupError:
        raise Misfit(f"it needs the model {label}, which this process has not loaded") from None
    if orm.layout(cls) != layout:
        raise Misfit(f"the fields of {label} have changed since it was stored")
    return orm, cls
