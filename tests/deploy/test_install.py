"""Installs warmer as users do. Its dependencies are borrowed from this environment, so nothing is fetched."""

import importlib.metadata
import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import Process, free_port
from tests.support.fleet import ROOT

OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check")
ENVIRONMENT = {"PATH": os.environ["PATH"]}

# It waits for the worker's load without reading the key, since a read would load it.
READ = """
import json, time, redis, warmer
with warmer.Reader() as reader:
    server = redis.Redis(unix_socket_path=reader.schedule.redis.socket)
    deadline = time.monotonic() + 30
    while not server.keys("*greeting:v:*") and time.monotonic() < deadline:
        time.sleep(0.05)
    result = reader.cache("greeting").lookup("world")
print(json.dumps([warmer.__file__, result.source, result.value["text"]]))
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dependencies(distribution, extras=()):
    """The distributions that pip would install for this one."""
    for needed in map(Requirement, distribution.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            found = importlib.metadata.distribution(needed.name)
            yield found
            yield from dependencies(found, needed.extras)


def link_dependencies(packages):
    """Links only what the installed warmer declares, so that a missing dependency shows."""
    [installed] = importlib.metadata.distributions(name="warmer", path=[str(packages)])
    for each in {each.name: each for each in dependencies(installed)}.values():
        for name in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(each.locate_file(name))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in ("warmer", "tasks", "schedules"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", ROOT / ".gitignore", *ROOT.glob("LICENSE*")):
        shutil.copy(path, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=source)
    [path] = folder.iterdir()
    return path


@pytest.fixture
def git_url(source):
    if not shutil.which("git") and not os.environ.get("CI"):
        pytest.skip("git is not installed")
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


def test_the_wheel_holds_every_file_of_the_package_and_not_the_demo(source, wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {str(path.relative_to(source)) for path in source.glob("warmer/**/*") if path.is_file()}
    assert {".lua", ".in", ".html", ".typed"} <= {Path(name).suffix for name in packed}


@pytest.mark.parametrize("package", ["wheel", "git_url"])
def test_an_install_starts_a_new_project_and_another_process_reads_a_warmed_key(package, request, tmp_path):
    home, project = tmp_path / "venv", tmp_path / "project"
    project.mkdir()
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    tools = packages / "tools.pth"  # pip and hatchling
    tools.write_text("\n".join(site.getsitepackages()))
    python, warmer = home / "bin/python", home / "bin/warmer"
    run(python, "-m", "pip", "install", "-I", *OFFLINE, request.getfixturevalue(package), cwd=project)
    tools.unlink()
    link_dependencies(packages)

    run(warmer, "init", cwd=project)
    command = [warmer, "up", "--flower-port", free_port()]
    with Process(command, tmp_path / "up.log", cwd=project, env=ENVIRONMENT) as up:
        up.wait_for_log("warmer is up")
        location, origin, text = json.loads(run(python, "-c", READ, cwd=project))
        assert up.stop() == 0
    assert Path(location).is_relative_to(packages)
    assert (origin, text) == ("redis", "Hello, world!")
