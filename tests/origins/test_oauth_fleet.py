"""Real workers, a reader and Flower around an API with pages and tokens."""

import json
import logging
import subprocess
import traceback
from urllib.parse import quote, quote_plus

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import warmer
from tests.origins.oauth_api import SECRET, OAuthApi
from tests.reader.rig import pass_time
from tests.support import Fleet, Process, free_port, wait_until
from tests.support.fleet import WARMER, environment
from tests.warming.rig import busiest
from warmer.origins.redaction import client_login

PAGES = {"path": "/contacts/{id}", "select": "items", "next": {"select": "cursor", "param": "after"}}


@pytest.fixture
def crm(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with OAuthApi(pages=5) as api:
        yield api


def write(folder, redis, crm, keys, rate, **cache):
    path = folder / "schedule.yaml"
    contacts = {"origin": "crm", "key": {"id": "int"}, "http": PAGES, "keep": keys, "ttl": "1h"} | cache
    origins = {"crm": {"url": crm.url, "rate": rate, "auth": crm.auth}}
    path.write_text(json.dumps({"redis": redis.url, "origins": origins, "caches": {"contacts": contacts}}))
    return path


def test_pages_tokens_and_retries_of_the_whole_fleet_keep_to_the_rate(
    redis_server, crm, tmp_path, record_property
):
    """Tokens run out every four seconds, and once all are revoked while the endpoint is slow."""
    crm.life, crm.says = 4.0, {"expires_in": 4}
    path = write(tmp_path, redis_server, crm, list(range(20)), "10/s", wait="60s")
    with Fleet(path, workers=2), warmer.Reader(path) as reader:
        wait_until(lambda: crm.count() >= 30, timeout=60)
        crm.issuing.clear()
        asked = crm.count("/token")
        crm.revoke()
        wait_until(lambda: crm.refused and crm.count("/token") > asked, timeout=60)
        pass_time(1.5)  # in which budget is granted to loads that cannot use it yet
        crm.issuing.set()
        assert reader.cache("contacts").get(100) == [0, 1, 2, 3, 4]
        last_pages = [f"/contacts/{id}?after=4" for id in range(20)]
        wait_until(lambda: all(map(crm.count, last_pages)), timeout=90)
        assert reader.cache("contacts").get_many(range(20)) == {id: [0, 1, 2, 3, 4] for id in range(20)}
    most = busiest([call.at for call in crm.calls], 1.0)
    record_property("figures", f"most={most} all={crm.count()} tokens={len(crm.tokens)} 401={crm.refused}")
    assert most <= 11
    assert len(crm.tokens) > 4


def everything_in(redis):
    """Every key and value. DUMP is not used, since it compresses."""
    client = redis.client()
    readers = {
        b"string": client.get,
        b"hash": client.hgetall,
        b"set": client.smembers,
        b"list": lambda key: client.lrange(key, 0, -1),
        b"zset": lambda key: client.zrange(key, 0, -1),
        b"none": str,
    }
    return repr([(key, readers[client.type(key)](key)) for key in client.scan_iter()])


def test_neither_the_secret_nor_a_token_is_shown_or_stored(redis_server, crm, tmp_path, caplog, monkeypatch):
    """The API quotes the token when it refuses one, and its endpoint quotes the secret."""
    provider, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    caplog.set_level(logging.DEBUG)
    path, port, errors = write(tmp_path, redis_server, crm, [1], "200/s", ttl="3s"), free_port(), []

    def command(*words):
        done = subprocess.run(
            [*WARMER, *words, "-s", path], env=environment(), capture_output=True, text=True
        )
        return done.stdout + done.stderr

    def fail(id):
        with pytest.raises(warmer.Unavailable) as caught:
            reader.cache("contacts").get(id)
        errors.extend(traceback.format_exception(caught.value))

    with (
        Process(
            [*WARMER, "flower", "-s", path, "--port", port], tmp_path / "log", env=environment()
        ) as flower,
        Fleet(path) as fleet,
        warmer.Reader(path) as reader,
    ):
        flower.wait_for_log("flower is ready")
        assert reader.cache("contacts").get(2) == [0, 1, 2, 3, 4]
        wait_until(lambda: crm.count("/contacts/1?after=4"), timeout=60)
        crm.life = -1
        crm.revoke()
        fail(3)
        crm.secret = "another"
        fail(4)
        shown = {"check": command("check", "--connect"), "status": command("status", "--json")}
        wait_until(lambda: "Loading contacts fails" in fleet.logs(), timeout=60)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
            pages = (
                "/caches/content",
                "/tasks",
                "/tasks/datatable?draw=1&start=0&length=99",
                "/workers",
                "/metrics",
            )
            shown["pages"] = "".join(http.get(page).text for page in pages)
        shown |= {"redis": everything_in(redis_server), "fleet": fleet.logs(), "flower": flower.log()}
    shown |= {"errors": "".join(errors), "log": caplog.text}
    shown["spans"] = "".join(span.to_json() for span in spans.get_finished_spans())

    secrets = [
        SECRET,
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        client_login("warmer app", SECRET),
        *crm.tokens,
    ]
    assert [(place, each) for place, text in shown.items() for each in secrets if each in text] == []
    for place in ("check", "status", "pages", "redis", "fleet", "errors", "log"):
        assert "answered 401" in shown[place], place
    assert "error.type" in shown["spans"]
