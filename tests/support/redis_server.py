"""One real Redis server."""

import contextlib
import json
import os
import shutil
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.certificates import certificates
from tests.support.process import HOST, Process, Service, free_port

BUS_OFFSET = 10_000  # a cluster's nodes talk on their ports plus this, which Redis 6.2 cannot change


def quoted(text):
    """`text` as one word of a Redis configuration file."""
    return json.dumps(text, ensure_ascii=False)


class RedisServer(Service):
    """With `username`, that ACL user is the only way in. With `tls`, clients need a certificate too.

    `tls` is true, or the files that `certificates` gives.
    `config` maps directives to their arguments, such as `{"maxmemory": "2mb"}`.
    """

    def __init__(self, *, password=None, username=None, tls=False, config=None):
        self.config = dict(config or {})
        self.host, self.port = HOST, free_port(BUS_OFFSET if "cluster-enabled" in self.config else 0)
        self.username, self.password = username, password
        self.tls = certificates() if tls is True else tls or None

    @property
    def address(self):
        return f"{self.host}:{self.port}"

    @property
    def url(self):
        login = (
            f"{quote(self.username or '', safe='')}:{quote(self.password, safe='')}@" if self.password else ""
        )
        return f"{'rediss' if self.tls else 'redis'}://{login}{self.address}/0"

    @property
    def setting(self):
        """The value for a schedule's `redis:`."""
        return {"url": self.url, "tls": dict(self.tls)} if self.tls else self.url

    @property
    def access(self):
        """The `username`, `password` and `tls` entries of a Sentinel or Cluster setting."""
        entries = {"username": self.username, "password": self.password, "tls": self.tls and dict(self.tls)}
        return {name: value for name, value in entries.items() if value}

    @property
    def client_options(self):
        options = {"username": self.username, "password": self.password, "socket_timeout": 10}
        if self.tls:
            options |= {
                "ssl": True,
                "ssl_check_hostname": False,
                "ssl_ca_certs": self.tls["ca"],
                "ssl_certfile": self.tls["cert"],
                "ssl_keyfile": self.tls["key"],
            }
        return options

    def client(self, **options):
        """A new client that does not retry. It is closed with the server."""
        options = self.client_options | {"retry": Retry(NoBackoff(), 0)} | options
        return self._stack.enter_context(redis.Redis(self.host, self.port, **options))

    def _open(self):
        program = shutil.which("redis-server") or shutil.which("valkey-server") or "redis-server"
        self.process = Process([program, *self._arguments()], self.folder / "log", cwd=self.folder)
        self._stack.callback(self._check_log)
        self._stack.callback(self.kill)
        self.admin = self.client(decode_responses=True)
        self.start()

    def _check_log(self):
        """warmer takes a script's error for an outage and carries on, so the guard also writes to the log."""
        if faults := {
            line.partition("# ")[2] for line in self.process.log().splitlines() if "# guard: " in line
        }:
            raise AssertionError("\n".join(sorted(faults)[:10]))

    def _arguments(self):
        return [self.folder / "redis.conf"]

    def _directives(self):
        yield from (f"bind {self.host}", 'save ""', "repl-diskless-sync-delay 0")
        if self.tls:
            yield from ("port 0", f"tls-port {self.port}", "tls-replication yes", "tls-cluster yes")
            yield f"tls-ca-cert-file {quoted(self.tls['ca'])}"
            yield f"tls-cert-file {quoted(self.tls['cert'])}"
            yield f"tls-key-file {quoted(self.tls['key'])}"
        else:
            yield f"port {self.port}"
        if self.username:
            yield "user default off"
            yield f"user {self.username} on {quoted('>' + self.password)} ~* &* +@all"
            yield f"masteruser {self.username}"
        elif self.password:
            yield f"requirepass {quoted(self.password)}"
        if self.password:
            yield f"masterauth {quoted(self.password)}"
        yield from (f"{name} {value}" for name, value in self.config.items())

    def start(self):
        """Starts the server, empty, and waits until it answers."""
        (self.folder / "dump.rdb").unlink(missing_ok=True)  # replication writes one
        (self.folder / "redis.conf").write_text("\n".join(self._directives()) + "\n")
        self.process.start()
        # Where that is allowed, Redis gets a core before the tests do, as it would on a host of its own.
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, self.process.pid, -10)
        self.process.wait_for(self.admin.ping, "Redis to answer", ignore=(redis.RedisError,))

    def kill(self):
        self.process.kill()

    def restart(self):
        self.kill()
        self.start()

    def freeze(self):
        """Connections are still accepted, but nothing is answered."""
        self.process.freeze()

    def thaw(self):
        self.process.thaw()

    def wait_for_sync(self):
        """Waits until this replica follows its primary."""
        wait = self.process.wait_for
        wait(lambda: self.admin.info("replication").get("master_link_status") == "up", "replication")
