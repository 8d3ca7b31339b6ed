import contextlib
import math
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

import warmer
from tasks import SCHEDULES, seed
from tasks.demo import updates
from tasks.demo.traffic import Side, Timeline
from tasks.loaders import Bestseller
from tests.support import Fleet, Process
from tests.support.fleet import ROOT, environment
from warmer.config import private_socket


def fill(database):
    variables = environment(DATABASE_URL=f"sqlite:///{database}")
    return subprocess.run([sys.executable, "-m", "tasks.seed"], env=variables, capture_output=True, text=True)


def demo(tmp_path, *options):
    (tmp_path / "temporary").mkdir()
    variables = environment(TMPDIR=str(tmp_path / "temporary"), COLUMNS="100", TTY_COMPATIBLE="0")
    command = [sys.executable, "-m", "tasks.demo", *options]
    return Process(command, tmp_path / "log", cwd=tmp_path, env=variables)


def row(output, label):
    [cells] = re.findall(rf"^{label}  (.*)", output, re.MULTILINE)
    return [int(word.replace(",", "")) for word in cells.split() if "%" not in word]


def test_the_demo_cuts_prices_over_with_no_wrong_price_and_no_wait(tmp_path):
    with demo(tmp_path, "--seconds", "8") as running:
        status = running.wait(170)
    output = running.log()
    assert status == 0, output
    for phase in ("Before the start", "During the sale", "After the end"):
        reads, wrong, waited, *_ = row(output, phase)
        assert reads > 0
        assert (wrong, waited) == (0, 0)
    assert row(output, "During the sale")[-1] > 0, "cache-aside must wait for the new prices"
    assert len(set(row(output, "Reads"))) == 1
    ours, theirs = row(output, "Queries")
    assert ours > 0
    assert theirs == row(output, "Reads that waited")[1]
    assert re.search(r"^Raw UPDATEs of a price: [1-9]", output, re.MULTILINE)
    assert re.search(r"^New price read, slowest +[\d,]+ ms", output, re.MULTILINE)
    assert row(output, "Polls for changes")[0] > 0
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["log", "temporary"]


def test_an_interrupted_demo_leaves_nothing_behind(tmp_path):
    with demo(tmp_path) as running:
        running.wait_for_log("Flower is at", 120)
        [address] = re.findall(r"http://\S+", running.log())
        assert httpx.get(address, trust_env=False, timeout=30).status_code == 200
        [schedules] = tmp_path.glob("temporary/*/schedules")
        socket = Path(private_socket(schedules))
        assert socket.exists()
        running.send(signal.SIGINT)
        assert running.wait() == 130
    assert "Traceback" not in running.log()
    assert str(schedules) not in subprocess.check_output(["ps", "-Aww", "-o", "args="], errors="replace")
    assert not [*tmp_path.glob("temporary/*"), *socket.parent.glob(f"{socket.stem}.*")]


@pytest.mark.parametrize(("sale", "wrong_in"), [(False, [False, True, False]), (True, [True, False, True])])
def test_the_demo_would_notice_a_price_that_never_changes(monkeypatch, sale, wrong_in):
    now = [0.0]

    class Skipping(threading.Event):
        def wait(self, seconds):
            now[0] += seconds

    def read(product):
        return {"cents": seed.cents(product, sale=sale)}, False

    side = Side("stuck", {"product": read, "price": read})
    with monkeypatch.context() as patch:
        patch.setattr("tasks.demo.traffic.time", type("Clock", (), {"time": lambda: now[0]}))
        side.serve(Timeline(0, 1, 2, 3), Skipping())
    assert [phase.wrong > 0 for phase in side.sale] == wrong_in


def test_the_demo_times_each_update_to_the_first_read_of_its_price_or_a_later_one():
    made = [updates.Price(*each) for each in ((1, 101), (2, 102), (6, 103))]
    reads = [updates.Price(*each) for each in ((0.5, 100), (1.5, 100), (3, 102), (7, 102))]
    assert updates.delays(made, reads) == [2, 1, math.inf]
    assert updates.old_reads(made, reads) == 2


def test_the_seed_leaves_somebody_elses_tables_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "real.db")) as database:
        database.executescript("CREATE TABLE products (id); INSERT INTO products VALUES ('mine')")
        done = fill(tmp_path / "real.db")
        assert done.returncode == 1
        assert "its own products" in done.stderr
        assert database.execute("SELECT * FROM products").fetchall() == [("mine",)]


def test_celerys_own_worker_command_warms_the_shop(redis_server, tmp_path, monkeypatch):
    monkeypatch.setenv("REDIS_URL", redis_server.url)
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{tmp_path / 'shop.db'}")
    assert [fill(tmp_path / "shop.db").returncode for _ in range(2)] == [0, 0]
    command = [sys.executable, "-m", "celery", "-A", "tasks", "worker"]
    with (
        Process(command, tmp_path / "log", cwd=ROOT, env=environment()) as worker,
        Fleet(SCHEDULES, workers=0),
    ):
        worker.wait_for(lambda: redis_server.admin.keys("*bestsellers:v:*toys*"), "the first load")
    with warmer.Reader(SCHEDULES) as reader:
        result = reader.cache("bestsellers", type=list[Bestseller]).lookup("toys")
    assert (result.source, result.value[0]) == ("redis", Bestseller(3, "Product 3"))
