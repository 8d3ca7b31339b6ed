"""Each way to give Flower a login either works or is refused."""

import contextlib

import httpx
import pytest

from tests.support import Process, free_port
from tests.support.fleet import WARMER, environment
from tests.worker.probe import write_schedule

OAUTH = {
    "FLOWER_AUTH": ".*@example.com",
    "FLOWER_AUTH_PROVIDER": "flower.views.auth.GithubLoginHandler",
    "FLOWER_OAUTH2_KEY": "key",
    "FLOWER_OAUTH2_SECRET": "open-sesame",
    "FLOWER_OAUTH2_REDIRECT_URI": "http://127.0.0.1/login",
}


@contextlib.contextmanager
def flower(redis_server, folder, **variables):
    path, port = write_schedule(folder, redis=redis_server.url), free_port()
    command = [*WARMER, "flower", "-s", path, "--port", port]
    with (
        Process(command, folder / "log", cwd=folder, env=environment(**variables)) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        process.wait_for_log("flower is ready")
        yield http


@pytest.mark.parametrize(
    "variables",
    [
        {"FLOWER_BASIC_AUTH": "ann:one,bob:t:wo", "FLOWER_PORT": "tcp://127.0.0.1:5555"},
        {"FLOWER_BASIC_AUTH": "ann:one", "WARMER_FLOWER_LOGIN": "bob:t:wo"},
    ],
)
def test_flowers_own_variable_gives_a_login(redis_server, tmp_path, variables):
    with flower(redis_server, tmp_path, **variables) as http:
        for page in ("/", "/caches", "/caches/content", "/api/tasks"):
            logins = [None, ("ann", "wrong"), ("ann", "one"), ("bob", "t:wo")]
            assert [http.get(page, auth=each).status_code for each in logins] == [401, 401, 200, 200]


def test_without_a_login_no_other_site_may_read_the_caches_page(redis_server, tmp_path):
    with flower(redis_server, tmp_path) as http:
        for reply in map(http.get, ("/caches", "/caches/content")):
            assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (200, None)


def test_flowers_oauth_guards_the_caches_page(redis_server, tmp_path):
    with flower(redis_server, tmp_path, **OAUTH, FLOWER_BASIC_AUTH="") as http:
        for page in ("/", "/caches", "/caches/content"):
            assert http.get(page).headers["location"].startswith("/login")


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"FLOWER_BASIC_AUTH": "open-sesame"}, "FLOWER_BASIC_AUTH"),
        ({"FLOWER_BASIC_AUTH": "me:open-sesame,"}, "USER:PASSWORD"),
        ({"FLOWER_basic_auth": "me:open-sesamé"}, "ASCII"),
        (OAUTH | {"FLOWER_AUTH": ""}, "lacks FLOWER_AUTH"),
        ({"FLOWER_AUTH": "me@example.com"}, "lacks FLOWER_AUTH_PROVIDER"),
        ({"FLOWER_CONF": "settings.py"}, "FLOWER_CONF"),
    ],
)
def test_a_login_that_would_not_work_is_refused(run, monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    status, output = run("flower", "--port", free_port())
    assert status == 2
    assert message in " ".join(output.replace("│", "").split())
    assert "open-sesam" not in output


def test_a_login_in_flowers_own_file_is_not_passed_over(run, tmp_path):
    (tmp_path / "flowerconfig.py").write_text("basic_auth = ['me:open-sesame']\n")
    status, output = run("flower", "--port", free_port())
    assert status == 2
    assert "flowerconfig.py" in output
