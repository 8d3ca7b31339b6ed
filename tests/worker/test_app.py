import contextlib
import json

import celery
import pytest
from kombu.exceptions import OperationalError

from tests.support import RedisServer, free_port
from warmer.config import build_schedule
from warmer.errors import ScheduleError, WarmerError
from warmer.warming import Nudge
from warmer.worker import attach, create_app
from warmer.worker.publisher import Publisher
from warmer.worker.tasks import TASK

NUDGE = Nudge("refresh", "word", 0)


def schedule_of(redis, **settings):
    return build_schedule({"redis": redis, "caches": {"word": {"python": "os:getpid", "ttl": 60}}} | settings)


def publisher_of(redis, **settings):
    return contextlib.closing(Publisher(create_app(schedule_of(redis, **settings))))


def test_the_app_leaves_other_celery_apps_alone(redis_server):
    app = create_app(schedule_of(redis_server.url))
    app.finalize()
    app.set_current()
    app.set_default()
    assert celery.current_app._get_current_object() is not app
    assert TASK in app.tasks
    assert TASK not in celery.Celery(set_as_current=False).tasks


def test_the_schedule_names_the_broker_whatever_the_environment_says(redis_server, monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", f"redis://127.0.0.1:{free_port()}")
    with publisher_of(redis_server.url) as publisher:
        publisher.send(NUDGE)
        assert publisher.queued() == 1


def test_two_namespaces_in_one_database_share_no_key(redis_server):
    with (
        publisher_of(redis_server.url, namespace="one") as one,
        publisher_of(redis_server.url, namespace="two") as two,
    ):
        one.send(NUDGE)
        assert (one.queued(), two.queued()) == (1, 0)
    assert {key.partition(":")[0] for key in redis_server.admin.keys("*")} == {"one"}


def test_a_nudge_is_plain_json_with_no_eta_even_after_a_flush(redis_server):
    with publisher_of(redis_server.url) as publisher:
        publisher.send(NUDGE)
        redis_server.admin.flushall()
        assert publisher.queued() == 0
        publisher.send(NUDGE)
    [message] = map(json.loads, redis_server.admin.lrange("warmer:celery:warmer.warmer", 0, -1))
    assert message["content-type"] == "application/json"
    assert [message["headers"][name] for name in ("shadow", "eta", "expires")] == ["refresh:word", None, None]


def test_the_broker_logs_in_as_the_cache_does():
    with (
        RedisServer(username="app", password="p@ss/;word#", tls=True) as server,
        publisher_of(server.setting) as publisher,
    ):
        publisher.send(NUDGE)
        assert publisher.queued() == 1


def test_a_broker_on_a_unix_socket_keeps_its_password_and_database(tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "r.sock"
    with (
        RedisServer(password="secret", config={"unixsocket": socket}) as server,
        publisher_of(f"unix://:secret@{socket}?db=3") as publisher,
    ):
        publisher.send(NUDGE)
        assert list(server.admin.info("keyspace")) == ["db3"]


def test_the_certificate_of_a_separate_broker_is_verified():
    with (
        RedisServer(tls=True) as server,
        publisher_of(server.setting, broker=server.url) as publisher,
        pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        publisher.send(NUDGE)


def test_a_cluster_needs_a_separate_broker():
    with pytest.raises(ScheduleError, match="broker"):
        create_app(schedule_of({"cluster": [f"127.0.0.1:{free_port()}"]}))


@pytest.mark.parametrize("database", [0, 1])
def test_a_broker_that_is_a_cluster_node_is_refused(redis_server, database):
    with (
        RedisServer(password="secret", config={"cluster-enabled": "yes"}) as node,
        publisher_of(redis_server.url, broker=f"{node.url[:-1]}{database}") as publisher,
        pytest.raises(WarmerError, match="is a Redis Cluster node") as refusal,
    ):
        publisher.check()
    assert "secret" not in str(refusal.value)


def test_attaching_changes_no_setting(redis_server):
    app = celery.Celery("shop", broker=redis_server.url, set_as_current=False)
    before = dict(app.conf)
    attach(app, schedule_of(redis_server.url))
    assert dict(app.conf) == before
    with pytest.raises(WarmerError, match="already has a schedule"):
        attach(app, schedule_of(redis_server.url))
