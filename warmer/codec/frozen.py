"""Which classes of records give no ordinary way to change an instance. Its fields are another matter."""

import functools
import sys
from types import FunctionType, MemberDescriptorType
from typing import Any

from msgspec import Struct

_STATELESS = (FunctionType, MemberDescriptorType, property, classmethod, staticmethod)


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
