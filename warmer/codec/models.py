"""Forms of pydantic models. Imported only once a model has been declared, so pydantic is loaded already."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError

from warmer.codec.conversions import as_dict, has_items, needs_declaring
from warmer.codec.extensions import COLLECTIONS, LEAVES
from warmer.codec.forms import Form
from warmer.codec.limits import Misfit
from warmer.codec.orm import SqlAlchemyModels, orm_of
from warmer.codec.records import EXACT, Record
from warmer.keys.standins import plain

_TABLES = SqlAlchemyModels()


class Adapted(Form):
    """A field of a type that only pydantic knows, such as a URL: stored as pydantic's JSON data."""

    plain = False

    def __init__(self, annotation: Any) -> None:
        self.adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self.shape = f"pydantic{self.adapter.json_schema(mode='serialization')}"

    def dump(self, value: Any) -> Any:
        try:
            value = self.adapter.validate_python(value)
        except ValidationError:
            return value  # raw input, for the model's own validators
        data = self.adapter.dump_python(value, mode="json", by_alias=True, round_trip=True)
        if self.load(data) != value:
            raise Misfit(
                f"type {type(value).__qualname__} would not come back as it went in (use plain data)"
            )
        return data

    def load(self, data: Any) -> Any:
        try:
            return self.adapter.validate_python(data)
        except ValidationError:
            raise self.mismatch(data) from None


def _is_data(value: Any) -> bool:
    """A model that reads attributes, and has defaults for them all, would accept even a SafeString."""
    return isinstance(plain(value), (*LEAVES, *COLLECTIONS)) or has_items(value)


def _field_form(annotation: Any, form_of: Callable[[Any, bool], Form]) -> Form:
    """What pydantic can store, it stores, also where a library type has a form: shapes must not change."""
    try:
        return form_of(annotation, False)
    except Misfit:
        try:
            return Adapted(annotation)
        except PydanticUserError:
            pass
    return form_of(annotation, True)


class ModelRecord(Record):
    """Stored by field name, whatever the aliases. Computed fields and private attributes are left out."""

    cls: type[BaseModel]
    runs_user_code = True

    def __init__(self, cls: type[BaseModel], form_of: Callable[[Any, bool], Form]) -> None:
        """`form_of` takes an annotation, and whether it may name library types."""
        cls.model_rebuild(raise_errors=False)
        fields = {}
        for name, field in cls.model_fields.items():
            try:
                fields[name] = _field_form(field.annotation, form_of)
            except Misfit as misfit:
                raise misfit.under(f".{name}") from None
        super().__init__(
            cls, fields, frozenset(n for n, field in cls.model_fields.items() if field.is_required())
        )
        self._root = issubclass(cls, RootModel)
        self._options: dict[str, Any] = {"strict": False, "by_alias": True, "by_name": True}
        if cls.model_config.get("extra") == "forbid":
            self._options["extra"] = "ignore"
        self._is_table = _TABLES.owns(cls)
        self._reads_attributes = bool(cls.model_config.get("from_attributes"))

    def adopt(self, value: Any) -> Any:
        """Validated at once, while an ORM object still has its session."""
        source = as_dict(value)
        if source is value and not self._reads(value):
            return value
        options = {} if hasattr(self.cls, "__sqlmodel_relationships__") else self._options  # it takes none
        return self._validated(source, options)

    def _reads(self, value: Any) -> bool:
        if self._root:
            return any(orm_of(type(item)) for item in value) if type(value) is list else has_items(value)
        if not self._reads_attributes or orm_of(type(value)):
            return self._reads_attributes
        return not (_is_data(value) or needs_declaring(type(value)))

    def dump(self, value: Any) -> Any:
        # A dict of a table's fields would lose the relations that were loaded, and the subclass.
        if self._is_table_row(value) and (type(value) is not self.cls or _TABLES.has_relations(value)):
            return value
        return super().dump(value)

    def _is_table_row(self, value: Any) -> bool:
        return self._is_table and isinstance(value, self.cls)

    def values(self, instance: Any) -> dict[str, Any]:
        return {**(instance.model_extra or {}), **super().values(instance)}

    def stored(self, data: dict[str, Any]) -> Any:
        return data["root"] if self._root else data

    def restore(self, values: dict[str, Any]) -> Any:
        if self._is_table:
            return _TABLES.from_columns(self.cls, values)
        instance = self.cls.model_construct(**values)
        instance.__dict__.update(values)  # model_construct reads aliases first, and runs model_post_init
        return instance

    def load(self, data: Any) -> Any:
        if type(data) is dict and EXACT in data:
            instance = super().load(data)
            if instance.model_extra is not None:
                instance.model_extra.update({n: data[n] for n in data if n not in self.fields and n != EXACT})
            return instance
        if type(data) is not dict:
            if self._is_table_row(data):
                return data
            data = as_dict(data)
            if self._reads_attributes and not self._root and type(data) not in LEAVES and _is_data(data):
                raise self.mismatch(data)
        return self._validated(data, self._options)

    def _validated(self, data: Any, options: dict[str, Any]) -> Any:
        try:
            return self.cls.model_validate(data, **options)
        except ValidationError as error:
            first = error.errors()[0]
            unread = first["type"] == "model_type" and orm_of(type(first["input"]))
            remedy = "set from_attributes=True on the model" if unread else "change the value or the model"
            misfit = Misfit(f"{self.cls.__qualname__} refused it: {first['type']} ({remedy})")
            for step in reversed(first["loc"]):
                misfit.under(f".{step}" if str(step).isidentifier() else "[...]")
            raise misfit from None
        except Exception as error:
            raise self.rejection(error) from None
