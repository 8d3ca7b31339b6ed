"""Lists that come in pages."""

import json
import time

import pytest

from tests.origins.scripted import reply
from tests.reader.rig import Rig
from tests.support import HttpOrigin
from warmer.config import HttpLoader, NextInBody
from warmer.errors import ABSENT, RetryAfter, Unavailable, WarmerError
from warmer.origins import Blame, blame
from warmer.origins.http import adapter, transport

CURSOR = {"select": "items", "next": {"select": "cursor", "param": "after"}}


def page(items, to, **headers):
    return reply(body=items, link=f'<{to}>; rel="next"', **headers)


def targets(server):
    return [target for target, *_ in server.seen]


@pytest.mark.parametrize(
    "link",
    [
        '<URL/p;v=2?ids=1,2>; rel="next"',
        "</p;v=2?ids=1,2>;REL=Next",
        '</first>; rel="first"; title="a, <b>", <../p;v=2?ids=1,2>; title="x;y"; rel="last next"',
        '</first>; rel="first"\r\nLink: </p;v=2?ids=1,2>; rel="next"',
    ],
)
def test_a_link_is_followed_however_it_is_spelt(api, server, link):
    things = api(reply(body=[1], link=link.replace("URL", server.url)), reply(body=[2]), next="link")
    assert things.load(1) == [[1, 2]]
    assert targets(server) == ["/things/1", "/p;v=2?ids=1,2"]


@pytest.mark.parametrize(
    ("beside", "way"),
    [
        ({"next": "?p=2"}, "link"),
        ({"links": {"next": "?p=2"}}, "link"),
        ({"_links": {"next": {"href": "?p=2"}}}, "link"),
        ({"@odata.nextLink": "?p=2"}, "link"),
        ({"paging": {"more": "?p=2"}}, {"select": "paging.more"}),
    ],
)
def test_a_link_in_the_body_is_followed(api, server, beside, way):
    things = api(reply(body={"items": [1]} | beside), reply(body={"items": [2]}), select="items", next=way)
    assert things.load(1) == [[1, 2]]
    assert targets(server)[1] == "/things/1?p=2"


def test_each_page_has_the_origins_query_and_the_keys_headers(api, server):
    pages = page([1], "?p=2"), page([], "?key=k&p=3"), reply(204, b"")
    things = api(*pages, next="link", headers={"X-Id": "{id}"}, origin={"url": f"{server.url}?key=k"})
    assert things.load(7) == [[1]]
    assert targets(server) == ["/things/7?key=k", "/things/7?p=2&key=k", "/things/7?key=k&p=3"]
    assert [headers["X-Id"] for _, headers, *_ in server.seen] == ["7"] * 3


@pytest.mark.parametrize("end", [{}, {"cursor": None}, {"cursor": ""}, {"cursor": 0}])
def test_a_cursor_stays_text_and_replaces_the_one_before(api, server, end):
    bodies = {"items": [1], "cursor": "a&b=/ é#"}, {"items": [], "cursor": 20}, {"items": [2]} | end
    things = api(*[reply(body=body) for body in bodies], path="/t?after=0&id={id}", **CURSOR)
    assert things.load(1) == [[1, 2]]
    assert targets(server)[1:] == ["/t?id=1&after=a%26b%3D%2F%20%C3%A9%23", "/t?id=1&after=20"]


