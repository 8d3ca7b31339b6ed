"""Real runs of a Django project's tests."""

from urllib.parse import urlsplit

import pytest

MANAGE = """
import multiprocessing, os
from django.core.management import execute_from_command_line

if __name__ == "__main__":
    multiprocessing.set_start_method(os.environ.get("START", "fork"))
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    execute_from_command_line()
"""

SETTINGS = """
INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
TEST_RUNNER = "warmer.testing.django.Runner"
"""

EARLY = """
import sys, warmer.testing
if "test" in sys.argv:
    warmer.testing.sandbox_process()
"""

MODELS = """
import os
from django.db import models
import warmer

reader = warmer.Reader(
    redis=os.environ["REDIS_URL"], setup="warmer.django:setup", around_load="warmer.django:around_load"
)

class Product(models.Model):
    price = models.IntegerField()

@reader.cached(ttl="1h", name="price")
def price(id: int) -> int:
    return Product.objects.get(id=id).price

@reader.cached(ttl="1h", keep={"hot": 10})
def kept_price(id: int) -> int:
    return Product.objects.get(id=id).price

@reader.cached(ttl="1h", background=True)
async def async_price(id: int) -> int:
    return (await Product.objects.aget(id=id)).price

@reader.cached(ttl="1h", background=True)
def currency() -> str:
    return "EUR"
"""

READS_WHEN_READY = """
from django.apps import AppConfig

class Shop(AppConfig):
    name = "shop"

    def ready(self):
        from shop.models import currency
        assert currency() == "EUR"
"""

TESTS = """
import gc, unittest
from django.test import TestCase, TransactionTestCase
import warmer.testing
from shop.models import Product, async_price, currency, kept_price, price

assert currency() == "EUR"
gc.disable()  # it would close a connection that a load left open

class Cheap(TestCase):
    amount = 1

    @classmethod
    def setUpTestData(cls):
        Product.objects.create(id=1, price=cls.amount)
        assert price(1) == kept_price(1) == cls.amount

    def setUp(self):
        self.assertEqual(warmer.testing.current().loads, [])
        self.addCleanup(price.clear)

    def test_the_tests_transaction_does_not_stop_caching(self):
        Product.objects.update(price=50)
        with self.assertNumQueries(2):
            self.assertEqual([price(1), price(1), kept_price(1), kept_price(1)], [50] * 4)

    async def test_an_async_background_function_sees_the_rows(self):
        self.assertEqual(await async_price(1), self.amount)
        self.assertEqual(await Product.objects.acount(), 1)

    @unittest.skip("a skipped test has a start and a stop too")
    def test_skipped(self):
        self.fail()

class Dear(Cheap):
    amount = 2

class Committed(TransactionTestCase):
    def test_a_background_function_sees_the_rows(self):
        Product.objects.create(id=1, price=3)
        self.assertEqual(kept_price(1), 3)

class Plain(unittest.TestCase):
    def test_one(self):
        self.assertEqual([currency.lookup().source for _ in range(2)], ["origin", "local"])

    test_another = test_one
"""


@pytest.fixture(autouse=True)
def _shop(project):
    shop = {"shop/__init__.py": "", "shop/models.py": MODELS, "shop/tests.py": TESTS}
    project.write({"manage.py": MANAGE, "settings.py": SETTINGS, **shop})


@pytest.mark.parametrize(("processes", "start"), [("1", "fork"), ("2", "fork"), ("2", "spawn")])
def test_one_setting_keeps_a_whole_run_from_redis(project, processes, start):
    output = project.run("manage.py", "test", "--parallel", processes, START=start)
    assert "Ran 9 tests" in output and "Warning" not in output


def test_background_loads_leave_no_connection_to_the_test_database(project, postgres_url):
    url = urlsplit(postgres_url)
    server = {"HOST": url.hostname, "PORT": url.port, "USER": url.username}
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "runner", **server}
    project.write({"settings.py": f"{SETTINGS}DATABASES = {{'default': {database}}}"})
    output = project.run("manage.py", "test", "--noinput")
    assert "Ran 9 tests" in output and "Destroying test database" in output


def test_a_read_before_the_runner_exists_brings_a_warning_whose_advice_works(project):
    project.write({"shop/apps.py": READS_WHEN_READY})
    assert "warmer.testing.sandbox_process()" in project.run("manage.py", "test", connects=True)
    project.write({"settings.py": SETTINGS + EARLY})
    output = project.run("manage.py", "test", "--parallel", "2", START="spawn")
    assert "Ran 9 tests" in output and "Warning" not in output


def test_the_pytest_plugin_covers_pytest_django_from_the_start(project):
    ini = """
[pytest]
addopts = -p pytest_django.plugin -p warmer.testing.pytest
DJANGO_SETTINGS_MODULE = settings
"""
    marked = """
def test_with_the_db_fixture(db, caches):
    Product.objects.create(id=1, price=4)
    assert [price(1), price(1), kept_price(1), kept_price(1)] == [4] * 4
    assert len(caches.loads) == 2
"""
    project.write({"pytest.ini": ini, "shop/apps.py": READS_WHEN_READY, "shop/tests.py": TESTS + marked})
    assert "8 passed, 2 skipped" in project.run("-m", "pytest", "shop/tests.py")
