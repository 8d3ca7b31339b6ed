import gzip
import json
import logging
import ssl
import threading
from datetime import date
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.origins.scripted import reply
from tests.support.certificates import certificates
from tests.support.process import free_port
from warmer.config.settings import HttpLoader
from warmer.errors import ABSENT, RetryAfter, WarmerError
from warmer.origins import NOT_MODIFIED, BadKey, Blame, Tagged, blame
from warmer.origins.http import transport


@pytest.fixture
def answering(server, subject):
    def make(*replies, timeout=20.0, **loader):
        server.replies += replies
        return subject(HttpLoader("/things/{id}", **loader), url=server.url, timeout=timeout)

    return make


def test_a_key_changes_nothing_in_the_url_but_its_own_place(server, subject):
    things = subject(HttpLoader("/a/{k}/z?q={k}&n=1"), {"k": "str"}, f"{server.url}/v1/?token=t%2B")

    @given(st.text("./\\?#&=%2Ff+ @:;\r\né{}", max_size=6))
    @example("//127.0.0.1:1")
    @settings(suppress_health_check=list(HealthCheck))
    def check(key):
        [target] = things.load(key)
        if not key or {".", ".."} & set(key.replace("\\", "/").split("/")):
            assert isinstance(target, BadKey)
        else:
            url = urlsplit(target)
            assert [unquote(part) for part in url.path.split("/")] == ["", "v1", "a", key, "z"]
            assert parse_qs(url.query) == {"token": ["t+"], "q": [key], "n": ["1"]}

    check()
    assert [type(things.load(key)[0]) for key in ("", ".", "..", "x/../y")] == [BadKey] * 4


def test_one_connection_serves_values_and_absences(server, answering):
    things = answering(
        reply(404), reply(body=b"null"), reply(body=gzip.compress(b"[1]"), content_encoding="gzip")
    )
    assert things.load(1) + things.load(2) + things.load(3) == [ABSENT, None, [1]]
    assert len({address for *_, address in server.seen}) == 1


@pytest.mark.parametrize(
    ("answer", "cause", "expected"),
    [
        (reply(400), "400", Blame.KEY),
        (reply(401), "401", Blame.OUTAGE),
        (reply(403), "403", Blame.SERVER_ERROR),
        (reply(500), "500", Blame.SERVER_ERROR),
        (reply(502), "502", Blame.OUTAGE),
        (reply(304, b""), "304", Blame.UNKNOWN),
        (reply(body=b"<html>", content_type="text/html"), "text/html", Blame.UNKNOWN),
        (reply(body=b"[" * 100_000), "not with JSON", Blame.UNKNOWN),
        (lambda write: write(reply(body=b"12", content_length=4)), "truncated", Blame.UNKNOWN),
        (lambda write: None, "disconnected", Blame.OUTAGE),
        (reply(302, location="//127.0.0.1:1/x"), "redirected to http://127.0.0.1:1,", Blame.UNKNOWN),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_fails_the_load(answering, answer, cause, expected):
    with pytest.raises(WarmerError, match=cause) as caught:
        answering(answer).load(1)
    assert blame(caught.value) is expected


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("", 1), ("-3", 1), ("nan", 1), ("9" * 400, 3600), ("Thu, 11 Nov 2027 12:00:30 GMT", 30)],
    ids=lambda value: str(value)[:9],
)
@pytest.mark.parametrize("status", [429, 503])
def test_throttling_raises_retry_after(answering, status, header, seconds):
    with pytest.raises(RetryAfter) as caught:
        answering(reply(status, retry_after=header, date="Thu, 11 Nov 2027 12:00:00 GMT")).load(1)
    assert caught.value.seconds == seconds


@pytest.mark.parametrize("status", [401, 403, 408, 500, 502, 529])
def test_any_outage_may_ask_for_a_pause(answering, status):
    things = answering(reply(status, retry_after="7"), reply(status))
    with pytest.raises(RetryAfter) as caught:
        things.load(1)
    assert caught.value.seconds == 7
    with pytest.raises(WarmerError, match=f"answered {status}") as caught:
        things.load(1)
    assert not isinstance(caught.value, RetryAfter)


@pytest.mark.parametrize("status", [202, 400, 413])
def test_a_reply_about_one_key_does_not_pause_the_others(answering, status):
    with pytest.raises(WarmerError, match=f"answered {status}") as caught:
        answering(reply(status, retry_after="7")).load(1)
    assert not isinstance(caught.value, RetryAfter)


