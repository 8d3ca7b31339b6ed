"""Python loaders and key sets."""

import functools
import inspect
import operator
import types
import typing
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from warmer.config.settings import CacheSettings, OriginSettings, PythonLoader, Ref
from warmer.errors import ABSENT, Absent, InvalidKey
from warmer.origins.calls import Call, loading
from warmer.origins.failures import BadKey
from warmer.origins.pages import PAGE, paged, spooled
from warmer.origins.usercode import check_call, misconfigured, resolve

if TYPE_CHECKING:
    from warmer.origins.coroutines import BackgroundLoop


class CodeRunner:
    """What user code runs in: the `around_load` hook, and an event loop if it is async."""

    def __init__(self, around_load: Ref | None) -> None:
        self._around_load = around_load
        self._made: dict[str, BackgroundLoop] = {}

    @functools.cached_property
    def around(self) -> typing.Callable[[], AbstractContextManager[Any]]:
        return nullcontext if self._around_load is None else resolve(self._around_load)

    def call(
        self, function: typing.Callable[[], Any], origin: OriginSettings, call: Call | None = None
    ) -> Any:
        """The result of a function, whether that is sync or async."""
        result = function()
        if not inspect.isawaitable(result):
            return result
        from warmer.origins.coroutines import BackgroundLoop

        loop, again = (call.loop, function if call.restart else None) if call else (None, None)
        return self._made.setdefault("loop", BackgroundLoop()).run(result, origin, loop, again)

    def close(self) -> None:
        if background := self._made.pop("loop", None):
            background.close()


class PythonAdapter:
    def __init__(self, cache: CacheSettings, loader: PythonLoader, runner: CodeRunner) -> None:
        self._cache, self._loader, self._runner = cache, loader, runner
        self._function = resolve(loader.function)
        self._around = runner.around

    def load(self, keys: Sequence[Any], call: Call) -> list[Any]:
        cache = self._cache
        if cache.batch:
            arguments: Sequence[Any] = [list(keys)]
        else:
            (key,) = keys
            arguments = [key] if len(cache.key.names) == 1 else key
        with loading(cache.name, call.as_of), self._around():
            result = self._runner.call(lambda: self._function(*arguments), cache.origin, call)
            return self._align(keys, result) if cache.batch else [result]
        raise misconfigured("around_load swallowed the loader's exception")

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
                values[schema.text(schema.normalize(raw))] = value
            except InvalidKey as error:  # it may stand for any of the keys left out
                missing = BadKey(f"the loader returned a key that does not fit: {error}")
        return [values.get(schema.text(key), missing) for key in keys]


def key_pages(cache: CacheSettings, ref: Ref, runner: CodeRunner, at: float) -> Iterator[dict[str, Any]]:
    """Runs the function to its end first, so that the hook and the context never wrap the consumer."""

    @contextmanager
    def source() -> Iterator[Iterator[dict[str, Any]]]:
        with loading(cache.name, at), runner.around():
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
            __annotations__={"return": inspect.signature(function).return_annotation}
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
