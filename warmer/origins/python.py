"""Python loaders and key sets."""

import functools
import inspect
import operator
import types
import typing
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from warmer import hints
from warmer.config.settings import CacheSettings, EventId, PythonLoader, Ref
from warmer.errors import ABSENT, Absent, InvalidKey
from warmer.keys import SignatureKeys
from warmer.origins.calls import Bind, Call, Invocation
from warmer.origins.failures import BadKey
from warmer.origins.pages import PAGE, paged, spooled
from warmer.origins.runner import CodeRunner
from warmer.origins.scope import Scope, current_scope
from warmer.origins.usercode import check_call, misconfigured, resolve


class PythonAdapter:
    def __init__(self, cache: CacheSettings, loader: PythonLoader, runner: CodeRunner) -> None:
        self._cache, self._loader, self._runner = cache, loader, runner
        self._function = resolve(loader.function)
        runner.prepare()

    def load(self, keys: Sequence[Any], call: Call) -> list[Any]:
        return self._runner.load(self.invocation(keys, call.bind), self._cache.origin, call)

    def invocation(self, keys: Sequence[Any], bind: Bind | None) -> Invocation:
        cache = self._cache
        if cache.batch:
            arguments: Sequence[Any] = [list(keys)]
        else:
            (key,) = keys
            arguments = [key] if len(cache.key.names) == 1 else key
        function = bind(keys) if bind else functools.partial(self._function, *arguments)
        return Invocation(function, functools.partial(self._align, keys) if cache.batch else _listed)

    def check(self) -> None:
        cache = self._cache
        check_call(
            self._loader.function, f"cache {cache.name!r}", ("keys",) if cache.batch else cache.key.names
        )

    def _align(self, keys: Sequence[Any], result: Any) -> list[Any]:
        schema = self._cache.key
        if not isinstance(result, Mapping):
            raise misconfigured(
                f"cache {self._cache.name!r}: a loader with `batch` must return a mapping of keys to values, "
                f"not {type(result).__name__}"
            )
        values, missing = {}, typing.cast(Any, ABSENT)
        for raw, value in result.items():
            try:
                values[schema.text(self._key_for(raw, keys[0]))] = value
            except InvalidKey as error:  # it may stand for any of the keys left out
                missing = BadKey(f"the loader returned a key that does not fit: {error}")
        return [values.get(schema.text(key), missing) for key in keys]

    def _key_for(self, raw: Any, sibling: Any) -> Any:
        """A cached function names its results by one field. The others are the same throughout a batch."""
        schema, function = self._cache.key, self._cache.function
        if function is None or not isinstance(schema, SignatureKeys):
            return schema.normalize(raw)
        fields = list(schema.fields(sibling).values())
        fields[function.batch_field] = raw
        return schema.as_passed(tuple(fields))[0]


def _listed(result: Any) -> list[Any]:
    return [result]


def key_pages(
    cache: CacheSettings, ref: Ref, runner: CodeRunner, at: float, event_id: EventId | None = None
) -> Iterator[dict[str, Any]]:
    """Runs the function to its end first, so that the hook and the context never wrap the consumer."""

    @contextmanager
    def source() -> Iterator[Iterator[dict[str, Any]]]:
        paying = current_scope()
        scope = Scope(cache.name, at, paying)
        scope.event_id, scope.meter = event_id, paying.meter if paying else None
        with scope, runner.surroundings():
            keys = runner.call(resolve(ref), cache.origin)
            if isinstance(keys, Iterable) and not isinstance(keys, str | bytes):
                pages: Iterable[list[Any]] = paged(keys)
            elif isinstance(keys, AsyncIterable):
                iterator = aiter(keys)
                pages = iter(lambda: runner.call(lambda: _next_page(iterator), cache.origin), [])
            else:
                raise misconfigured(
                    f"cache {cache.name!r}: a key set's function must return or yield keys, "
                    f"not {type(keys).__name__}"
                )
            yield (cache.key.texts(page, at) for page in pages)

    return spooled(source())


async def _next_page(iterator: AsyncIterator[Any]) -> list[Any]:
    page = []
    async for key in iterator:
        page.append(key)
        if len(page) == PAGE:
            break
    return page


def result_type(function: Any, batch: bool) -> Any:
    """The type of one value, from the function's return annotation. None if that says nothing."""
    while isinstance(function, functools.partial):
        function = function.func
    try:
        function = inspect.unwrap(function)
        # Only the return annotation: those of the parameters may name types imported for checkers alone.
        holder = types.SimpleNamespace(
            __annotations__={"return": hints.signature(function).return_annotation}
        )
        scope = getattr(function, "__globals__", None) or vars(inspect.getmodule(function))
        hint = typing.get_type_hints(holder, scope, include_extras=True)["return"]
    except Exception:
        return None
    if inspect.isclass(function):
        hint = function
    if typing.get_origin(hint) is not None and _is(typing.get_origin(hint), Awaitable):
        hint = (typing.get_args(hint) or (Any,))[-1]
    if batch:
        arguments = typing.get_args(hint)
        hint = arguments[1] if _is(typing.get_origin(hint), Mapping) and len(arguments) == 2 else Any
    options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
    kept = [option for option in options if option not in (Absent, typing.Literal[Absent.ABSENT])]
    if kept in ([], [Any], [inspect.Signature.empty], [type(None)]):
        return None
    return functools.reduce(operator.or_, kept)


def _is(kind: Any, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base)