def test_redirects_within_the_origin_are_followed_a_few_times(answering):
    assert answering(reply(301, location="1/")).load(1) == ["/things/1/"]
    with pytest.raises(WarmerError, match="more than 3"):
        answering(*[reply(307, location="/loop")] * 4).load(1)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", reply(content_length=9999)])
def test_a_dripping_reply_ends_at_the_deadline(answering, start):
    done = threading.Event()

    def drip(write):
        write(start)
        for _ in range(500):
            if not done.wait(0.02):
                write(b" ")

    with pytest.raises(TimeoutError):
        answering(drip, timeout=0.2).load(1)
    done.set()


def test_the_size_limit_counts_unpacked_bytes(answering, monkeypatch):
    monkeypatch.setattr(transport, "MAX_BODY", 10_000)
    with pytest.raises(WarmerError, match="more than 10,000 bytes"):
        answering(reply(body=gzip.compress(b" " * 20_000 + b"1"), content_encoding="gzip")).load(1)


def test_a_post_body_keeps_the_types_of_fields(server, subject):
    body = {"ids": ["{id}"], "on": "{day}", "text": "{q}/{id} {{x}}", "n": 1}
    things = subject(HttpLoader("/find", "POST", body), {"id": "int", "day": "date", "q": "str"}, server.url)
    server.replies.append(reply(etag='"a"'))
    assert things.load((5, date(2027, 1, 2), '"{id}'), etag='"a"') == [{}]
    _, headers, sent, _ = server.seen[0]
    assert json.loads(sent) == {"ids": [5], "on": "2027-01-02", "text": '"{id}/5 {x}', "n": 1}
    assert "If-None-Match" not in headers


def test_select_takes_a_path_and_fails_without_it(answering):
    bodies = [b'{"data": [null]}', b'{"data": []}', b'{"data": "text"}']
    things = answering(*[reply(body=body) for body in bodies], select=("data", 0))
    assert things.load(1) == [None]
    for _ in range(2):
        with pytest.raises(WarmerError, match=r"has no data\.0"):
            things.load(1)


def test_an_etag_revalidates_and_an_odd_one_is_ignored(server, answering):
    things = answering(reply(etag='W/"a"'), reply(304, b""), reply(etag="x" * 256), reply(etag='"é"'))
    assert things.load(1) == [Tagged({}, 'W/"a"')]
    assert things.load(1, etag='W/"a"') == [NOT_MODIFIED]
    assert server.seen[1][1]["If-None-Match"] == 'W/"a"'
    assert things.load(1) + things.load(1) == [{}, {}]


def test_secrets_are_sent_but_reach_no_log_or_error(server, subject, caplog):
    caplog.set_level(logging.DEBUG)
    server.replies.append(reply(500))
    url = server.url.replace("//", "//me:hunter22@") + "?key=hunter22"
    with pytest.raises(WarmerError) as answered:
        subject(HttpLoader("/{id}"), url=url, headers={"X-Token": "hunter22\n"}).load(1)
    with pytest.raises(WarmerError, match="X-Token") as refused:
        subject(HttpLoader("/{id}"), url=url, headers={"X-Token": "hunter22\nX: y"}).load(1)
    [(target, headers, *_)] = server.seen
    assert (target, headers["X-Token"]) == ("/1?key=hunter22", "hunter22")
    assert headers["Authorization"] == "Basic bWU6aHVudGVyMjI="
    assert "hunter22" not in f"{caplog.text}{answered.value}{refused.value}"


def test_check_connects_and_sends_no_request(server, subject):
    subject(HttpLoader("/{id}"), url=server.url).check()
    assert server.seen == []
    with pytest.raises(WarmerError, match="refused") as caught:
        subject(HttpLoader("/{id}"), url=f"http://127.0.0.1:{free_port()}").check()
    assert blame(caught.value) is Blame.UNREACHABLE


def test_the_proxy_of_the_environment_is_used(server, subject, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", server.url)
    url = f"http://127.0.0.1:{free_port()}"
    assert subject(HttpLoader("/{id}"), url=url).load(1) == [f"{url}/1"]


def test_https_verifies_the_certificate(server, subject, monkeypatch):
    files, tls = certificates(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(files["cert"], files["key"])
    server.get_request = lambda: (tls.wrap_socket(server.socket.accept()[0], server_side=True), ("", 0))
    url = server.url.replace("http", "https")
    with pytest.raises(WarmerError, match="CERTIFICATE_VERIFY_FAILED"):
        subject(HttpLoader("/{id}"), url=url).check()
    monkeypatch.setenv("SSL_CERT_FILE", files["ca"])
    assert subject(HttpLoader("/{id}"), url=url).load(1) == ["/1"]
