"""What 0.1.0 left in Redis opens warm in this checkout, and the two run side by side."""

import io
import os
import subprocess
import zipfile

import pytest

from tests.support.fleet import ROOT
from tests.upgrade.deployment import Deployment, Release

OLD_COMMIT = "020e1c3b85f55db35dbd4cda2cfef0072d0ae3bd"  # 0.1.0, stored format 1


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    command = ["git", "archive", "--format=zip", OLD_COMMIT]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", b"").decode().strip() or error
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"0.1.0 comes from git's history, which needs a full clone: {cause}")
    folder = tmp_path_factory.mktemp("release-0.1.0")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return Release(folder)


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
