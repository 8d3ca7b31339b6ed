"""A cached function's parameters: which make the key, and how a loader calls it with them."""

import contextvars
import enum
import inspect
import re
import types
import typing
from collections.abc import Callable, Collection
from datetime import date, tzinfo
from typing import Any
from uuid import UUID

from warmer.errors import Fault, ScheduleError
from warmer.keys import SignatureKeys
from warmer.keys.arguments import qualified_name
from warmer.origins.python import result_type

# Equal values of one of these types are always the same key. Not so 0.0 and -0.0, or (1,) and (True,).
_PLAIN = frozenset({int, str, bool, bytes, UUID, date, types.NoneType})
_PACKED: dict[object, Any] = {inspect.Parameter.VAR_POSITIONAL: tuple, inspect.Parameter.VAR_KEYWORD: dict}


def default_name(function: Callable[..., Any]) -> str:
    return "".join(c for c in qualified_name(function) if c.isalnum() or c in "_.-")


def _enclosing_names(function: Callable[..., Any], signature: inspect.Signature) -> dict[str, Any]:
    """The types that postponed annotations name in the scopes around a definition that is running now."""
    hints = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    wanted = set(re.findall(r"\w+", " ".join(map(str, hints))))
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if function.__qualname__.startswith(f"{frame.f_code.co_qualname}."):
            # Only types: in a class, `date` may be a method that hides the class of that name.
            found = {n: v for n, v in frame.f_locals.items() if n in wanted and _is_type(v)} | found
    return found


def _is_type(value: Any) -> bool:
    return isinstance(value, type | typing.NewType) or typing.get_origin(value) is not None


class Parameters:
    def __init__(self, function: Callable[..., Any], ignore: Collection[str], place: str) -> None:
        self._function = function
        self._signature = signature = inspect.signature(function)
        self._place = place
        self._ignored = [name for name in signature.parameters if name in ignore]
        self.names = [name for name in signature.parameters if name not in ignore]
        for name in set(ignore) - set(self._ignored):
            raise self._fault(f"ignore= names {name!r}, which is no parameter", "check its spelling")
        self._enclosing = _enclosing_names(function, signature)
        in_class = not f"<locals>.{function.__qualname__}".rpartition(".")[0].endswith("<locals>")
        self.is_method = in_class and next(iter(signature.parameters), None) in ("self", "cls")
        # Gives the key's arguments and then their classes: usable as it is to look up a local hit.
        self.alias = self._binder([*self.names, *(f"{name}.__class__" for name in self.names)])
        self.extras = self._binder(self._ignored)
        self.caller: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("warmer_ignored")

    def is_plain(self, alias: tuple[Any, ...], kinds: tuple[str, ...]) -> bool:
        """Whether these arguments always give the same key. As a date, the text `today` does not."""
        return all(
            (cls in _PLAIN or issubclass(cls, enum.Enum)) and not (cls is str and kind == "date")
            for cls, kind in zip(alias[len(self.names) :], kinds, strict=True)
        )

    def needs_caller(self) -> list[str]:
        """Ignored parameters that only a caller can supply, so that no worker can load the function."""
        ignored = [self._signature.parameters[name] for name in self._ignored]
        return [p.name for p in ignored if p.default is p.empty and p.kind not in _PACKED]

    def result_type(self) -> Any:
        """None if the return annotation says nothing."""

        def stand_in() -> None: ...

        stand_in.__annotations__["return"] = self._hint(self._signature.return_annotation, extras=True)
        return result_type(stand_in, batch=False)

    def keys(self, timezone: tzinfo) -> SignatureKeys:
        parameters = [self._signature.parameters[name] for name in self.names]
        annotations = {p.name: _PACKED.get(p.kind) or self._hint(p.annotation) for p in parameters}
        defaults = {p.name: _PACKED[p.kind]() if p.kind in _PACKED else p.default for p in parameters}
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

    def _hint(self, annotation: Any, extras: bool = False) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        scope = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            return typing.get_type_hints(holder, scope, self._enclosing, extras)["it"]
        except (NameError, AttributeError, TypeError, SyntaxError):  # for type checkers only, or prose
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
