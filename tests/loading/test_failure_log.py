import contextlib
import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest

import warmer
from tests.reader.rig import Rig
from tests.support import RedisServer
from tests.support.fleet import environment

PRIVATE = {"EMAIL": "ann.zebedee@example.com", "PASSWORD": "hunter2hunter2", "SESSION": "s3ss10n"}


@pytest.fixture(scope="module")
def events():
    """What Sentry would be sent."""
    with RedisServer() as server:
        (database := server.folder / "empty.db").touch()
        command = [sys.executable, Path(__file__).with_name("sentry_app.py"), server.url, database]
        done = subprocess.run(
            command, env=environment(**PRIVATE), capture_output=True, text=True, timeout=120
        )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_failing_cache_is_one_error_event_with_a_type_of_its_own(events):
    assert [(each["level"], each["exception"]["values"][-1]["type"]) for each in events] == [
        ("error", f"LoadFailed[{name}]") for name in ("sql", "one", "two")
    ]
    assert "no such table: gone" in events[0]["exception"]["values"][-1]["value"]


def test_the_event_shows_the_loaders_lines_and_the_cause(events):
    cause, error = events[1]["exception"]["values"]
    assert (cause["type"], cause["value"]) == ("OSError", "'***' is refused with ***")
    assert error["value"] == "KeyError: '***'"
    frame = error["stacktrace"]["frames"][-1]
    assert (frame["function"], frame["context_line"].strip()) == (
        "profile",
        "raise KeyError(email) from error",
    )
    assert [frame["function"] for frame in cause["stacktrace"]["frames"]] == ["profile", "connect"]


def test_no_key_secret_or_variable_is_sent(events):
    for text in "zebedee", PRIVATE["PASSWORD"], PRIVATE["SESSION"]:
        assert text not in json.dumps(events)


@dataclasses.dataclass(frozen=True, slots=True)
class Customer:
    name: str
    card: int


@pytest.mark.parametrize("spell", [str, ascii, lambda customer: f"/by/{customer.name.replace(' ', '+')}"])
def test_the_values_inside_an_argument_stay_out_of_the_log(redis_server, caplog, spell):
    with Rig(redis_server) as rig:

        @rig.reader().cached(ttl="1h", background=True)
        def orders(customer: Customer) -> int:
            raise ConnectionError(f"cannot get {spell(customer)}")

        with contextlib.suppress(warmer.Unavailable):
            orders(Customer("Ann O'Private" if spell is str else "Ann Private", 4111111111))
    assert "cannot get" in caplog.text and "Private" not in caplog.text and "4111111111" not in caplog.text
