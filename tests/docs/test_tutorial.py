"""Follows docs/tutorial.md from top to bottom, and holds each step to the output that the page shows.

Only the `sh` block, which installs warmer, is left out: tests/deploy covers that.
"""

import doctest
import io
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from urllib.request import urlopen

from tests.support import Process, free_port, wait_until
from tests.support.fleet import ROOT, WARMER, environment

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$|<(http://.*?)>", re.MULTILINE | re.DOTALL)
PROGRAMS = {"warmer": WARMER, "python": (sys.executable,), "mkdir": ("mkdir",)}

# What differs between runs: a log's time, the origin's load, the reads, the lag and a process's name.
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d [\d:]{8}|[\d.]+/s(?= +200/s)|\d+ of 16|\d+(?: +[\d.]+%){2}|\d\.\ds|\S+:\d+$",
    re.MULTILINE,
)

# These show work that the worker does by itself, so they are repeated until it is done.
EVENTUAL = {"products.get(1)\n", "warmer status"}


def check(step, shown, run):
    def matches():
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        wanted = re.sub(r"\s*^\.\.\.$\s*", "...", VARYING.sub("...", shown), flags=re.MULTILINE)
        printed = run()
        assert doctest.OutputChecker().check_output(wanted, printed, flags), f"{step} printed:\n{printed}"
        return True

    if step in EVENTUAL:
        wait_until(matches, what=step, ignore=AssertionError)
    else:
        matches()


class Newcomer:
    """Has two terminals and a Python prompt."""

    def __init__(self, stack, port):
        self.stack, self.env = stack, environment(WARMER_FLOWER_PORT=str(port))
        self.names, self.up = {}, None

    def save(self, block):
        Path(re.match(r"# (\S+)\n", block)[1]).write_text(block)

    def type_commands(self, block):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            check(command, shown, lambda command=command, shown=shown: self._run(command, shown))

    def type_python(self, block):
        for example in doctest.DocTestParser().get_examples(block):
            check(example.source, example.want, lambda example=example: self._evaluate(example.source))

    def _run(self, command, shown):
        program, *words = shlex.split(command)
        argv = [*PROGRAMS[program], *words]
        if command == "warmer up":
            self.up = self.stack.enter_context(Process(argv, "up.log", env=self.env))
            self.stack.callback(lambda: self.up.running and self.up.stop())
            self.up.wait_for_log("warmer is up")
            return "".join(self.up.log().partition("stops it\n")[:2])
        if command == "warmer follow remove":
            # Running as root is the one thing here that deserves a warning.
            assert not re.findall(r"(?:WARNING|ERROR) (?!loaders run as root).*", self.up.log())
            assert self.up.stop(signal.SIGINT) == 0
        done = subprocess.run(
            argv, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=90
        )
        assert done.returncode == (1 if "FAILED" in shown else 0), f"{command}:\n{done.stdout}"
        return done.stdout

    def _evaluate(self, source):
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(source, "tutorial.md", "single"), self.names)
        return printed.getvalue()

    def browse(self, url):
        with urlopen(url, timeout=20) as page:
            assert "product" in page.read().decode()


def test_the_tutorial_works_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "displayhook", sys.__displayhook__)
    port = free_port()
    page = (ROOT / "docs/tutorial.md").read_text().replace(":5555", f":{port}")
    with ExitStack() as stack:
        user = Newcomer(stack, port)
        stack.callback(lambda: "reader" in user.names and user.names["reader"].close())
        steps = {
            "python": user.save,
            "yaml": user.save,
            "console": user.type_commands,
            "pycon": user.type_python,
        }
        for language, block, url in BLOCK.findall(page):
            if url:
                user.browse(url)
            elif language != "sh":
                steps[language](block)
        assert not user.up.running
    with closing(sqlite3.connect("shop.db")) as db:
        assert db.execute("SELECT name FROM sqlite_master").fetchall() == [("products",)]
        assert db.execute("SELECT cents FROM products WHERE id = 1").fetchone() == (350,)
