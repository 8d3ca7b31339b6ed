import threading
from contextlib import asynccontextmanager
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, HTTPException
from fastapi.testclient import TestClient
from sqlalchemy import create_engine, event
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tests.frameworks.orm import Product
from tests.frameworks.worlds import EXPIRED, NEAR_EXPIRY
from tests.support import wait_until

IDS = range(1, 21)


def sync_shop(reader, url, uses):
    """Each load adds to `uses` whether it ran inside its request."""
    engine = create_engine(url)

    @asynccontextmanager
    async def lifespan(app):
        yield
        engine.dispose()

    def get_db():
        with Session(engine) as db:
            yield db
            db.info["ended"] = True

    @reader.cached(ttl="1h", ignore="db")
    def price(db: Session, id: int) -> int:
        uses.append("ended" not in db.info and db.info["thread"] is threading.current_thread())
        return db.get(Product, id).price

    app = FastAPI(lifespan=lifespan)

    @app.get("/{id}")
    def page(id: int, db: Annotated[Session, Depends(get_db)]):
        db.info["thread"] = threading.current_thread()
        return price(db, id)

    return app, engine


def async_shop(reader, url, uses):
    engine = create_async_engine(url.replace("postgresql:", "postgresql+psycopg:"))

    @asynccontextmanager
    async def lifespan(app):
        yield
        await engine.dispose()

    async def get_db():
        async with AsyncSession(engine) as db:
            yield db
            db.info["ended"] = True

    @reader.cached(ttl="1h", ignore="db")
    async def price(db: AsyncSession, id: int) -> int:
        product = await db.get(Product, id)
        uses.append("ended" not in db.info)
        return product.price

    app = FastAPI(lifespan=lifespan)

    @app.get("/{id}")
    async def page(id: int, db: Annotated[AsyncSession, Depends(get_db)]):
        return await price(db, id)

    return app, engine.sync_engine


@pytest.mark.parametrize("age", [NEAR_EXPIRY, "62m"], ids=["near expiry", "just past it"])
@pytest.mark.parametrize("make", [sync_shop, async_shop])
def test_a_requests_session_is_used_only_during_its_call_and_never_leaks(world, database, make, age):
    uses, checkouts = [], []
    app, engine = make(world.reader, database.url, uses)
    event.listen(engine, "checkout", lambda *_: checkouts.append(1))
    with TestClient(app) as client:
        assert [client.get(f"/{id}").json() for id in IDS] == [10] * 20
        database.execute("UPDATE product SET price = 12")
        world.advance(age)
        assert [client.get(f"/{id}").json() for id in [*IDS, *IDS]] == [12] * 40
        assert (uses, len(checkouts)) == ([True] * 40, 40)
        assert (database.idle_in_transaction(), engine.pool.checkedout()) == (0, 0)


def documents(reader, refusals, flavour):
    def read(id: int) -> str:
        if refusals:
            raise HTTPException(*refusals, detail="not yours")
        return "secret"

    async def read_async(id: int) -> str:
        return read(id)

    app, cached = FastAPI(), reader.cached(ttl="1h", name="document", default="fallback")
    app.get("/{id}")(cached(read_async if flavour == "async" else read))
    return TestClient(app)


@pytest.mark.parametrize("age", [NEAR_EXPIRY, EXPIRED])
@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_403_reaches_the_client_and_drops_the_value_in_every_process(production, flavour, age):
    refusals = []
    here = documents(production.reader, refusals, flavour)
    there = documents(production.another_process(), refusals, flavour)
    assert here.get("/1").json() == there.get("/1").json() == "secret"
    refusals.append(403)
    production.advance(age)
    refused = here.get("/1")
    assert (refused.status_code, refused.json()) == (403, {"detail": "not yours"})
    wait_until(lambda: there.get("/1").status_code == 403)
    assert here.get("/1").status_code == 403


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_503_is_an_outage_that_the_stale_value_hides(world, flavour):
    refusals = []
    client = documents(world.reader, refusals, flavour)
    assert client.get("/1").json() == "secret"
    refusals.append(503)
    world.advance(EXPIRED)
    assert [client.get("/1").json(), client.get("/2").json()] == ["secret", "fallback"]
