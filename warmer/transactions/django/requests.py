"""When the present request began: a model instance that is passed to a load may be that old.

    view reads row 1 ... the row changes, and its key is invalidated ... the template calls the function

No transaction need be open by then, not even with `ATOMIC_REQUESTS`.
"""

import time
from contextvars import ContextVar
from typing import Any

from warmer.transactions.patching import Method, wrap

request_began: ContextVar[float | None] = ContextVar("warmer_request_began", default=None)


def hook() -> None:
    from django.core.handlers.base import BaseHandler

    wrap(BaseHandler, "get_response", _wrap_sync)
    wrap(BaseHandler, "get_response_async", _wrap_async)


def _wrap_sync(original: Method) -> Method:
    def get_response(*args: Any, **kwargs: Any) -> Any:
        token = request_began.set(time.monotonic())
        try:
            return original(*args, **kwargs)
        finally:
            request_began.reset(token)

    return get_response


def _wrap_async(original: Method) -> Method:
    async def get_response(*args: Any, **kwargs: Any) -> Any:
        token = request_began.set(time.monotonic())
        try:
            return await original(*args, **kwargs)
        finally:
            request_began.reset(token)

    return get_response
