"""The drill in which a followed database's feed is broken in five ways, under writes and reads."""

import json
import random
import re
import threading
import time

import psycopg

from drills.figures import count, failed, peak
from drills.shop import Shop, connect, product
from drills.stage import seconds_until, sleep_until
from drills.traffic import Stream
from drills.verdict import NONE, Measure, at_most, proof
from warmer.origins.feeds.postgres.feed import BOUND
from warmer.policy.following import BEHIND

_KEPT, _READ, _STEP = 10_000, 500, 20
_PROBE = _KEPT - 1  # the drill's own: the writer leaves it alone
_WRITES, _RATE = 50, 200  # a second
_PATIENCE = 30

# The app and the cache go through a view, so that a rename breaks no SQL but the triggers'.
_VIEW = "CREATE OR REPLACE VIEW offers AS SELECT id, {} AS price, made FROM {}"
_REBUILD = f"""
LOCK offers;
CREATE TABLE rebuilt (LIKE products INCLUDING ALL);
INSERT INTO rebuilt SELECT id, cents + 1, made FROM products;
{_VIEW.format("cents", "rebuilt")};
DROP TABLE products;
ALTER TABLE rebuilt RENAME TO products
"""
# The bound counts 200 bytes as an entry, so long keys reach it in seconds.
_PAGES = """
CREATE TABLE pages (url text, hits integer);
INSERT INTO pages SELECT repeat('/', 400) || n, 0 FROM generate_series(1, 2000) n
"""


def feed(stage):
    """A feed's worker is killed, Redis is flushed, the change table fills, and two migrations run."""
    if stage.plain:  # it follows nothing
        return []
    shop = Shop(stage, _KEPT)
    shop.db.execute(f"{_VIEW.format('price', 'products')}; {_PAGES}")
    log = shop.log_queries()
    caches = {
        "product": product(
            sql="SELECT * FROM offers WHERE id IN :keys", keep={"sql": "SELECT id FROM offers"}
        ),
        "page": product(sql="SELECT url, hits FROM pages WHERE url IN :keys", key={"url": "str"}),
    }
    shop.open(caches, workers=2, db={"url": shop.url, "follow": True, "rate": _RATE})
    shop.wait_until_warm(range(_KEPT))
    stage.start_readers(Stream("product", "product", _READ, rate=100, step=_STEP))
    writer, began = stage.use(_Writer(shop.url)), time.time()

    # A later gap would mend what an earlier fault had left wrong, so each has its own audit.
    measures = [*_kill(shop), *_audit(shop, "Kill")]
    measures += [*_flush(shop), *_audit(shop, "Flush")]
    behind = _stop(shop)
    measures += [*_overflow_and_resume(shop, behind), *_audit(shop, "Overflow")]
    measures += [*_rename(shop), *_audit(shop, "Rename")]
    measures += [*_rebuild(shop), *_audit(shop, "Rebuild")]
    writer.stop()
    reads = stage.stop_readers(began)
    unfollowed = [read for read in reads if behind.since < read.began and read.ended < behind.until]
    return [
        Measure("Failed writes", writer.failures, NONE),
        Measure("Failed reads", count(reads, failed), NONE),
        peak([call.began for call in log.calls(began)], at_most(1.1 * _RATE)),
        Measure("Feed 10 s behind: reads not marked stale", count(unfollowed, lambda r: not r.stale), NONE),
        Measure("Feed 10 s behind: origin calls", len(log.calls(behind.since - 1, behind.until)), NONE),
        *measures,
        proof("Writes", writer.writes, 1000),
        proof("Reads with the feed 10 s behind", count(unfollowed), 500),
        proof("Wrong values that `audit` finds after a hidden write", _hide_a_write(shop)),
    ]


class _Writer:
    def __init__(self, url):
        self.writes = self.failures = 0
        self._url, self._stopping = url, threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def stop(self, *_):
        self._stopping.set()
        self._thread.join()

    __exit__ = stop

    def _run(self):
        chance = random.Random(11)
        with connect(self._url) as database:
            while not self._stopping.wait(1 / _WRITES):
                try:
                    database.execute(
                        f"UPDATE offers SET price = price + 1 WHERE id = {chance.randrange(_PROBE)}"
                    )
                    self.writes += 1
                except psycopg.Error:
                    self.failures += 1


class _Behind:
    """The time in which no worker ran, and readers should have known that the feed was behind."""

    def __init__(self, current_at):
        self.since = current_at + BEHIND + 0.1
        self.until = self.since + 4


