"""Instances of SQLAlchemy's mapped classes. They come back detached, as from a session that has closed."""

import sys
from collections.abc import Mapping
from typing import Any

from warmer.codec.limits import Misfit, NotPlain
from warmer.codec.orm.base import Orm, Prepare, prepared_attributes, unstorable
from warmer.keys.classes import label, labelled
from warmer.keys.standins import is_a

_ORM = "sqlalchemy.orm"
_STATE = "_sa_instance_state"


class SqlAlchemyModels(Orm):
    name = "sqlalchemy"

    def owns(self, cls: type) -> bool:
        return hasattr(cls, "_sa_class_manager")

    def label(self, cls: Any) -> str:
        return label(cls)

    def find(self, label: str) -> Any:
        if not self.owns(cls := labelled(label)):
            raise LookupError(label)
        return cls

    def columns(self, cls: Any) -> list[tuple[str, str]]:
        columns = cls._sa_class_manager.mapper.columns
        return [(str(name), type(column.type).__name__) for name, column in columns.items()]

    def take_apart(self, instance: Any, prepare: Prepare) -> tuple[list[Any], list[Any]]:
        state = vars(instance)[_STATE]
        mapper = state.mapper
        _refresh(instance, state)
        columns, related, others = {}, {}, {}
        for key, value in list(vars(instance).items()):
            name = str.__str__(key)
            if name in mapper.column_attrs:
                try:
                    columns[name] = prepare(_untracked(value))
                except NotPlain:
                    raise unstorable(instance, name, value, "defer() it, or return plain data") from None
            elif name in mapper.relationships:
                if mapper.relationships[name].uselist:
                    value = list(value.values() if isinstance(value, Mapping) else value)
                related[name] = prepare(value)
            elif (
                name != _STATE and name not in mapper.composites and not name.startswith("_AssociationProxy")
            ):
                others[name] = value
        extras = prepared_attributes(instance, others, prepare, lambda name: False)
        return [state.key is not None, columns], [extras, related]

    def create(self, cls: Any, row: list[Any]) -> Any:
        saved, columns = row
        orm = sys.modules[_ORM]
        instance = orm.class_mapper(cls).class_manager.new_instance()
        vars(instance).update(columns)
        if saved:  # so that what was not loaded raises, rather than passing for None or an empty list
            orm.make_transient_to_detached(instance)
        return instance

    def link(self, instance: Any, links: list[Any]) -> None:
        extras, related = links
        for name, value in related.items():
            sys.modules[_ORM].attributes.set_committed_value(instance, name, value)
        state = vars(instance)[_STATE]
        state.manager.dispatch.load(state, None)  # as Session.merge does: mutable columns and composites
        vars(instance).update(extras)

    def from_columns(self, cls: Any, columns: dict[str, Any]) -> Any:
        """An instance of which no more is known. It counts as saved if it has a primary key."""
        mapper = sys.modules[_ORM].class_mapper(cls)
        instance = self.create(cls, [None not in map(columns.get, _key_names(mapper)), columns])
        self.link(instance, [{}, {}])
        return instance

    def has_relations(self, instance: Any) -> bool:
        return any(name in vars(instance) for name in vars(instance)[_STATE].mapper.relationships.keys())  # noqa: SIM118


def _key_names(mapper: Any) -> list[str]:
    return [mapper.get_property_by_column(column).key for column in mapper.primary_key]


def _refresh(instance: Any, state: Any) -> None:
    """A commit expires the columns, which the caller's first use would have loaded again."""
    if not state.expired_attributes:
        return
    for column in state.mapper.column_attrs:
        if state.persistent and column.key in state.expired_attributes and not column.deferred:
            getattr(instance, column.key)
    if state.key is not None and not all(name in vars(instance) for name in _key_names(state.mapper)):
        raise Misfit(f"this {type(instance).__qualname__} has expired (refresh it before its session closes)")


def _untracked(value: Any) -> Any:
    if is_a(value, "sqlalchemy.ext.mutable", "Mutable"):
        return next((base(value) for base in (dict, list, set) if isinstance(value, base)), value)
    return value
