import httpx

from tests.support import wait_until

WORKERS = 2
TEA = {"name": "Tea", "cents": 400}


def test_only_committed_changes_are_cached_and_a_worker_warms_the_front_page(example, redis_server):
    shop = example("flask_shop")
    shop.run("-m", "flask", "create-tables")
    web = shop.start("gunicorn", "app:app", "-w", WORKERS, "-b", f"127.0.0.1:{shop.port}")
    missing = web.wait_for(lambda: shop.http.get("/products/1"), "a page", ignore=[httpx.TransportError])
    assert missing.status_code == 404

    assert shop.http.put("/products/1", data=TEA).json() == TEA
    shop.until_each_has_a_copy(WORKERS, "/products/1")
    assert shop.http.put("/products/1?preview", data=TEA | {"cents": 1}).json()["cents"] == 1
    assert [reply.json() for reply in shop.get_all(["/products/1"] * 6)] == [TEA] * 6

    saved = shop.http.put("/products/1", data={"name": "Green tea", "cents": 500}).json()
    assert saved == {"name": "Green tea", "cents": 500}
    shop.until_each(WORKERS, "/products/1", lambda reply: reply.json() == saved)

    # Nobody has read the front page, so only a worker can have loaded it.
    shop.start("warmer", "up", "--no-flower", "--workers", 1).wait_for_log("worker is ready")
    wait_until(lambda: redis_server.admin.keys("flask-shop:*:cheapest:v:*"), 40)
    front = shop.http.get("/")
    assert (front.json(), front.headers["X-Source"]) == (["Green tea"], "redis")


def test_the_shops_own_tests_pass_with_no_redis(example, redis_server):
    before = redis_server.admin.info("stats")["total_connections_received"]
    assert "2 passed" in example("flask_shop").run("-m", "pytest")
    assert redis_server.admin.info("stats")["total_connections_received"] == before
