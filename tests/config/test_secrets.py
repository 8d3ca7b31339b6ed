"""`${file:PATH}` in a schedule."""

import os
import pickle
from pathlib import Path

import pytest

from warmer.codec import make_codec
from warmer.config.secrets import current
from warmer.loading.bound import fingerprint
from warmer.origins import describe
from warmer.policy import apps

ORIGIN = "origins: {db: {url: '${file:secret}'}}"
URL = "postgresql://app:first-word@db/shop"
EVERYWHERE = """
redis:
  sentinels: [watch]
  master: shop
  password: ${file:secret}-redis
  sentinel_password: ${file:secret}-sentinel
broker: redis://:${file:secret}-broker@queue
origins:
  db:
    url: postgresql://app:${file:secret}-db@db/shop
    follow: {url: "postgresql://app:${file:secret}-primary@primary/shop"}
  api:
    url: https://api.example.com?key=${file:secret}-query
    headers: {Authorization: "Bearer ${file:secret}-header", X-Scope: "{id} ${file:secret}-scope"}
caches:
  item:
    origin: api
    key: {id: int}
    http: {path: /item, headers: {X-Key: "${file:secret}-own"}}
    ttl: 1h
"""
USES = "redis", "sentinel", "broker", "db", "primary", "query", "header", "scope", "own"


@pytest.fixture
def secret(load):
    return Path("secret").absolute()


@pytest.mark.parametrize(
    "content",
    [URL.encode(), f"{URL}\n".encode(), f"{URL}\r\n\r\n".encode("utf-8-sig"), f"{URL}\r\n".encode("utf-16")],
)
def test_line_ends_and_byte_order_marks_make_no_difference(load, secret, content):
    secret.write_bytes(content)
    assert current(load(ORIGIN).origins["db"].url) == URL


def test_a_file_gives_any_setting_and_may_have_a_default(load, secret, monkeypatch):
    monkeypatch.setenv("file", "5")
    secret.write_text("40/s\n")
    origins = "{a: {rate: '${file:secret}', timeout: '${file:none:-2s}', concurrency: '${file:-9}'}}"
    origin = load(f"origins: {origins}").origins["a"]
    assert (origin.rate, origin.timeout, origin.concurrency) == (40, 2, 5)


def test_what_a_file_holds_is_not_substituted_again_nor_trimmed_inside(load, secret):
    secret.write_text(" ${HOME} {id} \n")
    assert (
        current(load("redis: {url: 'redis://a', password: '${file:secret}'}").redis.password)
        == " ${HOME} {id} "
    )


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: None, "cannot be read: No such file"),
        (lambda path: path.write_text(" \n"), "is empty"),
        (lambda path: path.write_bytes(b"\x80"), "is not UTF-8"),
        (lambda path: path.write_text("x" * 1_000_001), "is larger than"),
        (Path.mkdir, "is not an ordinary file"),
        (os.mkfifo, "is not an ordinary file"),
    ],
)
def test_a_file_that_gives_no_value_at_the_start_is_a_fault(faults, secret, make, problem):
    make(secret)
    [fault] = faults(ORIGIN)
    assert "s.yaml:1" in fault and f"the file 'secret' {problem}" in fault


def test_a_fault_does_not_show_what_the_file_holds(faults, secret):
    secret.write_text("hunter2")
    found = faults("origins: {db: {url: '${file:secret}', rate: '${file:secret}'}}")
    assert len(found) == 2 and "hunter2" not in str(found)


def test_a_secret_follows_its_file_and_outlasts_its_replacement(load, secret, monkeypatch):
    secret.write_text(URL)
    url = load(ORIGIN.replace("secret", f"secret:-{URL}")).origins["db"].url
    monkeypatch.chdir("/")
    secret.write_text(rotated := "postgresql://other:p/w?d@db/shop")
    assert current(url) == rotated
    for spoil in secret.unlink, secret.touch, lambda: secret.write_text("postgres"):
        spoil()
        assert current(url) == rotated


@pytest.mark.parametrize("moved", ["redis://:second@b", "redis://:second@a/1"])
@pytest.mark.parametrize("setting", ["redis", "broker"])
def test_a_file_that_names_another_server_is_ignored_with_one_warning(load, secret, caplog, setting, moved):
    secret.write_text("redis://:first@a")
    schedule = load(f"{setting}: ${{file:secret}}")
    secret.write_text(moved)
    for _ in range(2):
        assert "first" in current(schedule.broker or schedule.redis.password)
    assert caplog.text.count("takes a restart") == 1 and "second" not in caplog.text


def test_a_rotation_changes_no_fingerprint_and_no_identity(load, secret):
    schedules = []
    for word in "first", "sec{on}d":
        secret.write_text(word)
        schedules.append(load(EVERYWHERE))
    schedules.append(pickle.loads(pickle.dumps(schedules[0])))
    assert len({fingerprint(each.caches["item"], make_codec(None)) for each in schedules}) == 1
    assert len({(apps.identity(apps.record_of(each)), each.redis) for each in schedules}) == 1


def test_former_and_present_secrets_are_all_redacted(load, secret):
    secret.write_text("first")
    schedule, words = load(EVERYWHERE), []
    for word in "first", "second", "third":
        secret.write_text(word)
        words += [f"{word}-{use}" for use in USES]
        assert describe(OSError(" ".join(words)), schedule) == "OSError:" + " ***" * len(words)
