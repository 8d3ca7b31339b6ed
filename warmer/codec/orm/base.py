"""What the codec asks of an ORM."""

import abc
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from warmer.codec.limits import Misfit, NotPlain

Prepare = Callable[[Any], Any]
"""Makes a value ready to be written, or raises Misfit. An instance in it becomes a reference."""


class Orm(abc.ABC):
    """An instance is stored in two parts, since instances may refer to each other in a cycle.

    Its row is enough to create it and to hash it. Its links may hold other instances.
    """

    name: str

    @abc.abstractmethod
    def owns(self, cls: type) -> bool:
        """Whether the class is a model, or a base of models."""

    @abc.abstractmethod
    def label(self, cls: Any) -> str: ...

    @abc.abstractmethod
    def find(self, label: str) -> Any:
        """The loaded model that has this label. Raises LookupError."""

    @abc.abstractmethod
    def columns(self, cls: Any) -> list[tuple[str, str]]:
        """The name and the kind of each."""

    @abc.abstractmethod
    def take_apart(self, instance: Any, prepare: Prepare) -> tuple[list[Any], list[Any]]:
        """The row and the links, both prepared."""

    @abc.abstractmethod
    def create(self, cls: Any, row: list[Any]) -> Any: ...

    @abc.abstractmethod
    def link(self, instance: Any, links: list[Any]) -> None: ...

    def layout(self, cls: Any) -> str:
        """Changes when the model's columns do."""
        return hashlib.sha256(repr(sorted(self.columns(cls))).encode()).hexdigest()[:12]


def prepared_attributes(
    instance: Any, attributes: Mapping[str, Any], prepare: Prepare, comes_back: Callable[[str], bool]
) -> dict[str, Any]:
    """Attributes that are not columns. One that cannot be stored is left out if it comes back by itself."""
    prepared = {}
    for name, value in attributes.items():
        try:
            prepared[name] = prepare(value)
        except NotPlain:
            descriptor = type(getattr(type(instance), name, None)).__name__
            if descriptor not in ("cached_property", "memoized_property") and not comes_back(name):
                raise unstorable(
                    instance, name, value, "delete that attribute, or return plain data"
                ) from None
    return prepared


def unstorable(instance: Any, name: str, value: Any, remedy: str) -> Misfit:
    place = f"{type(instance).__qualname__}.{name}"
    return Misfit(f"{place} holds a {type(value).__qualname__}, which cannot be stored ({remedy})")
