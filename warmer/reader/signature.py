"""A cached function's parameters: which make the key, and how a loader calls it with them."""

import contextvars
import enum
import inspect
import sys
import types
import typing
from collections.abc import Callable, Collection
from datetime import date, tzinfo
from pathlib import Path
from typing import Any
from uuid import UUID

from warmer.errors import Fault, ScheduleError
from warmer.keys import SignatureKeys

# Equal values of one of these types are always the same key. Not so 0.0 and -0.0, or (1,) and (True,).
_PLAIN = frozenset({int, str, bool, bytes, UUID, date, types.NoneType})


def default_name(function: Callable[..., Any]) -> str:
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        # A worker imports the script under its own name.
        main = sys.modules[module]
        module = main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", "main")).stem
    return "".join(c if c.isalnum() or c in "_.-" else "" for c in f"{module}.{function.__qualname__}")


class Parameters:
    def __init__(self, function: Callable[..., Any], ignore: Collection[str], place: str) -> None:
        self._function = function
        self._signature = signature = inspect.signature(function)
        self._place = place
        self._ignored = [name for name in signature.parameters if name in ignore]
        self.names = [name for name in signature.parameters if name not in ignore]
        for name in set(ignore) - set(self._ignored):
            raise self._fault(f"ignore= names {name!r}, which is no parameter", "check its spelling")
        self.is_method = next(iter(signature.parameters), None) in ("self", "cls")
        # Gives the key's arguments and then their classes: usable as it is to look up a local hit.
        self.alias = self._binder([*self.names, *(f"{name}.__class__" for name in self.names)])
        self.extras = self._binder(self._ignored)
        self.caller: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("warmer_ignored")

    def is_plain(self, alias: tuple[Any, ...]) -> bool:
        return all(kind in _PLAIN or issubclass(kind, enum.Enum) for kind in alias[len(self.names) :])

    def needs_caller(self) -> list[str]:
        """Ignored parameters that only a caller can supply, so that no worker can load the function."""
        return [
            name
            for name in self._ignored
            if self._signature.parameters[name].default is inspect.Parameter.empty
        ]

    def keys(self, timezone: tzinfo) -> SignatureKeys:
        parameters = [self._signature.parameters[name] for name in self.names]
        packed: dict[object, Any] = {inspect.Parameter.VAR_POSITIONAL: tuple, inspect.Parameter.VAR_KEYWORD: dict}
        annotations = {p.name: packed.get(p.kind) or self._hint(p.annotation) for p in parameters}
        defaults = {p.name: packed[p.kind]() if p.kind in packed else p.default for p in parameters}
        return SignatureKeys(
            annotations, {n: v for n, v in defaults.items() if v is not inspect.Parameter.empty}, timezone
        )

    def call(self, *values: Any) -> Any:
        """The loader. Ignored arguments are those of the caller whose read started the load."""
        extras = self.caller.get(None)
        if extras is None and (missing := self.needs_caller()):
            raise TypeError(f"only a caller can supply the ignored parameter {missing[0]!r}")
        arguments = dict(zip(self.names, values, strict=True)) | dict(
            zip(self._ignored, extras or (), strict=False)
        )
        bound = self._signature.bind_partial()
        bound.arguments.update(arguments)
        bound.apply_defaults()
        return self._function(*bound.args, **bound.kwargs)

    def _hint(self, annotation: Any) -> Any:
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        try:
            scope = getattr(inspect.unwrap(self._function), "__globals__", {})
            return (
                Any if annotation is inspect.Parameter.empty else typing.get_type_hints(holder, scope)["it"]
            )
        except (NameError, AttributeError, TypeError):  # imported for type checkers only
            return Any

    def _binder(self, expressions: list[str]) -> Callable[..., tuple[Any, ...]]:
        """A function with the same parameters: Python binds arguments twenty times faster than `inspect`."""
        parameters = list(self._signature.parameters.values())
        bare = inspect.Signature([p.replace(default=p.empty, annotation=p.empty) for p in parameters])
        binder = eval(f"lambda {str(bare)[1:-1]}: ({''.join(f'{each}, ' for each in expressions)})", {})
        defaults = [p for p in parameters if p.default is not p.empty]
        binder.__defaults__ = tuple(p.default for p in defaults if p.kind is not p.KEYWORD_ONLY)
        binder.__kwdefaults__ = {p.name: p.default for p in defaults if p.kind is p.KEYWORD_ONLY}
        binder.__qualname__ = self._function.__qualname__
        return typing.cast(Callable[..., tuple[Any, ...]], binder)

    def _fault(self, problem: str, remedy: str) -> ScheduleError:
        return ScheduleError([Fault(self._place, problem, remedy)])
