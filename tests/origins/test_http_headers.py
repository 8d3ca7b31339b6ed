"""Key fields in headers, and the settings that enter an HTTP cache's fingerprint."""

import pytest

from warmer.codec import make_codec
from warmer.config import build_schedule, load_schedule
from warmer.errors import ScheduleError
from warmer.loading.bound import fingerprint
from warmer.origins import BadKey, describe

LANGUAGE = {"Accept-Language": "{lang}"}
PLACES = pytest.mark.parametrize(
    "place", [{"headers": LANGUAGE}, {"origin": {"headers": LANGUAGE}}], ids=["cache", "origin"]
)


def schedule_of(origin_headers=None, **http):
    things = {"origin": "api", "key": {"lang": "str"}, "http": {"path": "/{lang}", **http}, "ttl": 60}
    origin = {"url": "http://127.0.0.1", "headers": origin_headers or {}}
    return build_schedule({"origins": {"api": origin}, "caches": {"things": things}})


def definition(origin_headers=None, **http):
    return fingerprint(schedule_of(origin_headers, **http).caches["things"], make_codec(None, None))


@PLACES
def test_a_field_in_a_header_is_filled_in_as_it_is(api, server, place):
    things = api(key={"lang": "str"}, path="/menu", **place)
    languages = ["de", "de-CH, fr;q=0.9", "{lang} %0A"]
    for lang in languages:
        things.load(lang)
    assert [headers.get_all("Accept-Language") for _, headers, *_ in server.seen] == [[x] for x in languages]


@PLACES
@pytest.mark.parametrize("lang", ["de\r\nX-Admin: 1", "de\n", "de\0", " de", "de ", "dé"])
def test_a_key_that_a_header_cannot_carry_fails_and_is_not_sent(api, server, place, lang):
    [error] = api(key={"lang": "str"}, path="/menu", **place).load(lang)
    assert isinstance(error, BadKey)
    assert "accept-language" in str(error)
    assert server.seen == []


def test_a_caches_header_replaces_its_origins_and_other_braces_there_are_text(api, server):
    origin = {"X-Json": '{"a": {"b": 1}}', "X-Filter": '{"id": {id}}', "X-Lang": "{lang}"}
    api(origin={"headers": origin}, headers={"x-lang": "{{en}}"}).load(7)
    sent = [server.seen[0][1].get_all(name) for name in origin]
    assert sent == [['{"a": {"b": 1}}'], ['{"id": 7}'], ["{en}"]]


def test_an_origins_header_may_name_only_fields_of_the_key_but_a_secret_may_hold_braces(
    tmp_path, monkeypatch
):
    with pytest.raises(ScheduleError, match=r"header X-Tenant holds \{tenant\}.*http\.headers"):
        schedule_of({"X-Tenant": "{tenant}"})
    monkeypatch.setenv("TOKEN", "a{b}c")
    (tmp_path / "s.yaml").write_text(
        "origins: {api: {url: 'http://127.0.0.1', headers: {X-Token: '${TOKEN}'}}}\n"
        "caches: {one: {origin: api, http: /one, ttl: 1h}}"
    )
    assert load_schedule(tmp_path / "s.yaml").caches["one"].origin.headers == {"X-Token": "a{b}c"}


def test_a_caches_header_is_kept_out_of_errors():
    schedule = schedule_of(headers={"X-Token": "hunter22"})
    assert "hunter22" not in describe(ValueError("sent hunter22"), schedule) + repr(schedule)


def test_only_settings_that_change_the_value_change_the_fingerprint():
    same = [definition({"Authorization": "Bearer new"}), definition(next="none"), definition(redirects="all")]
    assert set(same) == {definition()}
    assert definition(LANGUAGE) == definition(headers={"accept-language": "{lang}"})
    others = [
        definition(),
        definition(LANGUAGE),
        definition(headers={"Accept-Language": "de"}),
        definition(next="link"),
        definition(next={"select": "a", "param": "p"}),
        definition(next={"select": "b", "param": "p"}),
    ]
    assert len(set(others)) == len(others)
