"""Sessions that no framework manages."""

import asyncio
from contextvars import copy_context

import pytest
from sqlalchemy import create_engine, select, update
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import warmer.testing
from tests.frameworks.orm import Product
from tests.frameworks.worlds import NEAR_EXPIRY
from tests.support import wait_until

IDS = range(1, 21)


@pytest.fixture
def engine(database):
    engine = create_engine(database.url)
    yield engine
    engine.dispose()


@pytest.mark.parametrize("change", ["flushed", "pending", "added", "loaded elsewhere"])
def test_an_invalidation_before_the_commit_holds_after_it(world, engine, change):
    @world.reader.cached(ttl="1h", background=True)
    def total() -> int:
        with Session(engine) as own:
            return sum(own.scalars(select(Product.price)))

    with Session(engine) as session:
        if change == "added":
            session.add(Product(id=21, price=1))
        elif change == "loaded elsewhere":  # as by a FastAPI dependency
            copy_context().run(session.get, Product, 1).price = 11
        else:
            session.get(Product, 1).price = 11
        if change == "flushed":
            session.flush()
        total.invalidate()
        assert total() == 200
        session.commit()
        assert total() == 201


def test_so_does_one_of_a_schedules_cache_in_an_async_session(redis_server, database):
    async def scenario():
        engine = create_async_engine(database.url)
        cache = reader.cache("price")
        async with engine.begin() as connection:
            await connection.execute(update(Product).values(price=11))
            await cache.invalidate()
            assert await cache.get() == {"price": 10}
        assert await cache.get() == {"price": 11}
        await engine.dispose()

    price = {"origin": "db", "sql": "SELECT price FROM product WHERE id = 1", "ttl": "1h"}
    settings = {
        "redis": redis_server.url,
        "origins": {"db": {"url": database.url}},
        "caches": {"price": price},
    }
    with warmer.Reader(**settings) as blocking:
        reader = warmer.AsyncReader(**settings)
        asyncio.run(scenario())
        wait_until(lambda: blocking.cache("price").get() == {"price": 11})
        asyncio.run(reader.aclose())


def test_twenty_background_reloads_through_a_scoped_session_hold_no_connection(world, engine, database):
    session = scoped_session(sessionmaker(engine))

    @world.reader.cached(ttl="1h", background=True)
    def price(id: int) -> int:
        return session.get(Product, id).price

    assert list(map(price, IDS)) == [10] * 20
    database.execute("UPDATE product SET price = 12")
    world.advance(NEAR_EXPIRY)
    assert list(map(price, IDS)) == [10] * 20
    wait_until(lambda: list(map(price, IDS)) == [12] * 20)
    assert (database.idle_in_transaction(), engine.pool.checkedout()) == (0, 0)


@pytest.mark.parametrize("background", [False, True])
def test_the_sandbox_takes_the_transaction_that_a_session_joined_as_committed(engine, database, background):
    with warmer.testing.sandbox() as caches, engine.connect() as connection, connection.begin() as test:
        make = sessionmaker(connection, join_transaction_mode="create_savepoint")

        @warmer.Reader(redis="redis://127.0.0.1:9").cached(ttl="1h", background=background)
        def price(id: int) -> int:
            with make() as session:
                return session.get(Product, id).price

        with make.begin() as session:
            session.add(Product(id=21, price=7))
        assert ([price(21), price(21)], len(caches.loads)) == ([7, 7], 1)
        test.rollback()
    assert database.execute("SELECT count(*) FROM product") == 20


def test_the_apps_own_transaction_inside_the_tests_still_makes_a_load_private(engine):
    with warmer.testing.sandbox(), engine.connect() as connection, connection.begin():

        @warmer.Reader(redis="redis://127.0.0.1:9").cached(ttl="1h", ignore="session")
        def price(session: Session, id: int) -> int:
            return session.get(Product, id).price

        with Session(connection, join_transaction_mode="create_savepoint") as session:
            session.get(Product, 1).price = 1
            session.flush()
            assert price(session, 1) == 1
            session.rollback()
            assert price(session, 1) == 10
