"""Runs every Python snippet of the pages below, against a real Redis. To cover a page, add it to `PAGES`.

A Python, YAML or TOML block whose first line is a path, such as `# shop/catalog.py`, is written to that file.
The other Python blocks run in order as one program, in a folder that also holds `shop.db`.
"""

import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass

import pytest

from tests.support.fleet import ROOT, environment

BLOCK = re.compile(
    r"^```(python|yaml|toml)\n(?:# ([\w/]+\.(?:py|yaml|toml))\n)?(.*?)^```$", re.MULTILINE | re.DOTALL
)

DATABASE = """
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price REAL);
INSERT INTO products VALUES (1, 'Tea', 4), (2, 'Coffee', 6), (3, 'Cocoa', 5), (42, 'Mate', 7);
CREATE TABLE stock (store TEXT, id INTEGER, count INTEGER);
INSERT INTO stock VALUES ('oslo', 1, 12), ('bergen', 1, 3);
"""


@dataclass(frozen=True)
class Page:
    example: str | None = None  # the folder starts as a copy of this one
    initialised: bool = False  # by `warmer init`
    before: str = ""  # what the snippets take for granted
    after: str = ""  # uses what they only define
    commands: tuple[str, ...] = ()  # modules to run afterwards, with their arguments


DJANGO = """
import os, django, django.core.management
os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
django.setup()
django.core.management.call_command("migrate", run_syncdb=True)
from shop.catalog import card
from shop.models import Product
tea = Product.objects.create(id=1, name="Tea", price=4)
assert card(1).price == 4
"""

PAGES = {
    "README.md": Page(initialised=True, commands=("warmer check",)),
    "docs/async.md": Page(
        after="""
from fastapi.testclient import TestClient
with TestClient(app) as client:
    assert client.get("/products/1").json() == {"id": 1, "name": "Tea"}
    assert client.get("/products/9").status_code == 404
    import sqlite3
    sqlite3.connect("shop.db").execute("DROP TABLE products")
    assert client.get("/products/3").status_code == 503
"""
    ),
    "docs/telemetry.md": Page(),
    "docs/decorator.md": Page(
        after="assert reports.top_sellers('us') == [3, 1, 2]", commands=("warmer warm top-sellers eu",)
    ),
    "docs/django.md": Page(
        "django_shop",
        before=DJANGO,
        after="""
assert shop.catalog.search("te") == [tea] and shop.labels.price_label(1, "de") == "4,00"
tea.delete()
assert card(1) is None and shop.catalog.search("te") == [] and "warmer.nudge" in shop.celery.app.tasks
""",
        commands=("manage test",),
    ),
    "docs/flask.md": Page(
        after="""
client = store.app.test_client()
assert client.get("/products/1").json == {"name": "Tea", "price": 4}
assert client.get("/products/9").status_code == 404
assert client.put("/products/1", json={"price": 3}).json == {"name": "Tea", "price": 3}
with store.app.app_context():
    assert reports.cheapest() == ["Tea", "Cocoa", "Coffee"]
""",
        commands=("warmer warm cheapest",),
    ),
    "docs/following.md": Page(
        after="assert stock_of('oslo') == 12", commands=("warmer follow install", "warmer check --connect")
    ),
    "docs/invalidation.md": Page("django_shop", before=DJANGO),
    "docs/origins.md": Page(
        after="""
import asyncio
assert ranking("moon", None) is warmer.ABSENT and ranking("eu", None)["as_of"].tzinfo
assert asyncio.run(squares([3])) == {3: 9}
"""
    ),
    "docs/reader.md": Page(),
    "docs/sql.md": Page(after="assert len(found) == 2", commands=("warmer check --connect",)),
    "docs/testing.md": Page(commands=("pytest -q",)),
    "docs/values.md": Page(
        after="""
import os, pandas, warmer
reader = warmer.Reader(redis=os.environ["REDIS_URL"])
frame = pandas.DataFrame({"day": pandas.date_range("2027-01-01", periods=9999, freq="min"), "sold": 1})
report = reader.cached(ttl="1h", name="report", codec=arrow)(lambda: frame)
for source in ("origin", "redis"):
    result = report.lookup()
    assert result.source == source and result.value.equals(frame)
    reader.close()
"""
    ),
}


def lay_out(path, page, folder):
    """Writes the page's files, and returns its program."""
    if page.initialised:
        subprocess.run([sys.executable, "-m", "warmer", "init"], cwd=folder, env=environment(), check=True)
    if page.example:
        shutil.copytree(ROOT / "examples" / page.example, folder, dirs_exist_ok=True)
    with closing(sqlite3.connect(folder / "shop.db")) as db:
        db.executescript(DATABASE)
    blocks = BLOCK.findall((ROOT / path).read_text())
    assert (
        [language for language, *_ in blocks].count("python") == (ROOT / path).read_text().count("```py") > 0
    )
    program = [page.before]
    for language, name, code in blocks:
        if name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(code)
        if language == "python":
            program.append(f"import {name[:-3].replace('/', '.')}" if name else code)
    return "\n".join([*program, page.after])


@pytest.mark.parametrize("path", PAGES)
def test_the_snippets_of_a_page_run(path, tmp_path, redis_server):
    page = PAGES[path]
    (tmp_path / "snippets.py").write_text(lay_out(path, page, tmp_path))
    env = environment(REDIS_URL=redis_server.url)
    for command in ("snippets", *page.commands):
        done = subprocess.run(
            [sys.executable, "-m", *command.split()], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
