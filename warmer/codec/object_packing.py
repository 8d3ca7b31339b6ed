"""Values as MessagePack, when they hold more than plain data: the kinds in `objects`, and ORM instances."""

from functools import partial
from typing import Any

from msgspec.msgpack import Ext

from warmer.codec import objects
from warmer.codec.extensions import INSTANCES, OBJECT, REFERENCE, unpack
from warmer.codec.limits import Misfit, NotPlain
from warmer.codec.orm import Orm, orm_of
from warmer.codec.packing import Walk, encode, pack_plain
from warmer.keys.standins import resolved


def pack(value: Any) -> bytes:
    try:
        return pack_plain(value)
    except NotPlain:
        return pack_objects(value)


def pack_objects(value: Any) -> bytes:
    packed = _ObjectWalk.pack(value)
    unpack(packed)  # the way back runs other libraries' code, which may fail
    return packed


class _ObjectWalk(Walk):
    def __init__(self, native: frozenset[type]) -> None:
        super().__init__(native)
        self._instances: list[tuple[Orm, Any]] = []
        self._numbers: dict[int, int] = {}
        self._alive: list[Any] = []  # the walk knows containers by id, which a freed one would pass on
        self._in_row = False

    def whole(self, value: Any, depth: int) -> Any:
        prepared = self.prepare(value, depth)
        if not self._instances:
            return prepared
        self._in_row = True
        models: dict[type, int] = {}
        described, rows, links = [], [], []
        for orm, instance in self._instances:  # grows as relations are met, so a long chain is not deep
            if (cls := type(instance)) not in models:
                models[cls] = len(models)
                described.append([orm.name, _label(orm, cls), orm.layout(cls)])
            row, its_links = orm.take_apart(instance, partial(self._part, depth=1))
            rows.append([models[cls], row])
            links.append(its_links)
        return Ext(INSTANCES, encode([described, rows, links, prepared]))

    def other(self, value: Any, depth: int) -> Any:
        if parts := objects.take_apart(value, any_enum=self._in_row):
            # No annotation can declare the enums in a row's columns.
            outer, self._in_row = self._in_row, self._in_row or objects.is_from_database(value)
            try:
                return Ext(OBJECT, encode([self._part(part, depth) for part in parts]))
            finally:
                self._in_row = outer
        if orm := orm_of(type(value)):
            number = self._numbers.setdefault(id(value), len(self._instances))
            if number == len(self._instances):
                self._instances.append((orm, value))
            return Ext(REFERENCE, number.to_bytes(4))
        if (said := resolved(value)) is not value:
            return self._part(said, depth)
        return super().other(value, depth)

    def _part(self, part: Any, depth: int) -> Any:
        if type(part) is str or type(part) is bytes:
            self.spend(len(part))
        self._alive.append(part)
        return self.prepare(part, depth)


def _label(orm: Orm, cls: type) -> str:
    label = orm.label(cls)
    try:
        if orm.find(label) is cls:
            return label
    except LookupError:
        pass
    raise Misfit(f"the model {cls.__qualname__} is not the one that the app has loaded (return plain data)")
