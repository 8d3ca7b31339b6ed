"""Which classes of records give no ordinary way to change an instance. Its fields are another matter."""

import functools
import sys
from collections.abc import Iterable
from types import FunctionType, MemberDescriptorType
from typing import Any, NoReturn

from msgspec import Struct

_STATELESS = (FunctionType, MemberDescriptorType, property, classmethod, staticmethod)


class SharedFields(set[str]):
    """The `model_fields_set` of a shared model. It refuses changes, and pydantic takes no frozenset."""

    def add(self, name: str) -> None:
        self.update([name])

    def update(self, *names: Iterable[str]) -> None:
        # pydantic may hand this very set to a mutable model, whose assignments then come here.
        if not all(map(self.issuperset, names)):
            self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("this frozen model is shared between callers (change a `model_copy()` of it)")

    remove = discard = pop = clear = _refuse
    difference_update = intersection_update = symmetric_difference_update = _refuse
    __ior__: Any = set.__or__
    __iand__: Any = set.__and__
    __isub__: Any = set.__sub__
    __ixor__: Any = set.__xor__

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (list(self),)

    def __repr__(self) -> str:
        return repr(set(self))


@functools.lru_cache(maxsize=1024)
def is_frozen(cls: Any) -> bool:
    if issubclass(cls, Struct):
        return cls.__struct_config__.frozen and not _may_remember(cls, Struct)
    if hasattr(cls, "__pydantic_root_model__"):
        base = sys.modules["pydantic"].BaseModel
        refuses = cls.model_config.get("frozen") and cls.__setattr__ is base.__setattr__
        return bool(refuses) and not cls.__private_attributes__ and not _may_remember(cls, base)
    if hasattr(cls, "__attrs_attrs__"):
        return cls.__setattr__.__name__ == "_frozen_setattrs" and not _may_remember(cls, object)
    # A plain subclass of a frozen dataclass inherits these, and yet takes new attributes.
    parameters = vars(cls).get("__dataclass_params__")
    return parameters is not None and parameters.frozen and not _may_remember(cls, object)


def _may_remember(cls: type, base: type) -> bool:
    """Whether reading an attribute may store something in the instance, as a `cached_property` does."""
    return any(
        name == "__getattr__"
        or (not name.endswith("__") and hasattr(type(member), "__get__") and type(member) not in _STATELESS)
        for ancestor in cls.__mro__
        if ancestor not in base.__mro__
        for name, member in vars(ancestor).items()
    )
