import asyncio
import contextvars
import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import sqlmodel
from flask import Flask
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import ForeignKey, create_engine, event, insert, select, text, update
from sqlalchemy.exc import DBAPIError, IntegrityError, PendingRollbackError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    Session,
    mapped_column,
    relationship,
    scoped_session,
    sessionmaker,
)
from sqlalchemy.pool import AsyncAdaptedQueuePool

from warmer.transactions import Holding, holding, ignoring_open, install, watch


class Base(DeclarativeBase):
    pass


class Brand(Base):
    __tablename__ = "watched_brand"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]


class Product(Base):
    __tablename__ = "watched_product"
    id: Mapped[int] = mapped_column(primary_key=True)
    price: Mapped[int]
    brand_id: Mapped[int | None] = mapped_column(ForeignKey(Brand.id, deferrable=True, initially="DEFERRED"))
    brand: Mapped[Brand] = relationship()


PRICE = select(Product.price).where(Product.id == 1)
REPRICE = update(Product).values(price=1)
BROKEN = text("SELECT missing FROM watched_product")

on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/shop.db"
    return request.getfixturevalue("postgres_url").replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def engine(url, caplog):
    install()
    engine = create_engine(url)
    if engine.name == "sqlite":  # SQLAlchemy's recipe for savepoints that work

        @event.listens_for(engine, "connect")
        def leave_begin_to_sqlalchemy(connection, _):
            connection.isolation_level = None

        @event.listens_for(engine, "begin")
        def begin(connection):
            if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
                connection.exec_driver_sql("BEGIN")

    with Session(engine) as session, session.begin():
        Base.metadata.create_all(session.connection())
        session.add(Product(id=1, price=10, brand=Brand(id=1, name="Acme")))
    yield engine
    Base.metadata.drop_all(engine)
    engine.dispose()
    assert [record.message for record in caplog.get_records("call") if record.name == "warmer"] == []


@pytest.fixture
def session(engine):
    with Session(engine) as session:
        yield session


def load(function, *arguments):
    with watch() as usage:
        function(*arguments)
    return usage


def failing_load(function, *arguments):
    with pytest.raises(Exception) as caught, watch() as usage:
        function(*arguments)
    return usage, caught.value


def is_shareable(usage):
    return not usage.uncommitted and not usage.outdated


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


class TestUncommitted:
    def test_an_open_transaction_that_only_read_is_not(self, session):
        session.scalar(PRICE.with_for_update())
        with session.begin_nested():
            assert is_shareable(load(session.scalar, PRICE))

    @pytest.mark.parametrize("end", ["commit", "rollback", "close"])
    def test_the_callers_write_is_until_its_transaction_ends(self, session, end):
        session.execute(REPRICE)
        assert load(session.scalar, PRICE).uncommitted
        getattr(session, end)()
        assert is_shareable(load(session.scalar, PRICE))

    def test_a_write_of_many_rows_on_a_core_connection_is(self, engine):
        with engine.connect() as connection:
            connection.execute(insert(Product), [{"id": 2, "price": 1}, {"id": 3, "price": 1}])
            assert load(connection.scalar, PRICE).uncommitted

    def test_a_write_on_a_connection_that_the_load_did_not_use_is_not(self, engine, session):
        session.execute(REPRICE)
        with Session(engine) as other:
            assert is_shareable(load(other.scalar, PRICE))

    def test_a_changed_object_answered_from_the_identity_map_is(self, session):
        session.get(Product, 1).price = 1
        assert load(session.get, Product, 1).uncommitted

    def test_a_flushed_object_answered_from_the_identity_map_is(self, session):
        product = session.get(Product, 1)
        product.price = 1
        session.flush()
        assert load(session.get, Product, 1).uncommitted

    def test_a_lazy_load_answered_from_the_identity_map_is(self, session):
        product, brand = session.get(Product, 1), session.get(Brand, 1)
        brand.name = "Other"
        assert load(lambda: product.brand.name).uncommitted

    @pytest.mark.parametrize("autoflush", [True, False])
    @pytest.mark.parametrize("change", ["new", "deleted"])
    def test_pending_changes_are(self, session, autoflush, change):
        session.autoflush = autoflush
        if change == "new":
            session.add(Product(id=2, price=1))
        else:
            session.delete(session.get(Product, 1))
        assert load(session.scalar, PRICE).uncommitted

    def test_a_session_or_its_object_among_the_arguments_counts_as_used(self, engine):
        scoped = scoped_session(sessionmaker(engine))
        product = scoped.get(Product, 1)
        product.price = 1
        found = []
        for argument in (product, scoped, scoped(), Product, Product(), 1):
            with watch(argument) as usage:
                found.append(usage)
        scoped.remove()
        assert [usage.uncommitted for usage in found] == [True, True, True, False, False, False]

    @pytest.mark.parametrize(
        ("end", "uncommitted"),
        [("commit", False), ("rollback", True), ("flush", True), ("in_transaction", True)],
    )
    def test_the_loads_own_write_is_unless_it_commits(self, session, end, uncommitted):
        with watch() as usage:
            session.add(Product(id=2, price=1))
            session.scalar(PRICE)
            getattr(session, end)()
        assert usage.uncommitted is uncommitted

    def test_the_loads_own_change_that_is_still_pending_is(self, session):
        assert load(session.add, Product(id=2, price=1)).uncommitted

    def test_the_loads_own_write_that_a_savepoint_undid_is(self, session):
        with watch() as usage, session.begin():
            savepoint = session.begin_nested()
            session.execute(REPRICE)
            savepoint.rollback()
        assert usage.uncommitted

    @on_postgres
    def test_the_loads_own_write_whose_commit_failed_is(self, session):
        with watch() as usage, pytest.raises(IntegrityError):
            session.execute(update(Product).values(brand_id=99))
            session.commit()
        assert usage.uncommitted

    def test_a_write_under_autocommit_is_only_after_an_explicit_begin(self, engine):
        with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            connection.execute(REPRICE)
            usage = load(connection.scalar, PRICE)
            assert (usage.uncommitted, usage.began) == (False, None)
            connection.exec_driver_sql("BEGIN")
            connection.execute(REPRICE)
            assert load(connection.scalar, PRICE).uncommitted
            connection.exec_driver_sql("COMMIT")
            assert not load(connection.scalar, PRICE).uncommitted


