"""Runs the commands and health checks of docker-compose.yml natively. Only addresses are changed."""

import ast
import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
import redis
from ruamel.yaml import YAML

import warmer
from tasks import seed
from tests.support import Process, free_port, wait_until
from tests.support.fleet import ROOT, WARMER

SERVICES = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
PROGRAMS = {"warmer": WARMER, "python": [sys.executable]}


class Deployment:
    """`folder` holds what the Dockerfile copies to the image's working directory."""

    def __init__(self, folder, database_url, stack):
        self.folder, self._stack = folder, stack
        self.redis_port, self.flower_port = free_port(), free_port()
        self.variables = {
            "DATABASE_URL": database_url,
            "REDIS_URL": f"redis://127.0.0.1:{self.redis_port}/0",
            "SALE_AT": "",
            "WARMER_FLOWER_LOGIN": "me:open-sesame",
        }

    def _native(self, words):
        program, *rest = words
        rest = [
            word.replace("0.0.0.0", "127.0.0.1").replace(":5555", f":{self.flower_port}") for word in rest
        ]
        return [*PROGRAMS.get(program, [program]), *rest]

    def _options(self, name):
        given = {variable: self.variables[variable] for variable in SERVICES[name].get("environment", ())}
        return {"cwd": self.folder, "env": {"PATH": os.environ["PATH"]} | given}

    def start(self, name, *address):
        command = [*self._native(SERVICES[name]["command"]), *address]
        return self._stack.enter_context(Process(command, self.folder / f"{name}.log", **self._options(name)))

    def check(self, name):
        kind, *words = SERVICES[name]["healthcheck"]["test"]
        assert kind == "CMD"
        if name == "redis":
            words[1:1] = ["-p", str(self.redis_port)]
        return subprocess.run(self._native(words), capture_output=True, text=True, **self._options(name))

    def wait_healthy(self, name):
        wait_until(lambda: self.check(name).returncode == 0, 60, f"{name} to be healthy")


@pytest.fixture
def database_url(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE shop")
        yield f"{postgres_url.rpartition('/')[0]}/shop"
        admin.execute("DROP DATABASE shop WITH (FORCE)")


@pytest.fixture
def deployment(tmp_path, database_url):
    for line in (ROOT / "Dockerfile").read_text().splitlines():
        if line.startswith("COPY --chown"):
            *_, source, target = line.split()
            shutil.copytree(ROOT / source, tmp_path / target)
    with contextlib.ExitStack() as stack:
        yield Deployment(tmp_path, database_url, stack)


def refreshes(flower):
    tasks = flower.get("/api/tasks", params={"state": "SUCCESS"}).json().values()
    return [ast.literal_eval(task["result"]) for task in tasks if task["name"] == "refresh:product"]


def test_the_services_warm_the_shop_and_their_health_checks_tell_the_truth(deployment, monkeypatch):
    assert deployment.check("redis").returncode != 0
    deployment.start("redis", "--bind", "127.0.0.1", "--port", deployment.redis_port)
    deployment.wait_healthy("redis")
    filling = deployment.start("seed")
    assert filling.wait(60) == 0, filling.log()

    for name, value in deployment.variables.items():
        monkeypatch.setenv(name, value)
    assert deployment.check("flower").returncode != 0
    deployment.start("flower", "--port", deployment.flower_port)
    worker = deployment.start("worker")
    worker.wait_for_log("worker is ready")
    deployment.wait_healthy("flower")
    with httpx.Client(base_url=f"http://127.0.0.1:{deployment.flower_port}", trust_env=False) as flower:
        assert flower.get("/tasks").status_code == 401
        flower.auth = ("me", "open-sesame")
        wait_until(lambda: flower.get("/api/workers", params={"status": 1}).json(), what="Flower to listen")
        beat = deployment.start("beat")
        # A worker that begins to follow loads its keys with no Celery task. An event's reloads are tasks.
        with redis.Redis("127.0.0.1", int(deployment.redis_port)) as server:
            wait_until(lambda: len(server.keys("*:product:v:*")) >= len(seed.LISTED), 60, "the first loads")
        with warmer.Reader(deployment.folder / "schedules") as reader:
            assert reader.trigger("after-import")
        wait_until(lambda: sum(each["loaded"] for each in refreshes(flower)) >= len(seed.LISTED), 60)
        for report in refreshes(flower):
            assert report == {"cache": "product", "loaded": report["loaded"], "absent": 0, "failed": 0}
        assert "Product 1" not in flower.get("/api/tasks").text
    assert SERVICES["beat"]["healthcheck"] == SERVICES["worker"]["healthcheck"]
    deployment.wait_healthy("worker")

    with warmer.Reader(deployment.folder / "schedules") as reader:
        product = reader.cache("product").lookup(7)
        assert (product.source, product.value["name"]) == ("redis", "Product 7")
        on_sale = seed.ON_SALE[0]
        assert reader.cache("price").get(on_sale)["cents"] == seed.cents(on_sale)

    assert (worker.stop(), beat.stop()) == (0, 0)
    assert deployment.check("worker").stdout.startswith("unhealthy")
    assert "Traceback" not in worker.log() + beat.log()


def test_the_databases_health_check_passes_only_where_it_listens(postgres_url):
    _, program, *options = SERVICES["postgres"]["healthcheck"]["test"]
    found = shutil.which(program) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"))
    for port, healthy in ((urlsplit(postgres_url).port, True), (free_port(), False)):
        done = subprocess.run([found, *options, "-p", str(port)], capture_output=True)
        assert (done.returncode == 0) is healthy
