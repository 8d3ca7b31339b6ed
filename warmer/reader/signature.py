"""A cached function's parameters: which make the key, and how to call it again with them."""

import enum
import functools
import inspect
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple
from uuid import UUID

from warmer import hints
from warmer.errors import Fault, InvalidKey, ScheduleError
from warmer.keys import SignatureKeys

# Equal values of one of these types are always the same key. Not so 0.0 and -0.0, or (1,) and (True,).
_PLAIN = frozenset({int, str, bool, bytes, UUID, date, types.NoneType})
_EMPTY = inspect.Parameter.empty

PACKED: dict[object, Any] = {inspect.Parameter.VAR_POSITIONAL: tuple, inspect.Parameter.VAR_KEYWORD: dict}

Binder = Callable[..., tuple[Any, ...]]


class Omitted(enum.Enum):
    """Stands for an argument that a call left out, and that a decorator below ours may supply."""

    ARGUMENT = "omitted"


OMITTED = Omitted.ARGUMENT

ANYTHING = SignatureKeys({"argument": Any}, {})


class Arguments(NamedTuple):
    by_name: dict[str, Any]
    extra: Any  # those that only a wrapper knows, or None
    shifted: bool  # a wrapper puts an argument in front of them


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """The wrapped function's, unless its wrapper plainly takes other parameters."""
    inner, outer = hints.signature(function), hints.signature(function, follow_wrapped=False)
    passes_on = any(parameter.kind in PACKED for parameter in outer.parameters.values())
    if passes_on or len(outer.parameters) == len(inner.parameters):
        return inner
    return outer.replace(return_annotation=inner.return_annotation)


