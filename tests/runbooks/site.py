"""A shop in production: PostgreSQL and Redis behind passwords, beat, a worker, and two apps under traffic."""

import contextlib
import itertools
import random
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from datetime import datetime

import psycopg

import warmer
from tests.support import Fleet, Postgres, Proxy, RedisServer, apart, wait_until
from tests.support.fleet import ROOT, environment
from tests.support.process import Service
from tests.warming.rig import busiest

RATE = 80
KEPT, HOT = range(1, 41), range(41, 51)
PASSWORD = "first-word"

SCHEDULE = """
redis: {{url: "${{REDIS_URL:-redis://{address}}}", password: "${{file:{folder}/redis}}"}}
namespace: shop
origins:
  db: {{url: "${{file:{folder}/db-url}}", rate: {rate}/s, breaker: {{recovery: 1h}}}}
caches:
  product:
    origin: db
    key: {{id: int}}
    sql: SELECT edition, CASE WHEN sale @> :as_of THEN 1 ELSE 9 END AS price FROM products WHERE id = :id
    ttl: 1h
    keep: {{sql: SELECT id FROM products WHERE id <= 40, hot: 50, every: 2s}}
  stock:
    origin: db
    key: {{id: int}}
    sql: SELECT id FROM products WHERE id = :id
    ttl: 3s
    keep: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
"""

DATABASE = """
CREATE TABLE products AS SELECT generate_series(1, 50) AS id, 0 AS edition, 'empty'::tstzrange AS sale;
CREATE TABLE campaign AS SELECT generate_series(1, 20) AS id, 7 AS sale_id;
CREATE TABLE sales (id int, starts_at timestamptz, ends_at timestamptz);
CREATE ROLE apps;
GRANT SELECT ON products, campaign, sales TO apps;
"""


def runbook(title):
    """Its blocks, by language."""
    section = (ROOT / "docs/runbooks.md").read_text().partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    return dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))


class Site(Service):
    def _open(self):
        self.database = self.own(Postgres())
        hba = self.database.folder / "data/pg_hba.conf"
        hba.write_text("host all postgres all trust\nhost all all all scram-sha-256\n")
        self.sql("ALTER SYSTEM SET log_timezone = 'UTC'")
        self.sql(DATABASE + "SELECT pg_reload_conf()")
        self.user, self.password = "first", PASSWORD
        self.add_user("first", PASSWORD)
        self.write_secrets()
        self.redis = self.own(RedisServer(password=PASSWORD))
        self.address = self.own(Proxy(self.redis))
        self.path = self.folder / "shop.yaml"
        address = f"{self.redis.host}:{self.address.port}"
        caches = SCHEDULE.format(address=address, folder=self.folder, rate=RATE)
        self.path.write_text(caches + runbook("Run a sale")["yaml"])
        self.writes = threading.Lock()  # held to leave only the reads of kept keys
        self.reads, self.faults, self.editions = [], [], dict.fromkeys([*KEPT, *HOT], 0)
        self.fleet = self.start_fleet()
        self.start_apps()
        self._stopping = threading.Event()
        for step, pause in (self._read, 0.01), (self._write, 0.15):
            (thread := threading.Thread(target=self._repeat, args=(step, pause))).start()
            self._stack.callback(thread.join)
        self._stack.callback(self._stopping.set)
        wait_until(lambda: self.redis.admin.hlen("shop:{0}:product:in:hot") > 50, 40, "the hot keys")

    def own(self, part):
        return self._stack.enter_context(part)

    def sql(self, statements):
        with psycopg.connect(self.database.url, autocommit=True) as connection:
            return connection.execute(statements)

    def add_user(self, user, password):
        self.sql(f"CREATE USER {user} PASSWORD '{password}' IN ROLE apps")
        self.sql(f"ALTER USER {user} SET log_statement = 'all'")

    def write_secrets(self):
        login = f"{self.user}:{self.password}@"
        (self.folder / "db-url").write_text(self.database.url.replace("postgres@", login) + "\n")
        (self.folder / "redis").write_text(self.password + "\n")

    def start_fleet(self):
        return self.own(Fleet(self.path))

    def stop(self, fleet):
        for process in (processes := fleet.beats + fleet.workers):
            process.send(signal.SIGTERM)
        for process in processes:
            process.wait()

    def start_apps(self):
        """With the schedule as it is now. Those before stay open, and get no more traffic."""
        with self.writes:
            self.apps = [self.own(apart(warmer.Reader(self.path))) for _ in range(2)]

    @contextlib.contextmanager
    def watched(self):
        """No read fails or passes an outdated value as fresh, and the database's log keeps to the budget."""
        began, self.reads, self.faults = time.time(), [], []
        yield
        assert self.faults == [] and len(self.reads) > 50, self.faults[:5]
        # Once the dust has settled, both apps have what the database has.
        with self.writes:
            wait_until(lambda: all(self.is_current(app) for app in self.apps), 5, "current values")
        stamps = re.findall(
            r"^(\S+ \S+) \S+ .* (?:execute|statement).* FROM (?:products|campaign|sales)", self.log(), re.M
        )
        calls = [at for stamp in stamps if (at := self._instant(stamp)) >= began]
        most = busiest(calls, 1.0)
        assert 5 <= most <= 1.1 * RATE, f"{most} calls in one second"

    def log(self):
        return self.database.process.log()

    def follow(self, title, *actions, after_first=lambda: None, **variables):
        """Run a runbook's commands, and an action for each of its comments. Gives each command's output."""
        outputs, lines = [], runbook(title)["sh"].splitlines()
        assert sum(line.startswith("#") for line in lines) == len(actions)
        actions, env = iter(actions), environment(WARMER_SCHEDULE=str(self.path), **variables)
        prelude = f'set -e; warmer() {{ {shlex.quote(sys.executable)} -m warmer "$@"; }}; '
        for line in lines:
            if line.startswith("#"):
                next(actions)()
                continue
            done = subprocess.run(
                ["bash", "-c", prelude + line],
                cwd=self.folder,
                env=env,
                capture_output=True,
                text=True,
                timeout=90,
            )
            outputs.append(done.stdout + done.stderr)
            assert done.returncode == 0 and "-word" not in outputs[-1], f"{line}\n{outputs[-1]}"
            if len(outputs) == 1:
                after_first()
        return outputs

    def _instant(self, stamp):
        return datetime.fromisoformat(stamp + "+00:00").timestamp()

    def is_current(self, app):
        found = app.cache("product").get_many(list(self.editions))
        return {key: value["edition"] for key, value in found.items()} == self.editions

    def _repeat(self, step, pause):
        for turn in itertools.count():
            if self._stopping.wait(pause):
                return
            try:
                step(turn)
            except Exception as error:
                self.faults.append(repr(error))

    def _read(self, turn):
        app, key = self.apps[turn % 2], random.choice([*KEPT, *HOT])
        edition, began = self.editions[key], time.time()
        found = app.cache("product").lookup(key)
        self.reads.append((began, time.time(), key, found))
        # The first app makes the writes, and so sees them at once.
        assert turn % 2 or found.stale or found.value["edition"] >= edition, (key, found, edition)
        app.cache("stock").get(turn % 10 + 1)

    def _write(self, turn):
        key = turn % (len(self.editions) - 1) + 2  # the first is left to the tests
        with self.writes:
            self.sql(f"UPDATE products SET edition = edition + 1 WHERE id = {key}")
            self.apps[0].cache("product").invalidate(key)
            self.editions[key] += 1
            self.apps[turn % 2].cache("stock").get(1000 + turn)  # a miss
