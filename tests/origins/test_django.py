import subprocess
import sys

SCRIPT = """
from django.db import connection, transaction
from warmer.django import around_load, setup

setup()
setup()
with around_load():
    cursor = connection.cursor()
    with around_load():
        pass
    print("nested:", cursor.execute("SELECT 1").fetchone())
print("after:", connection.connection)
with transaction.atomic():
    with around_load():
        pass
    print("atomic:", connection.cursor().execute("SELECT 2").fetchone())
"""


def test_the_django_hooks_close_connections_that_nobody_is_using(tmp_path, monkeypatch):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "db")}
    (tmp_path / "site_settings.py").write_text(f"DATABASES = {{'default': {database!r}}}")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "site_settings")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)
    assert output.splitlines() == ["nested: (1,)", "after: None", "atomic: (2,)"]
