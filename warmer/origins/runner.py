"""What user code runs in, away from its caller: hooks, a Flask app context, and an event loop."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from warmer.config.settings import OriginSettings, Schedule
from warmer.origins import flask
from warmer.origins.calls import Call, Invocation
from warmer.origins.usercode import misconfigured, resolve

if TYPE_CHECKING:
    from warmer.origins.coroutines import BackgroundLoop


class CodeRunner:
    def __init__(self, schedule: Schedule) -> None:
        self._around_load: Any = schedule.around_load or nullcontext
        self._imports = schedule.imports
        self._made: dict[str, BackgroundLoop] = {}

    def prepare(self) -> None:
        self._around_load = resolve(self._around_load)

    @contextmanager
    def surroundings(self, flask_app: Any = None) -> Iterator[None]:
        self.prepare()
        with flask.app_context(flask_app or flask.only_app(self._imports)), self._around_load():
            yield

    def load(self, invocation: Invocation, origin: OriginSettings, call: Call) -> list[Any]:
        with self.surroundings(call.flask_app):
            values = invocation.values(self.call(invocation.function, origin, call))
            if call.then:
                call.then(values)
            return values
        raise misconfigured("around_load swallowed the loader's exception")

    def call(self, function: Callable[[], Any], origin: OriginSettings, call: Call | None = None) -> Any:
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