def test_a_cursor_goes_in_the_body_that_has_a_place_for_it(api, server):
    pages = reply(body={"items": [1], "cursor": "{id}"}), reply(body={"items": [2]})
    way = {"select": "cursor", "param": "variables.after"}
    things = api(*pages, body={"variables": {"id": "{id}", "after": None}}, select="items", next=way)
    assert things.load(1) == [[1, 2]]
    assert [json.loads(body)["variables"]["after"] for _, _, body, _ in server.seen] == [None, "{id}"]
    assert targets(server) == ["/things/1"] * 2


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (reply(404), "404 for page 2"),
        (reply(410), "410 for page 2"),
        (reply(202, []), "202"),
        (reply(500), "500"),
        (reply(body={"a": 1}), "not a list"),
        (page([2], "/things/1"), "loop"),
        (page([2], "http://localhost:1/p3"), "only addresses within the origin"),
        (reply(body=[2], content_range="1-1/3"), "not where `next` looks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_on_a_later_page_fails_the_whole_list(api, server, second, cause):
    with pytest.raises(WarmerError, match=cause) as caught:
        api(page([1], "/p2"), second, next="link").load(1)
    assert blame(caught.value) is not Blame.NOT_FOUND
    assert len(server.seen) == 2


def test_only_the_first_page_can_make_a_key_absent_and_any_can_ask_for_a_pause(api):
    things = api(reply(404), page([1], "/p2"), reply(429), next="link")
    assert things.load(1) == [ABSENT]
    with pytest.raises(RetryAfter):
        things.load(1)


@pytest.mark.parametrize(
    ("body", "way", "cause"),
    [
        ({"cursor": "same"}, CURSOR["next"], "loop"),
        ({"cursor": True}, CURSOR["next"], "neither text nor"),
        ({"cursor": "abc"}, {"select": "cursor"}, "give `next` a `param`"),
        ({"next": "/p2"}, CURSOR["next"], "not where `next` looks"),
        ({"next": 2}, "link", "not where `next` looks"),
        ({"has_more": True}, "link", "not where `next` looks"),
        ({"has_more": True}, None, "one page of several"),
    ],
)
def test_a_cursor_that_leads_nowhere_fails(api, body, way, cause):
    with pytest.raises(WarmerError, match=cause):
        api(*[reply(body={"items": [1]} | body)] * 2, select="items", next=way).load(1)


def test_pages_are_bounded_in_number_and_in_total_size(api, server, monkeypatch):
    monkeypatch.setattr(adapter, "MAX_PAGES", 3)
    things = api(*[page([1000], f"/p{number}") for number in range(5)], next="link")
    with pytest.raises(WarmerError, match="more than 3 pages"):
        things.load(1)
    monkeypatch.setattr(transport, "MAX_BODY", 10)
    with pytest.raises(WarmerError, match="more than 10 bytes"):
        things.load(1)
    assert len(server.seen) == 5


def test_a_thousand_pages_are_joined_and_one_more_is_refused(subject):
    def pages(path):
        number = int(path.partition("after=")[2] or 1)
        return {"items": [number], "cursor": number + 1 if number < int(path[1:5]) else None}

    with HttpOrigin(pages) as origin:
        things = subject(
            HttpLoader("/{id}", select=("items",), next=NextInBody(("cursor",), "after")), url=origin.url
        )
        assert things.load(1000) == [list(range(1, 1001))]
        with pytest.raises(WarmerError, match="more than 1,000 pages for one key, which is the limit"):
            things.load(1001)
        assert origin.count() == 2000


def test_each_redirect_is_paid_for_as_a_page_is(api, server):
    sent_before = []
    things = api(reply(301, location="/a"), page([1], "/p2"), reply(body=[2]), next="link")
    assert things.load(1, spend=lambda: sent_before.append(len(server.seen))) == [[1, 2]]
    assert sent_before == [1, 2]


def test_the_first_pages_etag_does_not_stand_for_the_list(api, server):
    things = api(reply(body=[1], etag='"a"'), page([1], "/p2", etag='"a"'), reply(body=[2]), next="link")
    assert things.load(1) + things.load(1, etag='"a"') == [[1], [1, 2]]
    assert not any("If-None-Match" in headers for _, headers, *_ in server.seen)


def test_no_page_is_asked_for_without_budget(api, server):
    def refuse():
        raise Unavailable("no budget", "budget")

    with pytest.raises(Unavailable):
        api(page([1], "/p2"), next="link").load(1, spend=refuse)
    assert len(server.seen) == 1


def test_each_page_takes_a_token_and_a_timeout_of_its_own_but_no_second_slot(redis_server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    def pages(path):
        number = int(path.partition("after=")[2] or 0)
        return {"items": [number], "cursor": number + 1 if number < 2 else None}

    with HttpOrigin(pages) as origin, Rig(redis_server) as rig:
        limits = {"url": origin.url, "rate": "1/s", "concurrency": 1, "timeout": "700ms"}
        cache = rig.cache(limits=limits, http={"path": "/{id}", **CURSOR}, wait="20s")
        began = time.time()
        assert cache.get(1) == [0, 1, 2]
        assert [call.at - began >= 0.95 * number for number, call in enumerate(origin.calls)] == [True] * 3
