import os

import pytest

from warmer.config import (
    RedisSettings,
    Tls,
    broker_faults,
    build_schedule,
    ensure_private_dir,
    is_private,
    load_schedule,
)
from warmer.errors import ScheduleError, WarmerError

HOST = (("h", 6379),)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("redis://h", RedisSettings("single", HOST)),
        ("redis://[::1]:7000/3\n", RedisSettings("single", (("::1", 7000),), db=3)),
        ("redis://a%40b:p%2F%23@h?db=2", RedisSettings("single", HOST, db=2, username="a@b", password="p/#")),
        ("unix://:p@/run/r.sock?db=1", RedisSettings("single", socket="/run/r.sock", db=1, password="p")),
        ("rediss://h?ssl_cert_reqs=CERT_NONE", RedisSettings("single", HOST, tls=Tls(verify=False))),
        (
            {"url": "rediss://h?ssl_ca_certs=/ca", "password": " p ", "tls": {"cert": "/c"}},
            RedisSettings("single", HOST, password=" p ", tls=Tls("/ca", "/c")),
        ),
        (
            {"sentinels": "a, b:1", "master": "m", "read_from": "replica", "tls": True},
            RedisSettings("sentinel", (("a", 26379), ("b", 1)), master="m", read_from="replica", tls=Tls()),
        ),
        ({"cluster": ["h"]}, RedisSettings("cluster", HOST, shards=32)),
        ({"cluster": [("h", 6379)], "shards": 8}, RedisSettings("cluster", HOST, shards=8)),
    ],
)
def test_redis_is_a_url_or_a_mapping(given, expected):
    assert build_schedule({"redis": given}).redis == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("localhost:6379", "is not a URL"),
        ("sentinel://h", "unknown scheme"),
        ("redis://h/x", "not a number"),
        ("redis://h:99999", "host or port"),
        ("redis://h?socket_timeout=9", "unknown option"),
        ("redis://h?ssl_ca_certs=/ca", "rediss://"),
        ({"password": "p"}, "no server is named"),
        ({"url": "redis://h", "cluster": "h"}, "exclude each other"),
        ({"url": "redis://h/1", "db": 2}, "differs"),
        ({"url": "redis://:p@h", "credential_provider": "a:b"}, "exclude each other"),
        ({"url": "redis://h", "credential_provider": "provider"}, "module:name"),
        ({"url": "redis://h", "tls": {"min_version": "1.1"}}, "not one of the choices"),
        ({"url": "rediss://h", "tls": False}, "`tls` is false"),
        ({"url": "redis://h", "tls": {"key": "k"}}, "add `cert`"),
        ({"url": "redis://h", "shards": 2}, "only with `cluster`"),
        ({"sentinels": ["h"]}, "`master` is missing"),
        ({"cluster": []}, "is empty"),
        ({"cluster": "h", "db": 1}, "only database 0"),
        ({"cluster": "h", "shards": 1025}, "1 to 1,024"),
        ({"cluster": "h", "read_from": "replica"}, "only with `sentinels`"),
    ],
)
def test_redis_settings_that_cannot_work_are_refused(given, expected):
    with pytest.raises(ScheduleError, match=expected):
        build_schedule({"redis": given})


def test_a_cluster_needs_a_broker_only_for_workers(load):
    cluster = "redis: {cluster: [h]}\n"
    assert [fault.place for fault in broker_faults(load(cluster))] == ["s.yaml:1"]
    assert broker_faults(load(cluster + "broker: redis://h:6380")) == []


@pytest.mark.parametrize("broker", ["redis://H/0", "rediscluster://other", "redis+cluster://other"])
def test_a_cluster_is_refused_as_the_broker(faults, broker):
    assert "Celery cannot use" in faults(f"redis: {{cluster: [h]}}\nbroker: {broker}")[0]


def test_the_private_socket_depends_only_on_which_schedule_is_read(load, tmp_path, monkeypatch):
    redis = load("redis: ''").redis
    (tmp_path / "link").symlink_to("s.yaml")
    (tmp_path / "other.yaml").write_text("caches:")
    monkeypatch.chdir("/")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert redis.kind == "private"
    assert len(redis.socket) < 60
    assert load_schedule(tmp_path / "link").redis == redis != load_schedule(tmp_path / "other.yaml").redis


def test_the_private_directory_is_made_for_its_owner_alone(tmp_path):
    socket = str(tmp_path / "run" / "r.sock")
    assert not is_private(socket)
    ensure_private_dir(socket)
    ensure_private_dir(socket)
    assert is_private(socket)
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("flaw", ["open", "link", "foreign"])
def test_a_directory_that_others_could_use_is_refused(tmp_path, monkeypatch, flaw):
    folder = tmp_path / "run"
    folder.mkdir(0o700)
    if flaw == "open":
        folder.chmod(0o755)
    elif flaw == "link":
        folder.symlink_to(folder.rename(tmp_path / "real"))
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(WarmerError, match="open to others"):
        ensure_private_dir(str(folder / "r.sock"))
