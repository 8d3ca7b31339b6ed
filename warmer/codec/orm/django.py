"""Instances of Django's models, with whatever was loaded onto them."""

import sys
from contextlib import suppress
from typing import Any

from warmer.codec.limits import Misfit, NotPlain
from warmer.codec.orm import django_prefetch
from warmer.codec.orm.base import Orm, Prepare, prepared_attributes, unstorable
from warmer.keys.standins import is_a

_BASE = "django.db.models.base"


class DjangoModels(Orm):
    name = "django"

    def owns(self, cls: type) -> bool:
        return _BASE in sys.modules and issubclass(cls, getattr(sys.modules[_BASE], "Model", ()))

    def label(self, cls: Any) -> str:
        return str(cls._meta.label_lower)

    def find(self, label: str) -> Any:
        app, name = label.split(".")
        return sys.modules["django.apps"].apps.all_models.get(app, {})[name]

    def columns(self, cls: Any) -> list[tuple[str, str]]:
        fields = cls._meta.concrete_fields if hasattr(cls, "_meta") else ()
        return [(field.attname, field.get_internal_type()) for field in fields]

    def take_apart(self, instance: Any, prepare: Prepare) -> tuple[list[Any], list[Any]]:
        attributes = dict(vars(instance))
        state = attributes.pop("_state")
        attributes.pop("_prefetched_objects_cache", None)
        plain, converted = {}, {}
        for field in instance._meta.concrete_fields:
            if (name := field.attname) in attributes:  # or else it is deferred
                value = _stored(attributes.pop(name))
                try:
                    plain[name] = prepare(value)
                except NotPlain:
                    converted[name] = _converted(instance, field, value, prepare)
        rebuilt = []

        def is_set_by_constructor(name: str) -> bool:
            rebuilt.append(_constructed(type(instance), state.db, vars(instance)))
            return type(vars(rebuilt[-1]).get(name)) is type(attributes[name])

        extras = prepared_attributes(instance, attributes, prepare, is_set_by_constructor)
        links = [extras, prepare(dict(state.fields_cache)), prepare(django_prefetch.take_apart(instance))]
        return [state.db, state.adding, bool(rebuilt), plain, converted], links

    def create(self, cls: Any, row: list[Any]) -> Any:
        db, adding, construct, values, converted = row
        for name, (from_database, data) in converted.items():
            values[name] = _restored(cls._meta.get_field(name), db, from_database, data)
        if construct:
            instance = _constructed(cls, db, values)
        else:  # a constructor and its signals may query, or change the values
            instance = object.__new__(cls)
            vars(instance)["_state"] = sys.modules[_BASE].ModelState()
        vars(instance).update(values)
        instance._state.db, instance._state.adding = db, adding
        return instance

    def link(self, instance: Any, links: list[Any]) -> None:
        extras, related, prefetched = links
        vars(instance).update(extras)
        if related:
            instance._state.fields_cache.update(related)
        if prefetched:
            django_prefetch.restore(instance, prefetched)


def _stored(value: Any) -> Any:
    """A file field makes its file again from the name."""
    if is_a(value, "django.db.models.fields.files", "FieldFile"):
        if not value._committed:
            raise Misfit("it has a file that is not saved yet (save the instance first)")
        return value.name
    return bytes(value) if type(value) is memoryview else value


def _constructed(cls: Any, db: str | None, values: dict[str, Any]) -> Any:
    """An instance as a query makes it, with the helpers that its `__init__` attaches."""
    names = [field.attname for field in cls._meta.concrete_fields if field.attname in values]
    return cls.from_db(db, names, [_stored(values[name]) for name in names])


def _converted(instance: Any, field: Any, value: Any, prepare: Prepare) -> list[Any]:
    """A custom field's object is stored as the field gives it to the database, if the field can undo that."""
    for from_database in (False, True):
        with suppress(Exception):
            data = field.get_prep_value(value)
            restored = _restored(field, instance._state.db, from_database, data)
            if type(restored) is type(value) and field.get_prep_value(restored) == data:
                return [from_database, prepare(data)]
    raise unstorable(instance, field.name, value, "defer() that field, or return plain data")


def _restored(field: Any, db: str | None, from_database: bool, data: Any) -> Any:
    if from_database:
        return field.from_db_value(data, None, sys.modules["django.db"].connections[db or "default"])
    return field.to_python(data)
