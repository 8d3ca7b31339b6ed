import httpx

from tests.support import wait_until

WORKERS = 3

# The hardest case for --preload: the parent has threads, connections and a local copy when it forks.
READ_BEFORE_FORK = """
from shop.catalog import card
assert card(1) == card(1) and card.lookup(1).source == "local"
"""
ADD = "Product.objects.bulk_create([Product(id=n, name=f'Tea {n}', price=4) for n in (1, 2)])"

ASYNC_TEST = """
import django.test
from shop.catalog import reader
from shop.models import Product

@reader.cached(ttl="1h")
async def count() -> int:
    return await Product.objects.acount()

class Tests(django.test.TestCase):
    async def test_the_async_orm_sees_the_transaction(self):
        await Product.objects.acreate(name="Tea", price=4)
        self.assertEqual(await count(), 1)
"""


def test_a_change_through_one_process_reaches_every_preloaded_worker(example, redis_server):
    shop = example("django_shop")
    shop.run("manage.py", "migrate", "--run-syncdb")
    shop.run("manage.py", "shell", "-c", f"from shop.models import Product; {ADD}")
    with (shop.folder / "shop" / "wsgi.py").open("a") as wsgi:
        wsgi.write(READ_BEFORE_FORK)
    web = shop.start("gunicorn", "shop.wsgi", "--preload", "-w", WORKERS, "-b", f"127.0.0.1:{shop.port}")
    worker = shop.start("celery", "-A", "shop", "worker", "-c", 2, "-l", "info", "--without-mingle")
    shop.start("warmer", "beat", "--app", "shop.celery:app")
    web.wait_for(lambda: shop.http.get("/products/1"), "a page", ignore=[httpx.TransportError])

    shop.until_each_has_a_copy(WORKERS, "/products/1")
    assert shop.http.get("/products?q=green").json() == {}
    saved = shop.http.post("/products/1", data={"name": "Green tea", "price": "5.00"})
    assert saved.json() == {"name": "Green tea", "price": "5.00"}
    shop.until_each(WORKERS, "/products/1", lambda reply: reply.json() == saved.json())
    wait_until(lambda: shop.http.get("/products?q=green").json() == {"1": "Green tea"})

    # The shop's own task, on the workers that also warm.
    shop.until_each_has_a_copy(WORKERS, "/products/1")
    assert shop.http.post("/products/1/sale").status_code == 202
    shop.until_each(WORKERS, "/products/1", lambda reply: reply.json()["price"] == "2.50")

    # Nobody has read product 2, so only a worker can have loaded it.
    worker.wait_for_log("worker is ready")
    stored = redis_server.client(decode_responses=False)
    wait_until(lambda: any(b"Tea 2" in (value or b"") for value in stored.mget(stored.keys("shop:*"))), 40)
    unread = shop.http.get("/products/2")
    assert (unread.json()["name"], unread.headers["X-Source"]) == ("Tea 2", "redis")
    assert shop.http.get("/products/3").status_code == 404


def test_warmers_own_commands_set_django_up(example):
    shop = example("django_shop", DJANGO_SETTINGS_MODULE="shop.settings")
    shop.run("manage.py", "migrate", "--run-syncdb")
    shop.run("manage.py", "shell", "-c", f"from shop.models import Product; {ADD}")
    assert "Tea 2" in shop.run("-m", "warmer", "get", "card", "2")


def test_the_shops_own_tests_pass_inside_a_transaction_with_no_redis(example, redis_server):
    shop = example("django_shop")
    (shop.folder / "shop" / "test_async.py").write_text(ASYNC_TEST)
    client = redis_server.client()
    before = client.info("stats")["total_connections_received"]
    assert "Ran 3 tests" in shop.run("manage.py", "test")
    assert client.info("stats")["total_connections_received"] == before