class TestScope:
    def test_what_an_inner_load_used_counts_for_the_outer(self, session):
        session.execute(REPRICE)
        with watch() as outer:
            inner = load(session.scalar, PRICE)
        assert inner.uncommitted and outer.uncommitted

    def test_a_write_that_the_outer_load_commits_is_uncommitted_for_the_inner_alone(self, session):
        with watch() as outer, session.begin():
            session.execute(REPRICE)
            inner = load(session.scalar, PRICE)
        assert inner.uncommitted and inner.began is not None
        assert not outer.uncommitted and outer.began is None

    def test_another_threads_work_counts_for_nothing(self, session):
        assert not load(on_another_thread, session.execute, REPRICE).uncommitted

    def test_work_that_outlives_the_load_counts_for_nothing(self, session):
        with watch() as usage:
            inherited = contextvars.copy_context()
        session.execute(REPRICE)
        inherited.run(session.scalar, PRICE)
        assert (usage.uncommitted, usage.began) == (False, None)

    def test_no_session_or_connection_is_kept_alive(self, engine):
        with watch() as usage, Session(engine) as session:
            references = [weakref.ref(session), weakref.ref(session.connection())]
            with pytest.raises(DBAPIError):
                session.execute(BROKEN)
        del session
        gc.collect()
        assert [reference() for reference in references] == [None, None]
        assert is_shareable(usage)

    def test_a_fault_in_a_hook_spares_the_query_and_makes_the_load_private(
        self, session, monkeypatch, caplog
    ):
        with monkeypatch.context() as patch, watch() as usage:
            patch.setattr("warmer.transactions.sqlalchemy.connections.effects_of", None)
            patch.setattr("warmer.transactions.patching._faulty", set())
            assert session.scalar(PRICE) == 10
        assert usage.uncommitted
        assert len(caplog.records) == 1
        caplog.clear()


class TestOutdated:
    @pytest.mark.parametrize("expire_on_commit", [True, False])
    def test_objects_that_survive_a_commit_unexpired_are(self, session, expire_on_commit):
        session.expire_on_commit = expire_on_commit
        product = session.get(Product, 1)
        assert not load(session.get, Product, 1).outdated
        session.commit()
        assert load(lambda: session.get(Product, product.id)).outdated is not expire_on_commit

    @pytest.mark.parametrize(
        ("renew", "outdated"),
        [
            (lambda session, product: session.refresh(product), False),
            (lambda session, product: session.expire_all(), False),
            (lambda session, product: session.expunge(product), False),
            (lambda session, product: session.close(), False),
            (lambda session, product: (session.begin(), session.rollback()), False),
            (lambda session, product: session.refresh(product, ["price"]), True),
        ],
    )
    def test_they_are_until_they_are_wholly_reloaded(self, session, renew, outdated):
        session.expire_on_commit = False
        product = session.get(Product, 1)
        session.commit()
        renew(session, product)
        assert product.price == 10
        assert load(session.scalar, PRICE).outdated is outdated

    def test_a_reattached_object_is_whoever_attaches_it(self, engine, session):
        with Session(engine) as earlier:
            product = earlier.get(Product, 1)
        assert load(session.add, product).outdated
        assert load(session.get, Product, 1).outdated

    def test_objects_that_the_load_itself_committed_are_not(self, engine):
        with watch() as usage, Session(engine, expire_on_commit=False) as session:
            product = session.get(Product, 1)
            session.commit()
            session.get(Product, product.id)
        assert is_shareable(usage)


