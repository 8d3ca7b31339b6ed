"""Run by test_django.py, in a process of its own."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import django
import pytest
from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import DatabaseError, Error, connection, connections, models, transaction
from django.db.transaction import TransactionManagementError, atomic
from django.test import TestCase, override_settings
from django.utils.functional import SimpleLazyObject
from psycopg import sql

from warmer.transactions import (
    Holding,
    active_schema,
    holding,
    ignoring_open,
    install,
    lend_test_connections,
    watch,
)

URL = urlsplit(os.environ["SUITE_DATABASE"])
DATABASE = {
    "ENGINE": "django.db.backends." + {"sqlite": "sqlite3"}.get(URL.scheme, URL.scheme),
    "NAME": URL.path[1:],
    "HOST": URL.hostname,
    "PORT": URL.port,
    "USER": URL.username,
}
MEMORY = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}

install()
settings.configure(
    DATABASES={"default": DATABASE, "manual": DATABASE | {"AUTOCOMMIT": False}, "memory": MEMORY},
    SECRET_KEY="suite",
)
django.setup()

on_postgres = pytest.mark.skipif(URL.scheme == "sqlite", reason="needs PostgreSQL")


class Product(models.Model):
    price = models.IntegerField()

    class Meta:
        app_label = "shop"


@pytest.fixture(scope="module", autouse=True)
def tables():
    for alias in ("default", "memory"):
        with connections[alias].schema_editor() as editor:
            editor.create_model(Product)
        Product.objects.using(alias).create(id=1, price=10)


@pytest.fixture(autouse=True)
def no_hook_fails(caplog):
    yield
    assert [record.message for record in caplog.get_records("call") if record.name == "warmer"] == []


def read(alias="default"):
    return Product.objects.using(alias).get(id=1)


def write(alias="default"):
    Product.objects.using(alias).update(price=1)


def execute(statement, alias="default"):
    with connections[alias].cursor() as cursor:
        cursor.execute(statement)


def fail(alias="default"):
    execute("SELECT missing FROM shop_product", alias)


def load(function=read, *arguments):
    with watch() as usage:
        function(*arguments)
    return usage


def broke_transaction(function, *arguments, raising=Error):
    with pytest.raises(raising) as caught, watch() as usage:
        function(*arguments)
    return usage.broke_transaction(caught.value)


def on_another_thread(function):
    def run():
        try:
            return function()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def test_a_write_in_autocommit_is_committed():
    write()
    usage = load(lambda: (write(), read()))
    assert (usage.uncommitted, usage.outdated, usage.began) == (False, False, None)


def test_a_transaction_that_only_read_gives_the_time_of_its_first_statement():
    with atomic(), atomic():
        before = time.monotonic()
        Product.objects.select_for_update().get(id=1)
        after = time.monotonic()
        usage = load()
    assert not usage.uncommitted
    assert before <= usage.began <= after


@pytest.mark.parametrize("debug", [True, False])
@pytest.mark.parametrize("rollback", [True, False])
def test_the_callers_write_is_uncommitted_until_its_block_ends(rollback, debug):
    with override_settings(DEBUG=debug):
        with atomic():
            assert not load().uncommitted
            write()
            assert load().uncommitted
            transaction.set_rollback(rollback)
        with atomic():
            usage = load()
    assert (usage.uncommitted, usage.began) == (False, None)


def test_a_load_in_an_on_commit_callback_sees_committed_data():
    found = []
    with atomic():
        write()
        transaction.on_commit(lambda: found.append(load()))
    assert [(usage.uncommitted, usage.began) for usage in found] == [(False, None)]


def test_the_loads_own_write_is_uncommitted_unless_it_commits():
    assert not load(lambda: Product.objects.get_or_create(id=2, price=2)).uncommitted
    assert load(atomic()(lambda: (write(), transaction.set_rollback(True)))).uncommitted
    with atomic():
        assert load(atomic()(write)).uncommitted


def test_only_the_databases_that_the_load_used_count():
    with atomic("memory"):
        write("memory")
        assert not load().uncommitted
        assert load(read, "memory").uncommitted


def test_with_autocommit_off_a_write_is_uncommitted_until_the_commit():
    assert not load(read, "manual").uncommitted
    with atomic("manual"):
        write("manual")
    assert load(read, "manual").uncommitted
    transaction.commit("manual")
    usage = load(read, "manual")
    assert (usage.uncommitted, usage.began) == (False, None)
    write("manual")
    connections["manual"].close()
    assert not load(read, "manual").uncommitted
    connections["manual"].close()


def test_a_transaction_begun_in_raw_sql_is_followed():
    execute("BEGIN")
    write()
    inside = load()
    execute("ROLLBACK")
    assert inside.uncommitted and not load().uncommitted


def test_a_begin_that_fails_opens_nothing():
    with pytest.raises(Error):
        execute("BEGIN TRANSACTION no such option")
    write()
    assert not load().uncommitted


def copy_in(cursor):
    with cursor.copy("COPY shop_product (id, price) FROM STDIN") as copy:
        copy.write_row((7, 7))


def copy_out(cursor):
    with cursor.copy("COPY shop_product TO STDOUT") as copy:
        list(copy)


@on_postgres
@pytest.mark.parametrize("debug", [True, False])
@pytest.mark.parametrize(
    ("send", "uncommitted"),
    [
        (copy_in, True),
        (copy_out, False),
        (lambda cursor: cursor.callproc("now"), True),
        (lambda cursor: cursor.executemany("UPDATE shop_product SET price = %s", [(1,), (2,)]), True),
        (
            lambda cursor: cursor.execute(sql.SQL("DELETE FROM {}").format(sql.Identifier("shop_product"))),
            True,
        ),
        (lambda cursor: cursor.execute(sql.SQL("SELECT {}").format(1)), False),
        (lambda cursor: cursor.execute(b"SET LOCAL statement_timeout = 9000"), False),
    ],
)
def test_each_way_to_use_a_cursor_is_followed(send, uncommitted, debug):
    with override_settings(DEBUG=debug), atomic(), connection.cursor() as cursor:
        send(cursor)
        assert load(Product.objects.count).uncommitted is uncommitted
        transaction.set_rollback(True)


def test_an_instance_among_the_arguments_counts_as_a_use_of_its_connection():
    user = SimpleLazyObject(read)
    found = []
    with atomic():
        write()
        assert user.price == 1
        for argument in (read(), user, read("memory"), Product(), SimpleLazyObject(fail)):
            with watch(argument) as usage:
                found.append(usage)
    assert [usage.uncommitted for usage in found] == [True, True, False, False, False]


def test_the_async_orm_is_followed():
    async def view():
        with watch() as usage:
            product = await asyncio.create_task(Product.objects.aget(id=1))
        with watch(product) as as_argument:
            pass
        return usage.uncommitted, as_argument.uncommitted, holding()

    assert async_to_sync(view)() == (False, False, Holding.NOTHING)
    with atomic():
        write()
        assert async_to_sync(view)() == (True, True, Holding.LOCKS)


def test_each_thread_has_its_own_transaction():
    with atomic():
        write()
        usage, held = on_another_thread(lambda: (load(), holding()))
    assert (usage.uncommitted, held) == (False, Holding.NOTHING)


def test_the_apps_execute_wrappers_are_left_as_they_are():
    seen = []

    def wrapper(execute, statement, *rest):
        seen.append(statement)
        return execute(statement, *rest)

    with connection.execute_wrapper(wrapper):
        load(execute, "SELECT 1")
    assert (seen, connection.execute_wrappers) == (["SELECT 1"], [])


def test_an_error_breaks_only_a_transaction_of_the_callers():
    assert not broke_transaction(fail)
    assert not broke_transaction(atomic()(fail))
    with atomic():
        assert not broke_transaction(Product.objects.filter(id=99).get, raising=Product.DoesNotExist)
        assert not broke_transaction(fail, "memory")
        assert broke_transaction(fail)
        transaction.set_rollback(True)
        assert broke_transaction(read, raising=TransactionManagementError)


@on_postgres
def test_a_transaction_that_was_already_aborted_is_broken():
    with atomic():
        with pytest.raises(DatabaseError):
            fail()
        assert broke_transaction(read)


@on_postgres
def test_a_lost_connection_breaks_only_a_transaction_of_the_callers():
    def cut():
        pid = connection.connection.info.backend_pid
        on_another_thread(lambda: execute(f"SELECT pg_terminate_backend({pid}, 10000)"))

    with atomic():
        write()
    cut()
    assert [broke_transaction(read), broke_transaction(read)] == [False, False]
    connection.close()
    with atomic():
        write()
        cut()
        assert [broke_transaction(read), broke_transaction(read)] == [True, True]
        connection.close()
    assert holding() is Holding.NOTHING
    assert not load().uncommitted


def test_holding_follows_an_atomic_block():
    read()
    assert holding() is Holding.NOTHING
    with atomic():
        assert holding() is Holding.CONNECTION
        write()
        assert holding() is Holding.LOCKS
    assert holding() is Holding.NOTHING


def test_outside_a_test_case_only_a_database_in_memory_is_lent():
    borrow, own = lend_test_connections(), connections["default"]

    def use():
        with borrow():
            return read("memory").id, connections["default"] is own

    assert on_another_thread(use) == (1, False)


def test_the_sandbox_does_not_excuse_an_ordinary_block():
    with ignoring_open(), atomic():
        write()
        assert load().uncommitted


def test_there_is_no_schema_without_django_tenants():
    assert active_schema() is None


class TestInsideATestCase(TestCase):
    @classmethod
    def setUpTestData(cls):
        Product.objects.create(id=50, price=5)

    def test_the_tests_writes_count_as_committed_only_in_the_sandbox(self):
        with ignoring_open():
            write()
            with atomic():
                write()
            usage = load()
            assert (usage.uncommitted, usage.began, holding()) == (False, None, Holding.NOTHING)
        assert load().uncommitted

    def test_the_applications_block_counts_as_in_production(self):
        for savepoint in (True, False):
            block = atomic(savepoint=savepoint)
            with block, ignoring_open():
                before = time.monotonic()
                assert load().began is None
                with block:
                    write()
                usage = load()
            assert usage.uncommitted and usage.began >= before

    def test_the_loads_own_block_counts_as_in_production(self):
        with ignoring_open():
            assert not load(lambda: Product.objects.get_or_create(id=51, price=2)).uncommitted
            assert load(atomic()(lambda: (write(), transaction.set_rollback(True)))).uncommitted
            assert not broke_transaction(atomic()(fail))
            with atomic():
                assert broke_transaction(atomic()(fail))

    def test_another_thread_sees_the_tests_rows_while_it_borrows(self):
        borrow = lend_test_connections()

        def count():
            own = connections["default"]
            with borrow(), watch() as usage:
                found = Product.objects.filter(id=50).count()
            return found, usage.uncommitted, connections["default"] is own

        with ignoring_open():
            assert on_another_thread(count) == (1, False, True)
        assert not connection.allow_thread_sharing
