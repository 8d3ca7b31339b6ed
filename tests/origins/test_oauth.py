"""OAuth2 client credentials."""

import json
import multiprocessing
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote

import pytest

import warmer
from tests.origins.oauth_api import SECRET, OAuthApi
from tests.origins.scripted import reply, scripted_server
from tests.reader.rig import Rig
from tests.support import free_port, wait_until
from warmer.config import build_schedule, load_schedule
from warmer.errors import RetryAfter, ScheduleError, Unavailable, WarmerError
from warmer.origins import Blame, Call, Origins, blame, describe
from warmer.origins.http import oauth
from warmer.origins.redaction import client_login

TOKEN = reply(body={"access_token": "the-token"})


def settings(url, oauth2=None, http=None, **origin):
    given = {"token_url": "/token", "client_id": "warmer app", "client_secret": SECRET} | (oauth2 or {})
    cache = {"origin": "api", "key": {"id": "int"}, "http": {"path": "/{id}"} | (http or {}), "ttl": 60}
    return {
        "origins": {"api": {"url": url, "timeout": 20, "auth": {"oauth2": given}} | origin},
        "caches": {"item": cache, "other": cache | {"timeout": 19}},
    }


class Client:
    """One process's origins. `spent` counts the requests that were paid for, beyond each load's first."""

    def __init__(self, schedule):
        self.schedule, self.origins, self.spent = schedule, Origins(schedule), []

    def load(self, id=1, cache="item", spend=None):
        call = Call(0.0, spend=spend or (lambda: self.spent.append(id)))
        return self.origins.load(self.schedule.caches[cache], [id], call)[0]


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as stack:

        def make(url=None, *args, schedule=None, **origin):
            made = Client(schedule or build_schedule(settings(url, *args, **origin)))
            stack.callback(made.origins.close)
            return made

        yield make


@pytest.fixture
def crm(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with OAuthApi() as api:
        yield api
        api.issuing.set()


@pytest.fixture
def later(monkeypatch):
    """Moves the tokens' clock ahead."""
    ahead = []
    monkeypatch.setattr(oauth, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(ahead)))
    return ahead.append


@pytest.mark.parametrize("way", ["basic", "body"])
def test_one_token_serves_every_cache_of_the_origin(client, crm, way):
    extra = {"scope": ["a.read", "b.read"], "audience": "https://crm/", "params": {"resource": "x&y=z"}}
    things = client(f"{crm.url}/v1", {"client_auth": way} | extra)
    assert things.load() == things.load(2, "other") == {"items": [0], "cursor": None}
    assert [call.path for call in crm.calls] == ["/token", "/v1/1", "/v1/2"]
    form = dict(parse_qsl(crm.calls[0].body.decode()))
    login = {"client_id": "warmer app", "client_secret": SECRET} if way == "body" else {}
    asked = {"scope": "a.read b.read", "audience": "https://crm/", "resource": "x&y=z"}
    assert form == {"grant_type": "client_credentials"} | asked | login
    assert ("authorization" in map(str.lower, crm.calls[0].headers)) == (way == "basic")
    assert things.spent == [1]


def test_a_401_gets_one_new_token_and_one_retry_and_both_are_paid_for(client, crm):
    things = client(crm.url)
    things.load()
    crm.revoke()
    assert things.load(2)["items"] == [0]
    assert (crm.bearers(), things.spent) == ([0, 0, 1], [1, 2, 2])
    crm.life = -1
    crm.revoke()
    with pytest.raises(WarmerError, match="answered 401") as caught:
        things.load(3)
    assert crm.bearers()[3:] == [1, 2] and blame(caught.value) is Blame.OUTAGE


def test_a_token_that_ends_between_pages_repeats_that_page_alone(client, crm):
    crm.pages = 3
    things = client(crm.url, None, {"select": "items", "next": {"select": "cursor", "param": "after"}})
    assert things.load(spend=lambda: crm.count() == 2 and crm.revoke()) == [0, 1, 2]
    assert [call.path for call in crm.calls] == [
        *("/token", "/1", "/1?after=1"),
        *("/token", "/1?after=1", "/1?after=2"),
    ]


def test_without_budget_there_is_neither_a_new_token_nor_a_retry(client, crm):
    def refuse():
        raise Unavailable("no budget", "budget")

    things = client(crm.url)
    things.load()
    crm.revoke()
    with pytest.raises(Unavailable):
        things.load(spend=refuse)
    assert crm.count() == 3


