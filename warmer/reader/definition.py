"""A cached function's definition: the decorator's options, checked and made into a cache's settings."""

import inspect
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from warmer.config import CacheSettings, FunctionSettings, Schedule, build_cache
from warmer.errors import Fault, ScheduleError
from warmer.keys import Key, SignatureKeys, qualified_name
from warmer.reader.annotations import Annotations, wraps_async
from warmer.reader.signature import PACKED, Parameters


class Options(NamedTuple):
    """`settings` are those that a cache of the schedule has too."""

    ignore: Collection[str]
    key_by: Callable[..., Any] | None
    background: bool | None
    settings: Mapping[str, Any]


def default_name(function: Callable[..., Any]) -> str:
    return "".join(c for c in qualified_name(function) if c.isalnum() or c in "_.-")


def is_redefinition(earlier: Callable[..., Any], later: Callable[..., Any]) -> bool:
    """Whether one `def` has run again, as in a reloaded module. Closures and bound methods may differ."""
    old, new = (inspect.unwrap(getattr(each, "__func__", each)) for each in (earlier, later))
    code = getattr(new, "__code__", None)
    same_place = default_name(earlier) == default_name(later) and code and "<" not in code.co_qualname
    return bool(same_place) and (old is not new or earlier == later)


class Definition:
    """Raises ScheduleError, so that a bad option fails at import."""

    def __init__(self, schedule: Schedule, function: Callable[..., Any], name: str, options: Options) -> None:
        self.name = name
        self.binding: type | None = (
            type(function) if isinstance(function, classmethod | staticmethod) else None
        )
        self.function = function = cast(Any, function).__func__ if self.binding else function
        self.key_by = options.key_by
        self._schedule = schedule
        self._options = options.settings
        self._place = f"@cached({name})"
        self._settings: CacheSettings | None = None

        ignore = [options.ignore] if isinstance(options.ignore, str) else options.ignore
        self.parameters = Parameters(function, ignore, False, self._place)
        self._annotations = Annotations(function, self.parameters.signature)
        self.is_async = inspect.iscoroutinefunction(function) or self._annotations.returns_awaitable()
        self.may_be_async = not self.is_async and wraps_async(function)
        self.batched = self._batched_parameter() if self._options.get("batch") is not None else None
        self.in_caller = self._by_workers = False
        cache = self._build()
        if by_workers := bool(cache.keep.hot or cache.keep.declared) or cache.on_miss == "background":
            self.parameters = Parameters(function, ignore, by_workers, self._place)
        self._by_workers = by_workers
        self.in_caller = not (options.background or by_workers)
        self._check(options, by_workers)
        self._build()

    def settings(self) -> CacheSettings:
        """Built on first use, when the classes that the annotations name exist."""
        if self._settings is None:
            cache = self._build()
            if cache.type is None and cache.codec is None and cache.function:
                result, missing = self._annotations.result(batch=bool(self.batched))
                cache = replace(cache, type=result, function=replace(cache.function, unresolved=missing))
            self._settings = self._settings or cache
        return self._settings

    def fields_of(self, keys: Sequence[Key]) -> list[Any]:
        """The key parameters' values that stand for these keys: one, or with `batch` several."""
        names = self.parameters.names
        rows = [[key] if len(names) == 1 else list(key) for key in keys]
        if self.batched:
            at = names.index(self.batched)
            rows[0][at] = self.collect(None, [row[at] for row in rows])
        return rows[0]

    def collect(self, like: Any, items: list[Any]) -> Any:
        """A batch's items, in the kind of collection that was passed, or else that is declared."""
        assert self.batched
        hint = self._annotations.of(self.batched) if like is None else type(like)
        kind = typing.get_origin(hint) or hint
        return kind(items) if kind in (tuple, set, frozenset) else items

    def _load(self, *fields: Any) -> Any:
        """The loader, for workers, tools and the cache's handle."""
        if self.key_by:
            raise TypeError(f"only a caller can load {self.name}, since key_by= makes its keys")
        return self.parameters.from_key(self.fields_of(fields[0]) if self.batched else fields)()

    def _build(self) -> CacheSettings:
        parameters = self.parameters
        function = FunctionSettings(
            in_caller=self.in_caller,
            is_async=self.is_async or self.may_be_async,
            keyed_by=bool(self.key_by),
            needs_caller=bool(self.key_by or parameters.needs_caller()),
            takes_ignored=bool(parameters.ignored) and not self._by_workers,
            batch_field=parameters.names.index(self.batched) if self.batched else 0,
        )
        return build_cache(self._schedule, self.name, self._load, self._keys(), self._options, function)

    def _keys(self) -> SignatureKeys:
        if self.key_by:
            return SignatureKeys({"key": Any}, {}, self._schedule.timezone)
        parameters = [self.parameters.signature.parameters[name] for name in self.parameters.names]
        hints = {p.name: PACKED.get(p.kind) or self._annotations.of(p.name) for p in parameters}
        defaults = {p.name: PACKED[p.kind]() if p.kind in PACKED else p.default for p in parameters}
        if self.batched:
            hints[self.batched] = (*typing.get_args(hints[self.batched]), Any)[0]
            del defaults[self.batched]
        given = {name: value for name, value in defaults.items() if value is not inspect.Parameter.empty}
        return SignatureKeys(hints, given, self._schedule.timezone)

    def _batched_parameter(self) -> str:
        """The first that is annotated as a collection, or else the first."""
        parameters = self.parameters
        names = [
            name
            for name in parameters.names
            if name != parameters.receiver and parameters.signature.parameters[name].kind not in PACKED
        ]
        if self.key_by or not names:
            problem = "`batch` needs a parameter that takes several ids, and that is part of the key"
            raise self._fault(problem, "write it like products(ids: list[int]), without key_by=")
        return next((name for name in names if _is_collection(self._annotations.of(name))), names[0])

    def _check(self, options: Options, by_workers: bool) -> None:
        if self.key_by is not None and not callable(self.key_by):
            raise self._fault("key_by= must be a function", "write it like key_by=lambda user: user.id")
        if self.key_by and options.ignore:
            raise self._fault("key_by= makes the whole key, so ignore= has no effect", "remove ignore=")
        if by_workers and options.background is False:
            problem = "workers load it, so it runs in the background"
            raise self._fault(problem, "leave out background=False, or keep= and on_miss=")
        if by_workers and self.key_by:
            problem = "workers cannot load it, since key_by= does not tell them its arguments"
            raise self._fault(problem, "pass ids instead, or leave out keep= and on_miss=")
        if by_workers and (missing := self.parameters.needs_caller()):
            problem = f"workers cannot load it, having no value for the ignored parameter {missing[0]!r}"
            raise self._fault(problem, "give it a default, or leave out keep= and on_miss=")
        if inspect.iscoroutinefunction(self._options.get("fallback")) and not (
            self.is_async or self.may_be_async
        ):
            raise self._fault(
                "a sync function cannot await its async fallback", "make both async, or neither"
            )

    def _fault(self, problem: str, remedy: str) -> ScheduleError:
        return ScheduleError([Fault(self._place, problem, remedy)])


def _is_collection(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    return (
        isinstance(kind, type) and issubclass(kind, Iterable) and not issubclass(kind, str | bytes | Mapping)
    )