class TestBegan:
    @pytest.mark.parametrize("options", [{}, {"isolation_level": "AUTOCOMMIT"}])
    def test_it_is_when_the_identity_map_began_to_fill(self, engine, options):
        with Session(engine.execution_options(**options)) as session, session.begin():
            before = time.monotonic()
            product = session.get(Product, 1)
            after = time.monotonic()
            assert before <= load(session.get, Product, product.id).began <= after

    def test_it_is_the_oldest_of_several(self, engine, session):
        session.scalar(PRICE)
        between = time.monotonic()
        with engine.connect() as connection:
            connection.scalar(PRICE)
            assert load(lambda: (connection.scalar(PRICE), session.scalar(PRICE))).began <= between

    def test_it_is_none_when_the_load_sends_the_first_statement(self, session):
        session.scalar(PRICE)
        session.commit()
        with session.begin():
            assert load(session.scalar, PRICE).began is None


class TestBrokeTransaction:
    def test_an_error_in_the_callers_transaction_did_even_as_a_cause(self, session):
        session.begin()
        usage, error = failing_load(session.execute, BROKEN)
        wrapped = RuntimeError()
        wrapped.__cause__ = error
        assert usage.broke_transaction(error)
        assert usage.broke_transaction(ExceptionGroup("", [wrapped]))
        assert not usage.broke_transaction(RuntimeError())

    def test_an_error_in_the_loads_own_session_did_not(self, engine, session):
        def read():
            session.scalar(PRICE)
            with Session(engine) as own:
                own.execute(BROKEN)

        session.scalar(PRICE)
        usage, error = failing_load(read)
        assert not usage.broke_transaction(error)

    def test_an_error_in_a_transaction_that_the_load_leaves_to_its_caller_did(self, session):
        usage, error = failing_load(session.execute, BROKEN)
        assert usage.broke_transaction(error)
        usage.end_own_transactions()
        assert not usage.broke_transaction(error)

    def test_a_pending_rollback_did(self, session):
        session.add(Product(id=1, price=1))
        with pytest.raises(IntegrityError):
            session.flush()
        usage, error = failing_load(session.scalar, PRICE)
        assert isinstance(error, PendingRollbackError)
        assert usage.broke_transaction(error)

    @on_postgres
    @pytest.mark.parametrize("in_transaction", [True, False])
    def test_a_lost_connection_did_only_if_the_caller_had_a_transaction(
        self, engine, session, in_transaction
    ):
        with engine.connect() as killer:
            pid = session.scalar(text("SELECT pg_backend_pid()"))
            if not in_transaction:
                session.close()
            killer.execute(text(f"SELECT pg_terminate_backend({pid}, 10000)"))
            usage, error = failing_load(session.scalar, PRICE)
        assert error.connection_invalidated
        assert usage.broke_transaction(error) is in_transaction

    def test_a_failure_to_connect_did_not(self, tmp_path):
        install()
        with Session(create_engine(f"sqlite:///{tmp_path}/missing/shop.db")) as session:
            usage, error = failing_load(session.scalar, PRICE)
            assert isinstance(error, DBAPIError)
            assert not usage.broke_transaction(error)


class TestEndOwnTransactions:
    def test_a_scoped_session_gives_back_its_connection_and_its_objects(self, engine):
        scoped = scoped_session(sessionmaker(engine))
        with watch() as usage:
            product = scoped.get(Product, 1)
        usage.end_own_transactions()
        assert engine.pool.checkedout() == 0
        assert product not in scoped

    def test_objects_that_survived_the_loads_commit_go_too(self, session):
        session.expire_on_commit = False
        with watch() as usage, session.begin():
            product = session.get(Product, 1)
        usage.end_own_transactions()
        assert product not in session

    def test_the_callers_transaction_is_left_open(self, session):
        session.execute(REPRICE)
        load(session.scalar, PRICE).end_own_transactions()
        assert session.scalar(PRICE) == 1


class TestHolding:
    def test_it_follows_a_session_through_its_transaction(self, session):
        assert holding() is Holding.NOTHING
        session.scalar(PRICE)
        assert holding() is Holding.CONNECTION
        session.execute(REPRICE)
        assert holding() is Holding.LOCKS
        assert on_another_thread(holding) is Holding.NOTHING
        session.commit()
        assert holding() is Holding.NOTHING

    def test_an_idle_checkout_is_a_connection(self, engine):
        with engine.connect():
            assert holding() is Holding.CONNECTION

    @on_postgres
    def test_rows_selected_for_update_are_locks(self, session):
        session.scalar(PRICE.with_for_update())
        assert holding() is Holding.LOCKS


