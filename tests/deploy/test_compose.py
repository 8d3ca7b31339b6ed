"""Checks docker-compose.yml without a Docker engine."""

import shutil

import pytest
import redis
import typer.main
from ruamel.yaml import YAML

from tests.support import Process, free_port
from tests.support.fleet import ROOT
from warmer import cli
from warmer.config import load_schedule

SERVICES = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
OURS = {name: service for name, service in SERVICES.items() if service.get("command", [""])[0] == "warmer"}


def test_every_published_port_is_on_loopback():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_nothing_runs_as_root():
    assert "\nUSER 10001\n" in (ROOT / "Dockerfile").read_text()
    assert all(
        service.get("user") in ("redis", "postgres") for service in SERVICES.values() if "image" in service
    )


def test_lasting_services_have_a_health_check_and_wait_only_for_services_that_start():
    for name, service in SERVICES.items():
        assert name == "seed" or service["healthcheck"]["test"]
        for needed in service.get("depends_on", ()):
            assert SERVICES[needed].get("profiles") in (None, service.get("profiles"))


@pytest.mark.parametrize("name", ["flower", "flower-ha"])
def test_flower_has_no_default_login(name):
    assert SERVICES[name]["environment"]["WARMER_FLOWER_LOGIN"].startswith("${WARMER_FLOWER_LOGIN:?")


@pytest.mark.parametrize("name", OURS)
def test_the_command_line_accepts_each_command(name):
    _, command, *options = OURS[name]["command"]
    parsed = typer.main.get_command(cli.app).commands[command].make_context(command, options)
    assert parsed.info_name == name.removesuffix("-ha")


def test_the_sentinel_profile_points_the_shop_at_its_sentinels(tmp_path, monkeypatch):
    worker = SERVICES["worker-ha"]
    source, target, _ = worker["volumes"][0].split(":")
    for file in ROOT.glob("schedules/*"):
        shutil.copy(file, tmp_path)
    shutil.copy(ROOT / source, tmp_path / target.removeprefix("/app/schedules/"))
    monkeypatch.setenv("REDIS_SENTINELS", worker["environment"]["REDIS_SENTINELS"])
    settings = load_schedule(tmp_path).redis
    assert [SERVICES[host]["profiles"] for host, _ in settings.nodes] == [["sentinel"]] * 3
    assert f"monitor {settings.master} " in SERVICES["sentinel-1"]["command"][-1]


def test_the_sentinels_command_starts_a_sentinel(redis_server, tmp_path):
    *shell, script = SERVICES["sentinel-1"]["command"]
    primary = SERVICES["redis-a"]["networks"]["sentinel"]["ipv4_address"]
    assert f"{primary} 6379" in script
    script = script.replace(f"{primary} 6379", f"{redis_server.host} {redis_server.port}")
    script = script.replace("redis-server", redis_server.process.command[0])
    port = free_port()
    command = [*shell, f"{script} --bind 127.0.0.1 --port {port}"]
    with (
        Process(command, tmp_path / "log", cwd=tmp_path) as process,
        redis.Redis("127.0.0.1", port) as client,
    ):
        process.wait_for_log("+monitor")
        assert client.sentinel_master("shop")["port"] == redis_server.port