@pytest.mark.parametrize("status", [200, 500])
def test_loads_that_meet_an_expired_token_together_share_one_request(client, crm, monkeypatch, status):
    things, waiting = client(crm.url), []
    things.load()
    crm.revoke()
    crm.issuing.clear()
    crm.token_status, crm.mode = status, "hang"
    left = oauth.deadlines.left
    counted = SimpleNamespace(left=lambda: waiting.append(1) or left())  # as each begins to wait for a token
    monkeypatch.setattr(oauth, "deadlines", counted)
    with ThreadPoolExecutor(12) as pool:
        loads = [pool.submit(things.load, id) for id in range(12)]
        wait_until(lambda: crm.active == 12)
        crm.mode = "ok"
        wait_until(lambda: len(waiting) == 12)
        crm.issuing.set()
    assert crm.count("/token") == 2
    if status == 200:
        assert [load.result()["items"] for load in loads] == [[0]] * 12
        assert sorted(things.spent[1:]) == sorted(
            [*range(12)] * 2
        )  # a grant from before the wait is not used
    else:
        assert {str(load.exception()) for load in loads} == {
            "the token endpoint of origin 'api' answered 500"
        }


def test_a_late_401_leaves_the_new_token_alone(client, crm):
    things = client(crm.url)
    things.load()
    crm.revoke()
    things.load(2, spend=lambda: things.load(3))
    assert crm.count("/token") == 2


@pytest.mark.parametrize(
    ("says", "due"),
    [
        ({"expires_in": 600}, 540),
        ({"expires_in": "100"}, 80),
        *(({"expires_in": odd}, 3540) for odd in (None, "soon", 0, -5, [1], "nan")),
        ({}, 3540),
    ],
    ids=str,
)
def test_a_token_is_renewed_before_it_expires(client, crm, later, says, due):
    crm.says = says
    things = client(crm.url)
    things.load()
    later(due - 10)
    things.load()
    later(10)
    things.load()
    assert (crm.bearers(), crm.refused) == ([0, 0, 1], 0)


def test_the_old_token_serves_while_its_renewal_is_slow_or_fails(client, crm, later):
    things = client(crm.url)
    things.load()
    later(3541)
    crm.issuing.clear()
    crm.token_status = 503
    with ThreadPoolExecutor(1) as pool:
        renewing = pool.submit(things.load)
        wait_until(lambda: crm.count("/token") == 2)
        things.load()
        crm.issuing.set()
    assert renewing.result() == things.load()
    assert (crm.bearers(), crm.count("/token")) == ([0] * 4, 2)
    later(60)
    with pytest.raises(WarmerError, match="token endpoint of origin 'api' answered 503"):
        things.load()


def test_a_renewal_that_hangs_leaves_its_load_time_to_use_the_old_token(client, crm, later):
    things = client(crm.url, timeout=3)
    things.load()
    later(3541)
    crm.issuing.clear()
    assert things.load()["items"] == [0]


