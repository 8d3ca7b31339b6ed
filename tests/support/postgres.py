"""A real PostgreSQL server."""

import glob
import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.support.process import HOST, Process, Service, free_port


class PostgresMissing(RuntimeError):
    """PostgreSQL's server programs are not installed."""


class Postgres(Service):
    """`url` is for SQLAlchemy and psycopg alike. Data survives `stop` and `start`."""

    def __init__(self):
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        if not found:
            raise PostgresMissing("PostgreSQL is not installed: found no initdb")
        self._programs = Path(found).resolve().parent
        self.host, self.port = HOST, free_port()
        self.url = f"postgresql://postgres@{self.host}:{self.port}/postgres"

    def _open(self):
        options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.folder, "nobody")
            options |= {"user": "nobody", "group": 65534, "extra_groups": []}
        create = "-D data -U postgres -A trust -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [self._programs / "initdb", *create.split()], check=True, stdout=subprocess.DEVNULL, **options
        )
        serve = f"-D data -h {self.host} -p {self.port} -F -c unix_socket_directories= -c timezone=UTC"
        self.process = Process([self._programs / "postgres", *serve.split()], self.folder / "log", **options)
        self._stack.callback(self.stop)
        self.start()

    def start(self):
        self.process.start()
        self.process.wait_for_log("ready to accept connections")

    def stop(self):
        self.process.stop(signal.SIGQUIT)