@pytest.mark.parametrize("mode", ["create_savepoint", "conditional_savepoint"])
class TestSandbox:
    @pytest.fixture
    def connection(self, engine):
        with engine.connect() as connection:
            connection.begin()
            connection.execute(REPRICE)
            yield connection

    @pytest.fixture
    def session(self, connection, mode):
        with Session(connection, join_transaction_mode=mode) as session:
            yield session

    def test_what_is_written_or_committed_into_the_tests_transaction_counts_as_committed(self, session):
        session.add(Product(id=2, price=1))
        session.commit()
        with ignoring_open():
            with ignoring_open():
                pass
            usage = on_another_thread(load, session.scalar, PRICE)
        assert (usage.uncommitted, usage.began) == (False, None)
        assert load(session.scalar, PRICE).uncommitted

    def test_the_tests_direct_write_is_not_laid_on_an_open_session(self, connection, session):
        with ignoring_open():
            session.scalar(PRICE)
            connection.execute(REPRICE)
            assert not load(session.scalar, PRICE).uncommitted
            assert not load(connection.scalar, PRICE).uncommitted

    @pytest.mark.parametrize("flush", [True, False])
    def test_a_sessions_own_transaction_counts_as_in_production(self, session, flush):
        with ignoring_open():
            before = time.monotonic()
            if flush:
                session.add(Product(id=2, price=1))
                session.flush()
            else:
                session.execute(REPRICE)
            usage = load(session.scalar, PRICE)
            assert usage.uncommitted and usage.began >= before
            session.commit()
            assert not load(session.scalar, PRICE).uncommitted
            assert not load(lambda: (session.execute(REPRICE), session.commit())).uncommitted


def test_the_sandbox_does_not_excuse_an_ordinary_session(session):
    session.execute(REPRICE)
    with ignoring_open():
        assert load(session.scalar, PRICE).uncommitted


class TestAsync:
    @pytest.fixture
    def run(self, engine, url):
        async def with_session(scenario):
            engine = create_async_engine(
                url.replace("sqlite:", "sqlite+aiosqlite:"), poolclass=AsyncAdaptedQueuePool
            )
            try:
                async with AsyncSession(engine) as session:
                    return await scenario(session)
            finally:
                await engine.dispose()

        return lambda scenario: asyncio.run(with_session(scenario))

    def test_a_task_that_the_load_starts_counts_and_an_unrelated_one_does_not(self, run):
        async def bystander(watching, done):
            with watch() as usage:
                watching.set()
                await done.wait()
            return usage, holding()

        async def scenario(session):
            watching, done = asyncio.Event(), asyncio.Event()
            other = asyncio.create_task(bystander(watching, done))
            await watching.wait()
            await session.execute(REPRICE)
            with watch() as usage:
                await asyncio.create_task(session.scalar(PRICE))
            done.set()
            return usage, holding(), *await other

        usage, held, other_usage, other_held = run(scenario)
        assert (usage.uncommitted, held) == (True, Holding.LOCKS)
        assert (other_usage.uncommitted, other_held) == (False, Holding.NOTHING)

    def test_a_changed_object_is_seen_through_get_and_as_an_argument(self, run):
        async def scenario(session):
            (await session.get(Product, 1)).price = 1
            with watch() as through_get:
                await session.get(Product, 1)
            with watch(session) as as_argument:
                pass
            return through_get.uncommitted, as_argument.uncommitted

        assert run(scenario) == (True, True)

    def test_a_session_that_the_load_left_open_is_closed_on_its_loop(self, run):
        async def scenario(session):
            ended = asyncio.Event()
            event.listen(session.sync_session, "after_transaction_end", lambda *_: ended.set())
            with watch() as usage:
                await session.scalar(PRICE)
            usage.end_own_transactions()
            await ended.wait()
            return session.bind.pool.checkedout()

        assert run(scenario) == 0


@contextmanager
def flask_session(url):
    app = Flask(__name__)
    app.config["SQLALCHEMY_DATABASE_URI"] = url
    db = SQLAlchemy(app)
    with watch(db.session) as outside_its_scope:
        pass
    assert not outside_its_scope.uncommitted
    with app.app_context():
        yield db.session
        db.session.remove()
        db.engine.dispose()


@contextmanager
def sqlmodel_session(url):
    with sqlmodel.Session(create_engine(url)) as session:
        yield session
    session.bind.dispose()


@pytest.mark.parametrize("open_session", [flask_session, sqlmodel_session])
def test_a_frameworks_session_is_followed(engine, url, open_session):
    with open_session(url) as session:
        session.get(Product, 1).price = 1
        changed = load(session.get, Product, 1)
        session.rollback()
        rolled_back = load(session.get, Product, 1)
    assert changed.uncommitted and is_shareable(rolled_back)