def _kill(shop):
    workers, reader = shop.stage.fleet.workers, shop.feed().reader
    victims = [worker for worker in workers if reader.endswith(f":{worker.pid}")]
    gaps, killed_at = shop.feed().gaps_total, time.time()
    for victim in victims:
        victim.kill()
    price = _change_probe(shop)

    def found():
        return shop.stored([_PROBE])[_PROBE]

    marked = seconds_until(lambda: found().price == price or not found().fresh, killed_at, _PATIENCE)
    reloaded = seconds_until(lambda: found().price == price, killed_at, _PATIENCE)
    for victim in victims:
        victim.restart()
    shop.stage.fleet.wait_ready()
    return [
        Measure("Kill: the next change is marked after", marked, at_most(5), "s"),
        Measure("Kill: it is reloaded after", reloaded, unit="s"),
        Measure("Kill: gaps", shop.feed().gaps_total - gaps, NONE),
        proof("Readers of the feed killed", len(victims)),
    ]


def _flush(shop):
    flushed_at, keys = time.time(), shop.redis.admin.dbsize()
    shop.redis.admin.flushall()
    return [_gap(shop, "Flush", "Redis that lost its data", flushed_at), proof("Keys flushed", keys, _KEPT)]


def _stop(shop):
    for worker in shop.stage.fleet.workers:
        worker.stop()
    return _Behind(shop.current_at())


def _overflow_and_resume(shop, behind):
    def losses():
        return shop.db.execute(
            "SELECT last_value - (NOT is_called)::integer FROM warmer_feed.losses"
        ).fetchone()[0]

    for _ in range(BOUND // 1000):
        if losses():
            break
        shop.db.execute("UPDATE pages SET hits = hits + 1")
    full = _entries(shop)
    _change_probe(shop)  # which only the gap can now put right
    sleep_until(max(behind.until, time.time() + 2))
    reported = _problem(shop, "Overflow", "feed_behind", "no worker reads it")
    growth, lost, resumed_at = _entries(shop) - full, losses(), time.time()
    for worker in shop.stage.fleet.workers:
        worker.restart()
    shop.stage.fleet.wait_ready()
    return [
        Measure("Overflow: entries added past the bound", growth, NONE),
        reported,
        _gap(shop, "Overflow", "the change table was full", resumed_at),
        proof("Writes that the full change table did not record", lost, _WRITES),
    ]


def _rename(shop):
    renamed_at = time.time()
    shop.db.execute("ALTER TABLE products RENAME price TO cents")
    _change_probe(shop)
    return [_gap(shop, "Rename", r"\bproducts?\b", renamed_at)]


def _rebuild(shop):
    """The new table has other prices, and no triggers until they are installed again."""
    rebuilt_at = time.time()
    shop.db.execute(_REBUILD)
    measures = [
        _gap(shop, "Rebuild", r"\bproducts?\b", rebuilt_at),
        _problem(shop, "Rebuild", "feed_broken", "warmer follow install"),
    ]
    _change_probe(shop)
    shop.install()
    return measures


def _hide_a_write(shop):
    shop.db.execute(
        f"UPDATE offers SET price = -1 WHERE id = {_PROBE};"
        "DELETE FROM warmer_feed.changes WHERE xid = pg_current_xact_id()"
    )
    return _audited(shop)[0]


def _audit(shop, fault):
    shop.drain()
    seconds_until(lambda: shop.stage.fresh("product", _KEPT) >= 0.99 * _KEPT, time.time(), _PATIENCE)
    wrong, checked, status = _audited(shop)
    return [
        Measure(f"{fault}: wrong values by `audit`", wrong or status, NONE),
        proof(f"{fault}: keys audited", checked, 0.95 * _KEPT),
    ]


def _audited(shop):
    done = shop.warmer("audit", "product", f"--sample={_KEPT}")
    if not (found := re.search(r"([\d,]+) wrong of ([\d,]+) key", done.stdout)):
        raise ChildProcessError(f"warmer audit checked nothing:\n{done.stdout}{done.stderr}")
    return *(int(number.replace(",", "")) for number in found.groups()), done.returncode


def _gap(shop, fault, reason, since):
    def gap(gaps):
        return any(at > since and re.search(reason, text) for at, text in gaps)

    seconds_until(lambda: gap(shop.feed().gaps), time.time(), _PATIENCE)
    named = gap((each["at"], each["reason"]) for each in _status(shop)["feeds"][0]["gaps"])
    return Measure(f"{fault}: gaps that `status` does not name", int(not named), NONE)


def _problem(shop, fault, kind, words):
    def reported():
        return any(each["kind"] == kind and words in each["message"] for each in _status(shop)["problems"])

    missing = seconds_until(reported, time.time(), 10) == float("inf")
    return Measure(f"{fault}: problems that `status` does not report", int(missing), NONE)


def _status(shop):
    return json.loads(shop.warmer("status", "--json").stdout)


def _change_probe(shop):
    return shop.db.execute(
        f"UPDATE offers SET price = price + 1 WHERE id = {_PROBE} RETURNING price"
    ).fetchone()[0]


def _entries(shop):
    return shop.db.execute("SELECT count(*) FROM warmer_feed.changes").fetchone()[0]
