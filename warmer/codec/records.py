"""Forms of classes with named fields. An instance is stored as a dict of its fields.

Loading calls the class, as it must for a row that came from SQL. But a `__post_init__` or a validator
that turns cents into euros has already run on an instance, and would run twice. So `dump` tries the
round trip for classes that have such code, and if the fields change, marks the dict to be restored as it is.
"""

import dataclasses
import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any, Final

from msgspec import Struct, structs

from warmer.codec.conversions import as_dict
from warmer.codec.extensions import unpack
from warmer.codec.forms import Form
from warmer.codec.limits import Misfit
from warmer.codec.object_packing import pack
from warmer.codec.objects import is_row

EXACT: Final = "$exact"


class Record(Form):
    """A TypedDict, and the base of the other records."""

    cls: type[Any]
    plain = False
    runs_user_code = False

    def __init__(self, cls: type[Any], fields: Mapping[str, Form], required: frozenset[str]) -> None:
        self.cls, self.fields, self.required = cls, fields, required
        self.shape = (
            f"{cls.__qualname__}{{{','.join(f'{name}:{form.shape}' for name, form in fields.items())}}}"
        )
        self._loaders = [
            (name, form.cls if form.is_leaf else None, form.load) for name, form in fields.items()
        ]
        self._dumpers = [
            (name, form.convert if form.plain else form.dump)
            for name, form in fields.items()
            if form.converts or not form.plain
        ]

    def values(self, instance: Any) -> dict[str, Any]:
        return {name: getattr(instance, name) for name in self.fields}

    def build(self, values: dict[str, Any]) -> Any:
        return self.cls(**values)

    def restore(self, values: dict[str, Any]) -> Any:
        """An instance that has exactly these values."""
        return self.build(values)

    def adopt(self, value: Any) -> Any:
        """Something of another class as a dict or an instance, if it can stand for one."""
        return as_dict(value)

    def dump(self, value: Any) -> Any:
        if type(value) is not dict and type(value) is not self.cls:
            value = self.adopt(value)
        if type(value) is dict:
            return self._dump_fields(dict(value))
        if type(value) is not self.cls:
            return value
        values = self.values(value)
        data = self._dump_fields(dict(values))
        if not self.runs_user_code:
            return data
        stored = self.stored(data)
        with suppress(Misfit):
            if self.values(self.load(unpack(pack(stored)))) == values:
                return stored
        return {**data, EXACT: True}

    def stored(self, data: dict[str, Any]) -> Any:
        return data

    def _dump_fields(self, values: dict[str, Any]) -> dict[str, Any]:
        for name, dump in self._dumpers:
            if name in values:
                try:
                    values[name] = dump(values[name])
                except Misfit as misfit:
                    raise misfit.under(f".{name}") from None
        return values

    def load(self, data: Any) -> Any:
        if type(data) is not dict and type(data := as_dict(data)) is not dict:
            raise self.mismatch(data)
        values = {}
        try:
            for name, leaf, load in self._loaders:
                if name in data:
                    item = data[name]
                    values[name] = item if type(item) is leaf else load(item)
                elif name in self.required:
                    raise Misfit(f"{self.cls.__qualname__} needs this field (add it, or give it a default)")
        except Misfit as misfit:
            raise misfit.under(f".{name}") from None
        try:
            return self.restore(values) if EXACT in data else self.build(values)
        except Exception as error:
            raise self.rejection(error) from None

    def rejection(self, error: Exception) -> Misfit:
        """Leaves out the error's message, which may quote the value."""
        return Misfit(f"{self.cls.__qualname__} refused its fields with {type(error).__name__}")


class TupleRecord(Record):
    def adopt(self, value: Any) -> Any:
        if is_row(value) and len(value) == len(self.fields) and not self.required <= set(value._fields):
            return dict(zip(self.fields, value, strict=True))  # such as count(*), which has no name
        return super().adopt(value)

    def load(self, data: Any) -> Any:
        if type(data) in (list, tuple) and len(data) <= len(self.fields):
            data = dict(zip(self.fields, data, strict=False))
        return super().load(data)


class _ObjectRecord(Record):
    """An ordinary object. Its constructor does not take the `_late` fields."""

    _late: list[str]

    def values(self, instance: Any) -> dict[str, Any]:
        return {name: getattr(instance, name) for name in self.fields if hasattr(instance, name)}

    def build(self, values: dict[str, Any]) -> Any:
        if not self._late:
            return self._construct(values)
        late = {name: values.pop(name) for name in self._late if name in values}
        return _assign(self._construct(values), late)

    def _construct(self, values: dict[str, Any]) -> Any:
        return self.cls(**values)

    def restore(self, values: dict[str, Any]) -> Any:
        try:
            instance = self.build(deepcopy(values))  # for attributes that are not fields
        except Exception:
            instance = object.__new__(self.cls)
        return _assign(instance, values)


class DataclassRecord(_ObjectRecord):
    def __init__(self, cls: type[Any], fields: Mapping[str, Form]) -> None:
        declared = dataclasses.fields(cls)
        missing = dataclasses.MISSING
        required = [
            f.name for f in declared if f.init and f.default is missing and f.default_factory is missing
        ]
        super().__init__(cls, fields, frozenset(required))
        self._late = [field.name for field in declared if not field.init]
        self.runs_user_code = (
            _source_of_init(cls) != "<string>"
            or hasattr(cls, "__post_init__")
            or len(cls.__dataclass_fields__) > len(declared)
        )


class AttrsRecord(_ObjectRecord):
    def __init__(self, cls: type[Any], fields: Mapping[str, Form]) -> None:
        declared, missing = cls.__attrs_attrs__, sys.modules["attr"].NOTHING
        super().__init__(cls, fields, frozenset(f.name for f in declared if f.init and f.default is missing))
        self._late = [field.name for field in declared if not field.init]
        self._parameters = {field.name: field.alias for field in declared}
        self.runs_user_code = (
            not _source_of_init(cls).startswith("<attrs generated")
            or hasattr(cls, "__attrs_post_init__")
            or any(field.converter or field.validator for field in declared)
        )

    def _construct(self, values: dict[str, Any]) -> Any:
        return self.cls(**{self._parameters[name]: value for name, value in values.items()})


def _source_of_init(cls: type[Any]) -> str:
    code = getattr(cls.__init__, "__code__", None)
    return code.co_filename if code else ""


def _assign(instance: Any, values: Mapping[str, Any]) -> Any:
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    return instance


class StructRecord(Record):
    def __init__(self, cls: type[Struct], fields: Mapping[str, Form]) -> None:
        declared = structs.fields(cls)
        super().__init__(cls, fields, frozenset(field.name for field in declared if field.required))
        self._renamed = {
            field.encode_name: field.name for field in declared if field.encode_name not in fields
        }
        self._tag_field, self._tag = cls.__struct_config__.tag_field, cls.__struct_config__.tag
        self.runs_user_code = hasattr(cls, "__post_init__")

    def load(self, data: Any) -> Any:
        if type(data) is dict:
            if self._tag_field and data.get(self._tag_field, self._tag) != self._tag:
                raise self.mismatch(data)
            if self._renamed:
                data = {self._renamed.get(name, name): item for name, item in data.items()}
        return super().load(data)

    def restore(self, values: dict[str, Any]) -> Any:
        instance = self.build(deepcopy(values))
        for name, value in values.items():
            structs.force_setattr(instance, name, value)
        return instance
