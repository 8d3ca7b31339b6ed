"""What 0.1.0 left in Redis opens warm in this checkout, and the two run side by side."""

import os
import subprocess

import pytest

from tests.support.fleet import ROOT
from tests.upgrade.deployment import Deployment, Release, old_release


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    try:
        return old_release(tmp_path_factory.mktemp("release-0.1.0"))
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", b"").decode().strip() or error
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"0.1.0 comes from git's history, which needs a full clone: {cause}")


@pytest.fixture(scope="session")
def new():
    return Release(ROOT)


@pytest.fixture(scope="module", params=["old-then-new", "new-then-old"])
def releases(request, old, new):
    """Both releases, in each order."""
    return (old, new) if request.param == "old-then-new" else (new, old)


@pytest.fixture
def deployment():
    with Deployment() as deployment:
        yield deployment


@pytest.fixture(scope="module")
def pair(releases):
    """A deployment and an app of each release. A module's tests share them, and use keys of their own."""
    with Deployment() as deployment:
        yield deployment, *map(deployment.app, releases)
