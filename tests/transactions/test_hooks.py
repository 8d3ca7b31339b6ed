"""Each script runs in a new process, in which nothing is yet imported or hooked."""

import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

INSTALL = "from warmer.transactions import *\ninstall()\n"

SQLALCHEMY = """
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session
session = Session(create_engine("sqlite://"))
run = lambda sql: session.execute(text(sql))
begin, end = session.begin, session.commit
"""

DJANGO = """
from django.conf import settings
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
import django
django.setup()
from django.db import connection, transaction
run = lambda sql: connection.cursor().execute(sql)
atomic = transaction.atomic()
begin, end = atomic.__enter__, lambda: atomic.__exit__(None, None, None)
"""

LOAD = """
with watch() as usage:
    run("SELECT 1")
print(usage.uncommitted)
"""

each_orm = pytest.mark.parametrize("orm", [SQLALCHEMY, DJANGO], ids=["sqlalchemy", "django"])


def printed_by(*parts):
    script = "\n".join(map(dedent, parts))
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_no_orm_is_imported_for_an_app_that_has_none():
    script = """
    import sys
    with ignoring_open(), lend_test_connections()(), watch(1, "a") as usage:
        install()
    usage.end_own_transactions()
    print(usage.uncommitted, usage.outdated, usage.began, usage.broke_transaction(OSError()))
    print(holding().name, active_schema(), {"django", "sqlalchemy"} & set(sys.modules))
    """
    assert printed_by(INSTALL, script) == ["False", "False", "None", "False", "NOTHING", "None", "set()"]


@each_orm
@pytest.mark.parametrize("warmer_first", [True, False])
def test_writes_are_seen_whatever_the_order_of_imports(orm, warmer_first):
    start = [INSTALL, orm] if warmer_first else [orm, "begin(); run('SELECT 1'); end()", INSTALL]
    steps = ["begin(); run('SELECT 1')", LOAD, "run('CREATE TABLE t (a int)')", LOAD]
    assert printed_by(*start, *steps) == ["False", "True"]


@each_orm
def test_a_transaction_older_than_the_hooks_is_uncommitted_until_it_ends(orm):
    steps = ["begin(); run('SELECT 1')", INSTALL, LOAD, "end(); begin()", LOAD]
    assert printed_by(orm, *steps) == ["True", "False"]


def test_another_import_hook_that_asks_every_finder_still_works():
    tracer = """
    import importlib.util, sys
    class Tracer:
        busy, seen = set(), []
        def find_spec(self, name, path=None, target=None):
            if name == "sqlalchemy" and name not in self.busy:
                self.busy.add(name)
                self.seen.append(name)
                return importlib.util.find_spec(name)
    sys.meta_path.insert(0, Tracer())
    """
    report = "print(*Tracer.seen, type(sys.modules['sqlalchemy'].__loader__).__name__)"
    printed = printed_by(tracer, INSTALL, SQLALCHEMY, "run('CREATE TABLE t (a int)')", LOAD, report)
    assert printed == ["True", "sqlalchemy", "SourceFileLoader"]


def test_django_without_settings_is_left_alone():
    script = """
    import django.db.models, django.db.backends.base.base, django_tenants
    with lend_test_connections()(), watch(1) as usage:
        print(holding().name, active_schema(), usage.uncommitted)
    """
    assert printed_by(INSTALL, script) == ["NOTHING", "None", "False"]
