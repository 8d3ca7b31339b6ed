"""Forms of pydantic models. Imported only once a model has been declared, so pydantic is loaded already."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, PydanticUserError, RootModel, TypeAdapter, ValidationError

from warmer.codec.forms import Form
from warmer.codec.limits import Misfit
from warmer.codec.records import EXACT, Record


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


class ModelRecord(Record):
    """Stored by field name, whatever the aliases. Computed fields and private attributes are left out."""

    cls: type[BaseModel]
    runs_user_code = True

    def __init__(self, cls: type[BaseModel], form_of: Callable[[Any], Form]) -> None:
        cls.model_rebuild(raise_errors=False)
        fields = {}
        for name, field in cls.model_fields.items():
            try:
                fields[name] = form_of(field.annotation)
            except Misfit as misfit:
                try:
                    fields[name] = Adapted(field.annotation)
                except PydanticUserError:
                    raise misfit.under(f".{name}") from None
        super().__init__(
            cls, fields, frozenset(n for n, field in cls.model_fields.items() if field.is_required())
        )
        self._root = issubclass(cls, RootModel)
        self._options: dict[str, Any] = {"strict": False, "by_alias": True, "by_name": True}
        if cls.model_config.get("extra") == "forbid":
            self._options["extra"] = "ignore"

    def values(self, instance: Any) -> dict[str, Any]:
        return {**(instance.model_extra or {}), **super().values(instance)}

    def stored(self, data: dict[str, Any]) -> Any:
        return data["root"] if self._root else data

    def restore(self, values: dict[str, Any]) -> Any:
        instance = self.cls.model_construct(**values)
        instance.__dict__.update(values)  # model_construct reads aliases first, and runs model_post_init
        return instance

    def load(self, data: Any) -> Any:
        if type(data) is dict and EXACT in data:
            instance = super().load(data)
            if instance.model_extra is not None:
                instance.model_extra.update({n: data[n] for n in data if n not in self.fields and n != EXACT})
            return instance
        try:
            return self.cls.model_validate(data, **self._options)
        except ValidationError as error:
            first = error.errors()[0]
            misfit = Misfit(
                f"{self.cls.__qualname__} refused it: {first['type']} (change the value or the model)"
            )
            for step in reversed(first["loc"]):
                misfit.under(f".{step}" if str(step).isidentifier() else "[...]")
            raise misfit from None
        except Exception as error:
            raise self.rejection(error) from None
