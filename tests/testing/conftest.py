import subprocess
import sys

import pytest

from tests.support.fleet import environment


class Project:
    """An app's folder. Its schedule names a live Redis, to which no run may connect."""

    def __init__(self, folder, server):
        self._folder, self._server = folder, server

    def write(self, files):
        for name, text in files.items():
            (self._folder / name).parent.mkdir(exist_ok=True)
            (self._folder / name).write_text(text)

    def run(self, *arguments, connects=False, **variables):
        """The output of a Python command that must succeed."""
        before = self._connections()
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self._folder,
            env=environment(REDIS_URL=self._server.url, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables),
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert (self._connections() > before) == connects
        return done.stdout + done.stderr

    def _connections(self):
        return self._server.admin.info("stats")["total_connections_received"]


@pytest.fixture
def project(tmp_path, redis_server):
    return Project(tmp_path, redis_server)
