import subprocess

import flask
import pytest
from flask_sqlalchemy import SQLAlchemy
from sqlalchemy import text
from sqlalchemy.exc import NoResultFound, OperationalError

from tests.frameworks.orm import Product
from tests.frameworks.worlds import EXPIRED, NEAR_EXPIRY
from tests.support import wait_until
from tests.support.fleet import WARMER, environment

IDS = range(1, 21)


class Shop:
    def __init__(self, url):
        self.app = flask.Flask("shop")
        self.app.config.update(SQLALCHEMY_DATABASE_URI=url, PROPAGATE_EXCEPTIONS=True)
        self.db = SQLAlchemy(self.app)
        self.session = self.db.session
        with self.app.app_context():
            self.engine = self.db.engine

    def price(self, reader, **options):
        @reader.cached(ttl="1h", name="price", **options)
        def price(id: int) -> int:
            return self.session.get_one(Product, id).price

        return price

    def serve(self, function):
        """Gives a function that requests a page, which shows the result for an id."""
        self.app.get("/<int:id>", endpoint="page")(lambda id: {"result": function(id)})
        return lambda id: self.app.test_client().get(f"/{id}")


@pytest.fixture
def shop(database):
    shop = Shop(database.url)
    yield shop
    shop.engine.dispose()


@pytest.mark.parametrize("change", ["unflushed", "flushed", "statement"])
def test_a_price_that_is_rolled_back_is_seen_by_its_own_request_alone(world, shop, change):
    price = shop.price(world.reader)
    with shop.app.test_request_context():
        if change == "statement":
            shop.session.execute(text("UPDATE product SET price = 1"))
        else:
            product = shop.session.get(Product, 1)
            product.price = 1
        if change == "flushed":
            shop.session.flush()
        assert price(1) == 1
        shop.session.rollback()
        assert price(1) == 10
    assert shop.serve(price)(1).json == {"result": 10}


def test_a_request_that_has_only_read_fills_the_cache(world, shop):
    price = shop.price(world.reader)
    with shop.app.test_request_context():
        assert shop.session.get(Product, 2).price == 10
        sources = [price.lookup(1).source for _ in range(3)]
    assert (sources.count("origin"), sources[-1]) == (1, "local")


def test_a_request_that_has_committed_fills_the_cache(world, shop):
    price = shop.price(world.reader)
    with shop.app.test_request_context():
        shop.session.get(Product, 1).price = 12
        shop.session.commit()
        assert price(1) == 12
    assert price.lookup(1).source == "local"


@pytest.mark.parametrize("by", ["key", "tag", "clear"])
def test_an_object_read_before_an_invalidation_does_not_undo_it(world, shop, database, by):
    price = shop.price(world.reader, tags=["products"])
    with shop.app.test_request_context():
        held = shop.session.get(Product, 1)
        database.execute("UPDATE product SET price = 12")
        if by == "tag":
            world.reader.invalidate_tag("products")
        else:
            price.clear() if by == "clear" else price.invalidate(1)
        assert price(1) == held.price == 10
    assert shop.serve(price)(1).json == {"result": 12}


def test_status_counts_private_loads(production, shop, tmp_path):
    price = shop.price(production.reader)
    with shop.app.test_request_context():
        shop.session.execute(text("UPDATE product SET price = 1"))
        assert [price(1), price(1), price(2)] == [1, 1, 1]
    production.reader.close()  # which sends its counts
    (tmp_path / "shop.yaml").write_text(f"redis: {production.server.url}")
    command = [*WARMER, "status", "--schedule", tmp_path / "shop.yaml"]
    done = subprocess.run(command, env=environment(COLUMNS="200"), capture_output=True, text=True)
    assert "kept from being stored: price 3" in done.stdout, done.stdout + done.stderr


def test_a_database_error_in_the_requests_transaction_is_not_hidden(world, shop):
    queries = ["SELECT 10"]

    @world.reader.cached(ttl="1h", default=0)
    def price() -> int:
        return shop.session.scalar(text(queries[-1]))

    with shop.app.test_request_context():
        assert price() == 10
    world.advance(EXPIRED)
    queries.append("SELECT pg_sleep(10)")
    with shop.app.test_request_context():
        shop.session.execute(text("SET LOCAL statement_timeout = 100"))
        with pytest.raises(OperationalError, match="statement timeout"):
            price()


def test_a_background_function_has_an_app_context_of_its_own_and_no_request(world, shop):
    @world.reader.cached(ttl="1h", background=True)
    def seen():
        price = shop.session.get(Product, 1).price
        return [flask.current_app.name, flask.g.get("user"), flask.has_request_context(), price]

    with shop.app.test_request_context():
        flask.g.user = "ann"
        shop.session.execute(text("UPDATE product SET price = 1"))
        assert seen() == ["shop", None, False, 10]
        assert shop.session.get(Product, 1).price == 1


@pytest.mark.parametrize("background", [False, True])
def test_twenty_reloads_leave_no_connection_in_a_transaction(world, shop, database, background):
    get = shop.serve(shop.price(world.reader, background=background))
    assert [get(id).json["result"] for id in IDS] == [10] * 20
    database.execute("UPDATE product SET price = 12")
    world.advance(NEAR_EXPIRY)
    assert [get(id).json["result"] for id in IDS] == [10 if background else 12] * 20
    wait_until(lambda: all(get(id).json["result"] == 12 for id in IDS))
    assert (database.idle_in_transaction(), shop.engine.pool.checkedout()) == (0, 0)


@pytest.mark.parametrize("age", [NEAR_EXPIRY, EXPIRED])
@pytest.mark.parametrize("status", [403, 404])
def test_an_abort_reaches_the_client_and_drops_the_value_in_every_process(production, database, status, age):
    refusals = []

    def process(reader):
        @reader.cached(ttl="1h", name="page", default="fallback")
        def page(id: int) -> str:
            return flask.abort(*refusals) if refusals else "secret"

        return Shop(database.url).serve(page)

    here, there = process(production.reader), process(production.another_process())
    assert here(1).json == there(1).json == {"result": "secret"}
    refusals.append(status)
    production.advance(age)
    assert here(1).status_code == status
    wait_until(lambda: there(1).status_code == status)
    assert here(1).status_code == status


@pytest.mark.parametrize("background", [False, True])
def test_a_deleted_row_raises_the_orms_own_exception(world, shop, database, background):
    get = shop.serve(shop.price(world.reader, background=background, default=0))
    assert get(1).json == {"result": 10}
    database.execute("DELETE FROM product")
    world.advance(EXPIRED)
    with pytest.raises(NoResultFound):
        get(1)
