"""A real worker keeps a function warm that needs a Flask app context, or a scoped session."""

import pytest

from tests.support import Fleet, wait_until

KEPT = """
import os, warmer
from sqlalchemy import text

reader = warmer.Reader("schedule.yaml")

@reader.cached(ttl="1h", keep={"keys": list(range(1, 21))})
def price(id: int) -> str:
    return f"costs {session.scalar(text('SELECT price FROM product WHERE id = :id'), {'id': id})}"
"""

FLASK = """
from flask import Flask, current_app
from flask_sqlalchemy import SQLAlchemy

app = Flask("shop")
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ["DATABASE_URL"]
session = SQLAlchemy(app).session
"""

SCOPED = """
from sqlalchemy import create_engine
from sqlalchemy.orm import scoped_session, sessionmaker

session = scoped_session(sessionmaker(create_engine(os.environ["DATABASE_URL"])))
"""

SET_UPS = {
    "the only app": (FLASK, ""),
    "one of two apps": (FLASK + "admin = Flask('admin')", "around_load: myapp:app.app_context"),
    "a scoped session": (SCOPED, ""),
}


@pytest.mark.parametrize("set_up", SET_UPS)
def test_a_worker_loads_twenty_keys_and_holds_no_transaction(tmp_path, redis_server, database, set_up):
    code, setting = SET_UPS[set_up]
    (tmp_path / "myapp.py").write_text(KEPT + code)
    (tmp_path / "schedule.yaml").write_text(f"redis: {redis_server.url}\nimports: [myapp]\n{setting}")
    stored = redis_server.client()

    def loaded():
        return sum(b"costs 10" in stored.get(name) for name in stored.keys("*:v:*"))

    with Fleet(tmp_path / "schedule.yaml", env={"DATABASE_URL": database.url}):
        wait_until(lambda: loaded() == 20, 60)
        assert database.idle_in_transaction() == 0
