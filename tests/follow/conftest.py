from contextlib import ExitStack, closing, nullcontext

import pytest

from tests.follow.shop import postgres_db, sqlite_db
from warmer.config import build_schedule
from warmer.follow.plan import make_plan
from warmer.origins import Origins
from warmer.rows import TableChange


@pytest.fixture
def sqlite(tmp_path):
    with sqlite_db(tmp_path / "shop.db") as db:
        yield db


@pytest.fixture(scope="module")
def _postgres(postgres_url):
    with postgres_db(postgres_url) as db:
        yield db


@pytest.fixture
def postgres(_postgres):
    """Emptying a database is much quicker than making one."""
    yield _postgres
    schemas = "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)'"
    names = ", ".join(f'"{name}"' for (name,) in _postgres.connection.execute(schemas))
    _postgres.run(f"DROP SCHEMA {names} CASCADE", "CREATE SCHEMA public", "CREATE EXTENSION citext")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)


class Planned:
    """The plan of a schedule whose first cache is named `it`."""

    def __init__(self, db, origin, plan):
        self.db, self.origin, self.plan = db, origin, plan
        self.fault = plan.faults.get("it", "")
        self.lines = "\n".join(plan.describe().get("it", ())).replace("public.", "")

    def need(self, table):
        return self.plan.needs[self.db.table(table)]

    def marks(self, table, rows, columns=None, permit=lambda name: nullcontext()):
        return self.plan.marks([TableChange(self.db.table(table), rows, columns)], permit)

    def keys(self, table, *rows, **options):
        """The key texts of `it`, or "whole"."""
        marks = self.marks(table, rows, **options)
        return "whole" if "it" in marks.whole else marks.keys.get("it", set())


@pytest.fixture
def plan():
    def make(db, sql=None, key=None, origin=None, others=None, **cache):
        key = {"id": "int"} if key is None else key
        it = {"origin": "db", "ttl": "1h", **({"sql": sql} if sql else {}), **cache}
        caches = {"it": it | ({"key": key} if key else {})} if sql or cache else {}
        settings = {"url": db.url, "follow": True} | (origin or {})
        schedule = build_schedule({"origins": {"db": settings}, "caches": caches | (others or {})})
        origins = stack.enter_context(closing(Origins(schedule)))
        origin = schedule.origins["db"]
        return Planned(db, origin, make_plan(schedule, origin, origins))

    with ExitStack() as stack:
        yield make
