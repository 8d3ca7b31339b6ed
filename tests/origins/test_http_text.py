"""`as: text`."""

import pytest

import warmer
from tests.origins.scripted import reply
from warmer.config import build_schedule
from warmer.errors import ABSENT, ScheduleError, WarmerError
from warmer.origins import Tagged

TEXT = {"as": "text"}


@pytest.mark.parametrize(
    ("body", "kind", "value"),
    [
        ("id;café\r\n".encode("cp1252"), 'text/csv; Charset="windows-1252"', "id;café\r\n"),
        ("\ufeff茶".encode(), "text/plain", "茶"),
        ("茶".encode("utf-16"), "application/xml; charset=UTF-16", "茶"),
        (b'{"errors": [1]}', "application/json", '{"errors": [1]}'),
        (b"", "text/plain", ""),
    ],
)
def test_a_body_is_decoded_by_its_declared_charset(api, body, kind, value):
    assert api(reply(body=body, content_type=kind), **TEXT).load(1) == [value]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (reply(body=b"caf\xe9"), "not with text in the charset 'utf-8'"),
        (reply(body=b"a", content_type="text/plain; charset=klingon"), "charset 'klingon'"),
        (reply(body=b"61", content_type="text/plain; charset=hex"), "charset 'hex'"),
        (reply(body=b"a", link='</2>; rel="next"'), r"several \(under `http`, set `next: none`"),
        (reply(content_type="application/problem+json"), "problem document"),
        (reply(202, b"wait"), "not a whole value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_that_is_not_the_whole_value_fails(api, answer, cause):
    with pytest.raises(WarmerError, match=cause):
        api(answer, **TEXT).load(1)


def test_text_has_etags_and_absence_and_accepts_any_type_unless_told(api, server):
    assert api(reply(body=b"a", etag='"1"'), **TEXT).load(1) == [Tagged("a", '"1"')]
    assert api(reply(404), origin={"headers": {"Accept": "text/csv"}}, **TEXT).load(1) == [ABSENT]
    api(headers={"Accept": "text/html"}, **TEXT).load(1)
    assert [each[1].get_all("Accept") for each in server.seen] == [["*/*"], ["text/csv"], ["text/html"]]


def test_a_body_that_is_not_json_names_the_setting(api):
    with pytest.raises(WarmerError, match="set `as: text`"):
        api(reply(body=b"a,b", content_type="text/csv")).load(1)


def settings(url="http://127.0.0.1", **http):
    cache = {"origin": "api", "http": {"path": "/rates", **http}, "ttl": 60}
    return {"origins": {"api": {"url": url}}, "caches": {"rates": cache}}


@pytest.mark.parametrize("http", [{"select": "items"}, {"next": "link"}, {"next": {"select": "more"}}])
def test_text_has_no_parts_to_select_or_join(http):
    with pytest.raises(ScheduleError, match="`as` is text"):
        build_schedule(settings(**TEXT, **http))


def test_text_is_another_definition_and_json_is_the_same(server, redis_server):
    def read(**http):
        with warmer.Reader(redis=redis_server.url, **settings(server.url, **http)) as reader:
            result = reader.cache("rates").lookup()
            return result.value, result.source

    assert read() == ("/rates", "origin")
    assert read(**{"as": "json"}) == ("/rates", "redis")
    assert read(**TEXT) == ('"/rates"', "origin")
