import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import warmer
from tests.reader.rig import Rig, hold_locally
from tests.support import wait_until
from tests.support.fleet import environment

tracer = trace.get_tracer("app")


@pytest.fixture
def spans(monkeypatch):
    """Gives the spans that have ended, by name."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # `set_tracer_provider` works only once in a process, and would reach every later test.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    monkeypatch.setattr(sys.modules[__name__], "tracer", provider.get_tracer("app"))
    return lambda: {span.name: span for span in exporter.get_finished_spans()}


@pytest.fixture
def traced(redis_server):
    with Rig(redis_server) as rig:
        yield rig


def query(id: int) -> int:
    with tracer.start_as_current_span("query"):
        return id


async def async_query(id: int) -> int:
    await asyncio.sleep(0)
    return query(id)


def lineage(spans, name):
    by_id, span, names = {each.context.span_id: each for each in spans.values()}, spans[name], []
    while span.parent:
        names.append((span := by_id[span.parent.span_id]).name)
    return names


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("function", [query, async_query])
def test_a_loaders_spans_lie_in_the_load_and_that_in_the_miss(traced, spans, function, background):
    cached = traced.reader().cached(ttl="1h", name="price", background=background)(function)
    with tracer.start_as_current_span("request"):
        assert (cached(7) if function is query else asyncio.run(cached(7))) == 7
    assert lineage(spans(), "query") == ["warmer.load price", "warmer.miss price", "request"]
    assert dict(spans()["warmer.miss price"].attributes) == {
        "warmer.cache": "price",
        "warmer.keys": 1,
        "warmer.source": "origin",
        "warmer.stale": False,
    }


def test_a_hit_has_no_span_and_the_reload_that_it_begins_is_linked_to_the_request(traced, spans):
    traced.cache().get(1)
    before = spans()
    hold_locally(traced.cache(), 1)
    assert spans() == before
    traced.age(1, 3200)
    with tracer.start_as_current_span("request") as request:
        assert traced.cache(jitter=0, refresh_ahead="20m", ttl="55m").lookup(1).source == "redis"
    wait_until(lambda: spans()["warmer.load item"].attributes["warmer.reload"])
    load = spans()["warmer.load item"]
    assert load.parent is None and [link.context for link in load.links] == [request.get_span_context()]
    assert spans()["warmer.miss item"] is before["warmer.miss item"]


@pytest.mark.parametrize("background", [False, True])
def test_a_failure_is_told_by_its_type_and_no_span_holds_a_key(traced, spans, background):
    @traced.reader().cached(ttl="1h", name="profile", background=background)
    def profile(email: str) -> str:
        raise ConnectionError(f"no route for {email}")

    with pytest.raises((ConnectionError, warmer.Unavailable)):
        profile("ann@example.com")
    assert spans()["warmer.load profile"].attributes["error.type"] == "ConnectionError"
    assert len(spans()) == 2
    for span in spans().values():
        assert span.status.status_code is trace.StatusCode.ERROR and "ann" not in span.to_json()


@pytest.mark.parametrize("first", ["", "import opentelemetry.trace"])
def test_without_an_sdk_nothing_is_imported_and_no_span_is_begun(redis_server, first):
    program = f"""
import sys, redis
by_redis_py = "opentelemetry" in sys.modules
import warmer
{first}
warmer.loading.tracing._span = None
before = {{name for name in sys.modules if "opentelemetry" in name}}
with warmer.Reader(redis={redis_server.url!r}) as reader:
    for background in False, True:
        assert reader.cached(ttl="1h", name=f"f{{background}}", background=background)(lambda id: id)(1) == 1
assert before == {{name for name in sys.modules if "opentelemetry" in name}}
assert bool(before) == ({bool(first)} or by_redis_py)
"""
    subprocess.run([sys.executable, "-c", program], env=environment(), check=True, timeout=60)
