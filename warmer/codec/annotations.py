"""Finds the form of a type annotation."""

import dataclasses
import enum
import inspect
import sys
import types
import typing
from collections import Counter, OrderedDict, abc, defaultdict, deque
from contextlib import suppress
from typing import Any

from msgspec import Struct

from warmer.codec import objects
from warmer.codec.containers import FixedTuple, Items, MappingForm
from warmer.codec.extensions import LEAVES
from warmer.codec.forms import Backlink, Choice, Constant, Form, Instance, Kept, Leaf, Member
from warmer.codec.limits import Misfit
from warmer.codec.orm import orm_of
from warmer.codec.records import AttrsRecord, DataclassRecord, Record, StructRecord, TupleRecord
from warmer.codec.refusals import refuse_annotation
from warmer.keys.classes import qualified_name

_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired, typing.Final)
_COLLECTIONS: dict[Any, type | None] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    abc.MutableSequence: list,
    abc.MutableSet: set,
    abc.Set: None,
    abc.Sequence: None,
    abc.Collection: None,
    abc.Iterable: None,
}
_KEPT_BASES = frozenset({"numpy.generic", "django.utils.functional.Promise"})


def form_of(annotation: Any) -> Form:
    """Raises Misfit if values of this type cannot be stored."""
    return _Scope({}, {}, libraries=True).form(annotation)


@dataclasses.dataclass(frozen=True)
class _Scope:
    """The definitions that are being read, and what their type variables stand for.

    Without `libraries`, a Counter, an attrs class or an ORM's model has no form.
    """

    enclosing: dict[Any, Backlink]
    variables: dict[Any, Form]
    libraries: bool

    def form(self, annotation: Any) -> Form:
        origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if origin is abc.Callable or not isinstance(origin, abc.Hashable):
            raise refuse_annotation(str(annotation))
        if origin in (Any, object, inspect.Signature.empty) or isinstance(origin, str | typing.ForwardRef):
            return Form()
        if isinstance(origin, typing.TypeVar):
            return self.variables.get(origin, Form())
        if origin in _WRAPPERS:
            return self.form(arguments[0] if arguments else Any)
        if isinstance(origin, typing.NewType):
            return self.form(origin.__supertype__)
        if origin is typing.Literal:
            return Constant(arguments)
        if origin in (typing.Union, types.UnionType):
            options = [self.form(option) for option in arguments if option is not type(None)]
            return Choice(options, optional=len(options) < len(arguments))
        if origin is None or origin in LEAVES:
            return Leaf(origin or type(None))
        if origin in (dict, abc.Mapping, abc.MutableMapping):
            key, item = map(self.form, arguments or (Any, Any))
            return MappingForm(key, item)
        if origin is tuple and arguments and arguments[-1] is not ...:
            return FixedTuple([self.form(argument) for argument in arguments])
        if origin in _COLLECTIONS:
            return Items(_COLLECTIONS[origin], self.form(arguments[0] if arguments else Any))
        if isinstance(origin, enum.EnumType):
            return Member(typing.cast(type[enum.Enum], origin))
        if self.libraries and isinstance(origin, type) and (form := self._library_type(origin, arguments)):
            return form
        return self._definition(origin, arguments)

    def _library_type(self, cls: type, arguments: tuple[Any, ...]) -> Form | None:
        if cls is deque:
            return Items(deque, self.form(arguments[0] if arguments else Any))
        if cls in (Counter, OrderedDict, defaultdict):
            key, item, *_ = *arguments, Any, Any
            return MappingForm(self.form(key), self.form(item), cls)
        if objects.is_kept(cls) or not _KEPT_BASES.isdisjoint(map(qualified_name, cls.__mro__)):
            return Kept(cls)
        return None

    def _definition(self, origin: Any, arguments: tuple[Any, ...]) -> Form:
        """A class or a type alias: either may mention itself."""
        forms = [self.form(argument) for argument in arguments]
        identity = origin, tuple(form.shape for form in forms)
        if identity in self.enclosing:
            return self.enclosing[identity]
        name = getattr(origin, "__qualname__", None) or getattr(origin, "__name__", type(origin).__name__)
        link = Backlink(name, origin if isinstance(origin, type) else None)
        variables = dict(zip(getattr(origin, "__parameters__", ()), forms, strict=False))
        inner = _Scope({**self.enclosing, identity: link}, variables, self.libraries)
        is_alias = type(origin).__name__ == "TypeAliasType"
        form = inner.form(origin.__value__) if is_alias else inner._record(origin)
        if form is None:
            raise refuse_annotation(name, origin)
        link.target = form
        return form

    def _record(self, cls: Any) -> Form | None:
        if not isinstance(cls, type):
            return None
        if "pydantic" in sys.modules and hasattr(cls, "__pydantic_root_model__"):
            from warmer.codec.models import ModelRecord

            return ModelRecord(cls, self._field_form)
        orm = orm_of(cls) if self.libraries else None
        if orm is None and self.libraries and hasattr(cls, "__attrs_attrs__"):
            return AttrsRecord(cls, self._fields(cls, [field.name for field in cls.__attrs_attrs__]))
        if orm is None:
            return self._standard_record(cls)
        with suppress(Misfit):  # a dataclass that is mapped apart from its definition is still a record
            if record := self._standard_record(cls):
                return record
        return Instance(cls, orm.layout(cls))

    def _field_form(self, annotation: Any, libraries: bool) -> Form:
        return dataclasses.replace(self, libraries=self.libraries and libraries).form(annotation)

    def _standard_record(self, cls: Any) -> Form | None:
        if dataclasses.is_dataclass(cls) and isinstance(cls, type):
            return DataclassRecord(cls, self._fields(cls, [field.name for field in dataclasses.fields(cls)]))
        if issubclass(cls, Struct):
            return StructRecord(cls, self._fields(cls, cls.__struct_fields__))
        if hasattr(cls, "__required_keys__"):
            # With postponed annotations, __required_keys__ does not see NotRequired.
            hints = _hints(cls)
            optional = {name for name in hints if typing.get_origin(hints[name]) is typing.NotRequired}
            return Record(cls, self._fields(cls, hints), cls.__required_keys__ - optional)
        if hasattr(cls, "_field_defaults"):
            required = frozenset(cls._fields) - cls._field_defaults.keys()
            return TupleRecord(cls, self._fields(cls, cls._fields), frozenset(required))
        return None

    def _fields(self, cls: type, names: abc.Iterable[str]) -> dict[str, Form]:
        hints, scope, fields = _hints(cls), self._inheriting(cls), {}
        for name in names:
            try:
                fields[name] = scope.form(hints.get(name, Any))
            except Misfit as misfit:
                raise misfit.under(f".{name}") from None
        return fields

    def _inheriting(self, cls: type) -> "_Scope":
        """Binds the variables of generic bases, as in `class Products(Page[Product])`."""
        scope = _Scope(self.enclosing, dict(self.variables), self.libraries)
        for ancestor in cls.__mro__:
            for base in vars(ancestor).get("__orig_bases__", ()):
                parameters = getattr(typing.get_origin(base), "__parameters__", ())
                bound = [
                    (name, scope.form(hint))
                    for name, hint in zip(parameters, typing.get_args(base), strict=False)
                ]
                scope.variables.update(bound)
        return scope


def _hints(cls: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    except NameError as error:
        raise Misfit(
            f"the annotations of {cls.__qualname__} cannot be resolved: {error} (define it at module level)"
        ) from None