def test_the_loads_deadline_covers_a_token_that_drips(client, server):
    def drip(write):
        write(b"HTTP/1.1 200 OK\r\n")
        for _ in range(600):
            write(b"X: y\r\n")
            time.sleep(0.05)

    server.replies.append(drip)
    with pytest.raises(WarmerError, match=r"token endpoint .* did not answer in time"):
        client(server.url, timeout="300ms").load()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (reply(401, {"error": "invalid_client", "error_description": SECRET}), "401, invalid_client .*_auth"),
        (reply(400, {"error": "invalid_scope"}), r"400, invalid_scope \(check `scope`"),
        (reply(400, {"error": SECRET}), r"400 \(check `client_id`"),
        (reply(404, b"<html>"), "404 for /token"),
        (reply(307, location="/elsewhere"), "no redirect is followed"),
        (reply(200, b"<html>"), "no usable `access_token`"),
        (reply(200, {"access_token": "a\r\nX-Evil: 1"}), "no usable `access_token`"),
        (reply(200, {"error": "invalid_client"}), "200, invalid_client"),
        (lambda write: write(f"{client_login('warmer app', SECRET)} {SECRET}\r\n\r\n".encode()), "Protocol"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_is_an_outage_that_names_its_cause_and_no_secret(client, server, answer, message):
    server.replies.append(answer)
    with pytest.raises(WarmerError, match=f"token endpoint of origin 'api'.*{message}") as caught:
        client(server.url).load()
    shown = "".join(traceback.format_exception(caught.value))
    assert SECRET not in shown and client_login("warmer app", SECRET) not in shown
    assert (blame(caught.value), len(server.seen)) == (Blame.OUTAGE, 1)


def test_a_token_endpoint_that_is_down_or_busy_stops_the_load(client, server):
    with pytest.raises(WarmerError, match=r"token endpoint .*ConnectError"):
        client(server.url, {"token_url": f"http://127.0.0.1:{free_port()}/token"}).load()
    server.replies.append(reply(429, retry_after="7"))
    with pytest.raises(RetryAfter) as caught:
        client(server.url).load()
    assert caught.value.seconds == 7


def test_an_error_that_quotes_the_token_or_the_secret_is_redacted(client, server):
    server.replies += TOKEN, lambda write: write(b"the-token\r\n\r\n")
    things = client(server.url)
    with pytest.raises(WarmerError, match=r"Protocol.*\*\*\*") as caught:
        things.load()
    assert "the-token" not in str(caught.value)
    told = describe(ValueError(f"{SECRET} {quote(SECRET, safe='')}"), things.schedule)
    assert told == "ValueError: *** ***" and SECRET not in repr(things.schedule)


def test_another_hosts_endpoint_gets_none_of_the_origins_headers_or_budget(client, crm):
    with OAuthApi(tokens=crm.tokens) as login:
        headers = {"X-Key": "gateway", "X-Id": "{id}"}
        things = client(crm.url, {"token_url": f"{login.url}/token"}, headers=headers, rate="1/min")
        things.load()
        assert (login.count(), crm.count(), things.spent) == (1, 1, [])
        assert not {"x-key", "x-id"} & set(map(str.lower, login.calls[0].headers))
    client(crm.url, headers=headers).load()
    assert {"X-Key", "X-Id"} & crm.calls[1].headers.keys() == {"X-Key"}


def test_a_load_that_waited_long_for_another_hosts_token_waits_for_budget_again(client, crm):
    with OAuthApi(tokens=crm.tokens) as login:
        login.delay = 0.06
        things = client(crm.url, {"token_url": f"{login.url}/token"}, rate="10/s")
        things.load()
    assert things.spent == [1]


@pytest.mark.parametrize("way", ["redirect", "link"])
def test_the_token_follows_nothing_to_another_host(client, server, way):
    with scripted_server() as other:
        linked = reply(body=[1], link=f'<{other.url}/2>; rel="next"')
        server.replies += TOKEN, reply(307, location=other.url) if way == "redirect" else linked
        with pytest.raises(WarmerError, match="only addresses within the origin"):
            client(server.url, None, {"next": "link"}).load()
        assert other.seen == []


def test_a_rotated_secret_is_used_for_the_next_token(client, crm, tmp_path):
    (secret := tmp_path / "secret").write_text(SECRET + "\n")
    (path := tmp_path / "s.yaml").write_text(
        json.dumps(settings(crm.url, {"client_secret": f"${{file:{secret}}}"}))
    )
    things = client(schedule=load_schedule(path))
    things.load()
    crm.secret = "the second secret"
    secret.write_text(crm.secret)
    crm.revoke()
    things.load()
    assert crm.bearers() == [0, 0, 1]
    assert describe(ValueError(f"{SECRET}, {crm.secret}"), things.schedule) == "ValueError: ***, ***"


def test_check_asks_for_a_token_and_for_no_value(client, crm):
    things = client(crm.url)
    things.origins.check(things.schedule.caches["item"])
    assert [call.path for call in crm.calls] == ["/token"]
    things = client(crm.url, {"client_secret": "wrong"})
    with pytest.raises(WarmerError, match="invalid_client"):
        things.origins.check(things.schedule.caches["item"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_tokens_request_gets_its_own(crm, redis_server):
    crm.issuing.clear()
    with Rig(redis_server) as rig, warmer.Reader(redis=redis_server.url, **settings(crm.url)) as reader:
        parent = rig.spawn(reader.cache("item").get, 1)
        wait_until(lambda: crm.count("/token") == 1)
        child = multiprocessing.get_context("fork").Process(target=reader.cache("item").get, args=[2])
        child.start()
        rig.callback(child.kill)
        wait_until(lambda: crm.count("/token") == 2)
        crm.issuing.set()
        child.join(30)
        assert (child.exitcode, parent.result()["items"]) == (0, [0])
    assert sorted(crm.bearers()) == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"url": "sqlite:///shop.db"}, "only to an HTTP origin"),
        ({"url": "https://ann:pw@127.0.0.1"}, "has a login"),
        ({"headers": {"authorization": "x"}}, "sets the Authorization header"),
        ({"http": {"headers": {"Authorization": "{id}"}}}, "sets the Authorization header"),
        ({"auth": {"oauth": {}}}, "oauth2"),
        ({"oauth2": {"client_secret": None}}, "`client_secret` is missing"),
        ({"oauth2": {"client_secret": " "}}, "client_secret"),
        ({"oauth2": {"client_auth": "header"}}, "client_auth"),
        ({"oauth2": {"params": {"client_secret": SECRET}}}, "a setting of its own"),
        *(
            ({"oauth2": {"token_url": url}}, "token_url")
            for url in ("token", "//127.0.0.1/t", "ftp://127.0.0.1/t", f"http://a:{SECRET}@127.0.0.1", "/a b")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_settings_that_cannot_work_are_faults(change, message):
    with pytest.raises(ScheduleError, match=message) as caught:
        build_schedule(settings(**{"url": "https://127.0.0.1"} | change))
    assert SECRET not in str(caught.value)