class Parameters:
    """With `by_workers`, a default stands for itself: a kept key must serve calls that spell it out."""

    def __init__(
        self, function: Callable[..., Any], ignore: Collection[str], by_workers: bool, place: str
    ) -> None:
        self._function = function
        self.signature = signature = signature_of(function)
        self._all = parameters = signature.parameters
        self.ignored = [name for name in parameters if name in ignore]
        self.names = [name for name in parameters if name not in ignore]
        for name in set(ignore) - set(self.ignored):
            problem = f"ignore= names {name!r}, which is no parameter"
            raise ScheduleError([Fault(place, problem, "check its spelling")])
        in_class = not f"<locals>.{function.__qualname__}".rpartition(".")[0].endswith("<locals>")
        self.receiver = next(
            (name for name in list(parameters)[:1] if in_class and name in ("self", "cls")), None
        )
        self.wrapped = hasattr(function, "__wrapped__")
        self._suppliable = {
            name
            for name, each in parameters.items()
            if self.wrapped and each.kind not in PACKED
            if each.default is _EMPTY or each.default is None or not by_workers
        }
        self.bind = self.binder(list(parameters))
        """Gives a call's arguments, in the order of the parameters."""

    def binder(self, expressions: Sequence[str]) -> Binder:
        """A function with the same parameters: Python binds arguments twenty times faster than `inspect`."""
        parameters = list(self._all.values())
        bare = inspect.Signature([p.replace(default=_EMPTY, annotation=_EMPTY) for p in parameters])
        binder: Any = eval(f"lambda {str(bare)[1:-1]}: ({''.join(f'{each}, ' for each in expressions)})", {})
        defaults = [(p, OMITTED if p.name in self._suppliable else p.default) for p in parameters]
        given = [(p, default) for p, default in defaults if default is not _EMPTY]
        binder.__defaults__ = tuple(default for p, default in given if p.kind is not p.KEYWORD_ONLY)
        binder.__kwdefaults__ = {p.name: default for p, default in given if p.kind is p.KEYWORD_ONLY}
        binder.__qualname__ = self._function.__qualname__
        return binder  # type: ignore[no-any-return]

    def arguments(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        """Raises TypeError for a call that the function would not take."""
        if not self.wrapped:
            return Arguments(dict(zip(self._all, self.bind(*args, **kwargs), strict=True)), None, False)
        room = [p for p in self._all.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        kinds = {p.kind for p in self._all.values()}
        fitting = args if inspect.Parameter.VAR_POSITIONAL in kinds else args[: len(room)]
        known = {n: v for n, v in kwargs.items() if n in self._all or inspect.Parameter.VAR_KEYWORD in kinds}
        supplied = self._put_in_front(fitting, [p for p in room if p.name not in known])
        rest = list(fitting)
        spread = [OMITTED if p in supplied or p.name in known else rest.pop(0) for p in room if rest] + rest
        positions = {p.name: at for at, p in enumerate(room) if at < len(spread)}
        for name in positions.keys() & known.keys():
            spread[positions[name]] = known.pop(name)
        extra = (
            args[len(fitting) :],
            {n: v for n, v in kwargs.items() if n not in known and n not in positions},
        )
        arguments = dict(zip(self._all, self.bind(*spread, **known), strict=True))
        return Arguments(arguments, extra if any(extra) else None, bool(supplied))

    def _put_in_front(self, args: tuple[Any, ...], room: list[inspect.Parameter]) -> list[inspect.Parameter]:
        """The ignored parameters that a wrapper supplies by position, which moves the others along."""
        ignored = [p for p in room if p.name in self.ignored and p.name != self.receiver]
        if sum(p.default is _EMPTY for p in room) > len(args):
            return ignored
        if len(args) > len(room) - len(ignored):
            return []
        # Both readings fit. A value that looks like a key must not be left out of the key.
        doubtful = (
            p.default is _EMPTY and _looks_like_key(value) and type(value).__name__ not in str(p.annotation)
            for p, value in zip(room, args, strict=False)
            if p in ignored
        )
        return ignored if any(doubtful) else []

    def default(self, name: str) -> Any:
        """What an omitted argument counts as in a key."""
        return OMITTED if self._all[name].default is _EMPTY else self._all[name].default

    def spelt_out(self, arguments: Mapping[str, Any]) -> list[str]:
        """Arguments that repeat their defaults. Left out, they might have been given other values."""
        return [n for n in self.names if n in self._suppliable and _is_default(arguments[n], self._all[n])]

    def is_plain(self, values: Sequence[Any], kinds: tuple[str, ...]) -> bool:
        """Whether equal arguments always give the same key. As a date, the text `today` does not."""
        return all(
            (type(value) in _PLAIN or isinstance(value, enum.Enum | type))
            and not (type(value) is str and kind == "date")
            for value, kind in zip(values, kinds, strict=True)
        )

    def needs_caller(self) -> list[str]:
        """Ignored parameters that only a caller can supply, so that no worker can load the function."""
        ignored = [self._all[name] for name in self.ignored]
        return [p.name for p in ignored if p.default is _EMPTY and p.kind not in PACKED]

    def from_key(self, values: Sequence[Any]) -> Callable[[], Any]:
        """The call that a key stands for, where there is no caller."""
        if missing := self.needs_caller():
            raise TypeError(f"only a caller can supply the ignored parameter {missing[0]!r}")
        arguments = dict(zip(self.names, values, strict=True))
        return self.apply(self._function, arguments | dict.fromkeys(self.spelt_out(arguments), OMITTED))

    def apply(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """`function`, ready to be called with these arguments, less the omitted ones."""
        given = {name: value for name, value in arguments.items() if value is not OMITTED}
        bound = self.signature.bind_partial()
        bound.arguments.update(given)
        if not self.wrapped:
            bound.apply_defaults()
        elif not any(given.get(p.name) for p in self._all.values() if p.kind is p.VAR_POSITIONAL):
            # A wrapper looks among the keywords for what it need not supply.
            named = [
                p.name
                for p in self._all.values()
                if p.kind is p.POSITIONAL_OR_KEYWORD and p.default is not _EMPTY
            ]
            keywords = {name: bound.arguments.pop(name) for name in named if name in given}
            return functools.partial(function, *bound.args, **keywords, **bound.kwargs)
        return functools.partial(function, *bound.args, **bound.kwargs)


def _looks_like_key(value: Any) -> bool:
    if value is None or isinstance(value, Mapping):
        return False
    try:
        ANYTHING.as_passed((value,))
    except InvalidKey:
        return False
    return True


def _is_default(value: Any, parameter: inspect.Parameter) -> bool:
    default = parameter.default
    return value is default or (type(value) is type(default) and type(value) in _PLAIN and value == default)
