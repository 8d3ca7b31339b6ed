"""OpenTelemetry spans for misses and loads. Their attributes are names and counts: never a key or a message.

warmer does not import OpenTelemetry. An app that has set up its SDK has, so without one this costs a look
into `sys.modules` for each miss and each load.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from warmer.config import CacheSettings

Span = Any
"""One of OpenTelemetry's, or None."""

_MOST_LINKS = 32
_UNTRACED = contextlib.nullcontext()


def api() -> Any:
    """`opentelemetry.trace`, if spans would go anywhere."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return None
    try:
        idle = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    except AttributeError:  # another thread is still importing it
        return None
    return None if idle else trace


def current() -> Span:
    span = (trace := api()) and trace.get_current_span()
    return span if span and span.get_span_context().is_valid else None


def miss(cache: CacheSettings, keys: int) -> contextlib.AbstractContextManager[Span]:
    """Around a read's wait for keys."""
    return _span("miss", cache, {"warmer.keys": keys}) if api() else _UNTRACED


def load(
    cache: CacheSettings, keys: int, asked_for: bool, parent: Span = None, linked: Sequence[Span] = ()
) -> contextlib.AbstractContextManager[Span]:
    """Around a call of the loader. It lies inside `parent`, or else inside the current span, if any."""
    if not (trace := api()):
        return _UNTRACED
    attributes = {"warmer.keys": keys, "warmer.origin": cache.origin.name, "warmer.reload": not asked_for}
    others = {id(span): span for span in linked if span and span is not parent}
    links = [trace.Link(span.get_span_context()) for span in list(others.values())[:_MOST_LINKS]]
    return _span("load", cache, attributes, links=links, context=parent and trace.set_span_in_context(parent))


def failed(span: Span, error: BaseException) -> None:
    """By its type alone: a message or a traceback may hold a key or a secret."""
    if span:
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)


@contextlib.contextmanager
def _span(what: str, cache: CacheSettings, attributes: dict[str, Any], **options: Any) -> Iterator[Span]:
    tracer = sys.modules["opentelemetry.trace"].get_tracer("warmer")
    with tracer.start_as_current_span(
        f"warmer.{what} {cache.name}",
        attributes={"warmer.cache": cache.name, **attributes},
        record_exception=False,
        set_status_on_exception=False,
        **options,
    ) as span:
        try:
            yield span
        except Exception as error:
            failed(span, error)
            raise
