"""A reply is a value only if it says so."""

import pytest

from tests.origins.scripted import reply
from tests.reader.rig import Rig, seen
from warmer.errors import ABSENT, WarmerError
from warmer.origins import Blame, Tagged, blame

GRAPHQL = {"body": {"query": "query($id: ID!) {{ thing(id: $id) {{ name }} }}", "variables": {"id": "{id}"}}}
FAILED = {"data": {"thing": {"name": None}}, "errors": [{"message": "no name for key 12345"}]}
NEXT = '</things/1?page=2>; rel="next"'

NO_VALUES = {
    **{
        f"status {status}": (reply(status), str(status), {}) for status in (202, 205, 206, 207, 226, 300, 304)
    },
    "bytes": (reply(body=b"12", content_range="bytes 0-1/4"), "part of the body", {"next": "none"}),
    "206 of bytes": (reply(206, b"12", content_range="bytes 0-1/4"), "206", {"next": "none"}),
    "range": (reply(body=[1], content_range="0-0/9"), "one page of several", {}),
    "link": (reply(body=[1], link=NEXT), "`next: link`.*`next: none`", {}),
    "last item": (reply(body=[1], link=NEXT), "one page of several", {"select": "-1"}),
    "link in the body": (reply(body={"results": [], "next": "/?p=2"}), "one page", {"select": "results"}),
    "302": (reply(302, location="/elsewhere"), "302.*`redirects: all`", {}),
    "303": (reply(303, location="/elsewhere"), "303", {}),
    "login": (reply(307, location="/users/sign_in?back=1"), "to a login", {"redirects": "all"}),
    "graphql": (reply(body=FAILED), "GraphQL errors", GRAPHQL),
    "graphql with select": (reply(body=FAILED), "GraphQL errors", GRAPHQL | {"select": "data.thing"}),
    "graphql by get": (reply(body=FAILED), "GraphQL", {"path": "/q?query={{thing(id:{id}){{name}}}}"}),
    "graphql by path": (reply(body=FAILED), "GraphQL", {"path": "/graphql", "body": {"id": "{id}"}}),
    "graphql by type": (reply(body=FAILED, content_type="application/graphql-response+json"), "GraphQL", {}),
    "graphql by form": (reply(body=FAILED | {"data": None}), "GraphQL", {}),
    "json-rpc": (reply(body={"jsonrpc": "2.0", "id": 1, "error": {"code": -1}}), "JSON-RPC", {}),
    "problem": (reply(content_type="application/problem+json"), "problem document", {}),
    "cut short": (lambda write: write(reply(body=b"12", content_length=4)), "truncated", {}),
}


@pytest.mark.parametrize(("answer", "cause", "http"), NO_VALUES.values(), ids=NO_VALUES)
def test_a_reply_that_is_not_the_whole_value_fails_the_load(api, server, answer, cause, http):
    with pytest.raises(WarmerError, match=cause) as caught:
        api(answer, **http).load(12345)
    assert blame(caught.value) is not Blame.NOT_FOUND
    assert "12345" not in str(caught.value)
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    ("document", "http"),
    [
        ({"id": 1, "errors": [{"message": "line 3", "path": ["a"]}]}, {}),
        ({"data": [1], "errors": ["row 3 was skipped"]}, {}),
        ({"errors": [{"message": "disk full"}]}, {}),
        ({"hits": 1, "errors": 2}, {"body": {"query": "query planning", "id": "{id}"}}),
        ({"hits": 1, "errors": 2}, {"body": {"query": {"term": "{id}"}}}),
        ({"data": {"thing": None}, "errors": []}, GRAPHQL),
        ({"jsonrpc": "2.0", "result": 1, "error": None}, {}),
        ({"title": "Chapter 1", "next": "/chapters/2"}, {}),
    ],
)
def test_a_body_that_only_resembles_a_failure_or_a_page_is_a_value(api, document, http):
    assert api(reply(body=document), **http).load(1) == [document]


@pytest.mark.parametrize(
    ("answer", "http", "value"),
    [
        (reply(201, [1]), {}, [1]),
        (reply(203, [1]), {}, [1]),
        (reply(204, b""), {}, ABSENT),
        (reply(410), {}, ABSENT),
        (reply(body=[1], content_range="0-0/*"), {}, [1]),
        (reply(body=[1], content_range="items 0-0/1"), {}, [1]),
        (
            reply(body=[1], link='</a>; rel="prev"; title="rel=next; rel=next", </b>; rel=next-archive'),
            {},
            [1],
        ),
        (reply(body=[1], link=NEXT), {"next": "none"}, [1]),
        (reply(206, [1], content_range="0-0/9"), {"next": "none"}, [1]),
        (reply(body=[1], link=NEXT), {"select": "0"}, 1),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_whole_reply_or_a_page_taken_on_purpose_is_a_value(api, answer, http, value):
    assert api(answer, **http).load(1) == [value]


@pytest.mark.parametrize("status", [301, 307, 308])
def test_a_move_is_followed_with_the_same_request_but_never_to_another_host(api, server, status):
    moves = [reply(status, location=to) for to in ("/new", f"http://localhost:{server.server_port}/new")]
    things = api(moves[0], reply(body=7), moves[1], body={"id": "{id}"})
    assert things.load(1) == [7]
    assert [(path, body) for path, _, body, _ in server.seen][1] == ("/new", b'{"id": 1}')
    with pytest.raises(WarmerError, match="only addresses within the origin"):
        things.load(1)
    assert len(server.seen) == 3


def test_all_redirects_are_followed_on_request_and_a_303_drops_the_body(api, server):
    things = api(reply(302, location="/a"), reply(303, location="/b"), body={"id": "{id}"}, redirects="all")
    assert things.load(1) == ["/b"]
    assert [body for _, _, body, _ in server.seen] == [b'{"id": 1}', b'{"id": 1}', b""]


def test_an_etag_is_neither_sent_to_nor_taken_from_another_address(api, server):
    things = api(reply(307, location="/v2"), reply(body=2, etag='"1"'), reply(body=3, etag='"3"'))
    assert things.load(1, etag='"1"') == [2]
    assert ["If-None-Match" in headers for _, headers, *_ in server.seen] == [True, False]
    assert things.load(1) == [Tagged(3, '"3"')]


def test_an_unchanged_page_that_has_gained_a_next_one_is_not_confirmed(api):
    with pytest.raises(WarmerError, match="one page of several"):
        api(reply(304, b"", link=NEXT)).load(1, etag='"a"')


@pytest.mark.parametrize("case", ["status 202", "status 206", "graphql", "302", "link"])
def test_the_old_value_stays_until_the_origin_says_that_it_is_gone(server, redis_server, case):
    answer, _, http = NO_VALUES[case]
    with Rig(redis_server) as rig:
        cache = rig.cache(limits={"url": server.url}, http={"path": "/{id}", **http}, local=False)
        for id, later in enumerate([answer, reply(410)]):
            server.replies += [reply(body="good"), later]
            assert cache.get(id) == "good"
            rig.age(id, 4500)
            if later is answer:
                assert seen(cache, id) == ("good", "redis", "stale")
            else:
                assert not cache.lookup(id).found
        assert len(server.seen) == 4
