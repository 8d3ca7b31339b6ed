"""What a cached function's annotations say, and whether its calls are to be awaited."""

import contextlib
import inspect
import re
import types
import typing
from collections.abc import Awaitable, Callable
from typing import Any

from warmer.origins.python import result_type


class Annotations:
    """Make it while the function is being defined. Ask it later, when the classes that it names exist."""

    def __init__(self, function: Callable[..., Any], signature: inspect.Signature) -> None:
        self._signature = signature
        self._globals = getattr(inspect.unwrap(function), "__globals__", {})
        self._enclosing = _enclosing_names(function, signature)

    def of(self, name: str) -> Any:
        return self._resolve(self._signature.parameters[name].annotation)[0]

    def result(self, batch: bool) -> tuple[Any, tuple[str, ...]]:
        """The type of one value, or None if nothing is said; and the names that could not be found."""

        def stand_in() -> None: ...

        stand_in.__annotations__["return"], missing = self._resolve(self._signature.return_annotation, True)
        return result_type(stand_in, batch), missing

    def returns_awaitable(self) -> bool:
        hint = self._resolve(self._signature.return_annotation)[0]
        kind = typing.get_origin(hint) or hint
        return isinstance(kind, type) and issubclass(kind, Awaitable)

    def _resolve(self, annotation: Any, extras: bool = False) -> tuple[Any, tuple[str, ...]]:
        if annotation is inspect.Parameter.empty:
            return Any, ()
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        try:
            return typing.get_type_hints(holder, self._globals, self._enclosing, extras)["it"], ()
        except NameError as error:  # imported for type checkers only
            return Any, (error.name or str(annotation),)
        except (AttributeError, TypeError, SyntaxError):  # prose
            return Any, ()


def wraps_async(function: Callable[..., Any]) -> bool:
    """Whether this plain function stands before an `async def`, whose coroutine it may return or run."""
    inner = [inspect.unwrap(function, stop=inspect.iscoroutinefunction)]
    code = getattr(function, "__code__", None)
    if code and code.co_flags & inspect.CO_VARARGS:  # a wrapper that does without `functools.wraps`
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # it is still empty
                inner.append(cell.cell_contents)
    return any(type(each) is types.FunctionType and inspect.iscoroutinefunction(each) for each in inner)


def _enclosing_names(function: Callable[..., Any], signature: inspect.Signature) -> dict[str, Any]:
    """The types that postponed annotations name in the scopes around a definition that is running now."""
    hints = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    wanted = set(re.findall(r"\w+", " ".join(str(hint) for hint in hints if not isinstance(hint, type))))
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while wanted and (frame := frame and frame.f_back):
        if function.__qualname__.startswith(f"{frame.f_code.co_qualname}."):
            # Only types: in a class, `date` may be a method that hides the class of that name.
            found = {n: v for n, v in frame.f_locals.items() if n in wanted and _is_type(v)} | found
    return found


def _is_type(value: Any) -> bool:
    return isinstance(value, type | typing.NewType) or typing.get_origin(value) is not None
