"""A real MariaDB server."""

import os
import shutil
import subprocess

from tests.support.process import HOST, Process, Service, free_port

_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/usr/libexec"])


class MariaDbMissing(RuntimeError):
    """MariaDB's server programs are not installed."""


class MariaDb(Service):
    """`url` names no driver and no database. The server's zone is +02:00, so that none is taken for UTC."""

    def __init__(self):
        self._install, self._server = (
            shutil.which(name, path=_PATH) for name in ("mariadb-install-db", "mariadbd")
        )
        if not (self._install and self._server):
            raise MariaDbMissing("MariaDB is not installed: found no mariadbd")
        self.host, self.port = HOST, free_port()
        self.url = f"mysql://root@{self.host}:{self.port}"

    def _open(self):
        options = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        options += ["--innodb-log-file-size=8M", "--innodb-flush-method=nosync", "--skip-name-resolve"]
        if os.geteuid() == 0:
            options.append("--user=root")
        subprocess.run(
            [self._install, *options, "--auth-root-authentication-method=normal", "--skip-test-db"],
            check=True,
            capture_output=True,
        )
        options += [f"--bind-address={self.host}", f"--port={self.port}", f"--socket={self.folder}/socket"]
        options += ["--character-set-server=utf8mb4", "--default-time-zone=+02:00", "--skip-sync-frm"]
        options.append("--max-recursive-iterations=4000000000")
        self.process = self._stack.enter_context(Process([self._server, *options], self.folder / "log"))
        self.process.wait_for_log("ready for connections")
