from functools import partial

import pytest
from django.db import DatabaseError, connection, transaction
from django.http import JsonResponse
from django.test import Client

from tests.frameworks.django_suites.cases import inside_a_test_case
from tests.frameworks.django_suites.project import configure, database, route
from tests.frameworks.worlds import EXPIRED, NEAR_EXPIRY

configure({"ATOMIC_REQUESTS": True})

from tests.frameworks.django_suites.products import Product, one_product  # noqa: E402, F401 - needs settings

TIMES_OUT = "SET LOCAL statement_timeout = 50; SELECT pg_sleep(10)"


def cached_price(reader, **options):
    @reader.cached(ttl="1h", name="price", **options)
    def price() -> int:
        return Product.objects.get().price

    return price


def execute(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


def test_atomic_requests_alone_do_not_stop_caching(world):
    price = cached_price(world.reader)

    def view(request):
        assert connection.in_atomic_block and Product.objects.exists()
        return JsonResponse({"source": price.lookup().source})

    route(page=view)
    sources = [Client().get("/page").json()["source"] for _ in range(3)]
    assert (sources.count("origin"), sources[-1]) == (1, "local")


def test_a_request_that_writes_and_then_fails_leaves_nothing_in_the_cache(world):
    price = cached_price(world.reader)

    def view(request):
        Product.objects.update(price=1)
        raise ValueError(f"saw {price()}")

    route(page=view)
    with pytest.raises(ValueError, match=r"saw 1$"):
        Client().get("/page")
    assert price() == 10


@pytest.mark.parametrize("how", ["invalidate", "clear", "refresh", "tag"])
@pytest.mark.parametrize("before_the_write", [False, True])
def test_an_invalidation_inside_a_transaction_holds_after_its_commit(world, how, before_the_write):
    price = cached_price(world.reader, background=True, tags=["prices"])
    change = partial(world.reader.invalidate_tag, "prices") if how == "tag" else getattr(price, how)
    with transaction.atomic():
        steps = [partial(Product.objects.update, price=1), change]
        for step in reversed(steps) if before_the_write else steps:
            step()
        assert price() == 10
    assert price() == 1


def test_a_transaction_that_rolls_back_or_only_reads_repeats_nothing(world):
    price = cached_price(world.reader, background=True)
    for writes in True, False:
        with transaction.atomic():
            Product.objects.update(price=1) if writes else Product.objects.get()
            price.invalidate()
            price()
            transaction.set_rollback(writes)
        assert price.lookup().source == "local"


@pytest.mark.parametrize("commits", [False, True])
def test_a_value_that_is_set_inside_a_transaction_goes_with_a_rollback(world, commits):
    price = cached_price(world.reader)
    with transaction.atomic():
        Product.objects.update(price=1)
        price.invalidate()
        world.reader.cache("price").set((), 1)
        transaction.set_rollback(not commits)
    result = price.lookup()
    assert (result.value, result.source == "origin") == ((1, False) if commits else (10, True))


def test_a_background_function_does_not_see_the_callers_writes(world):
    price = cached_price(world.reader, background=True)
    with transaction.atomic():
        Product.objects.update(price=1)
        assert price() == 10


def test_an_old_snapshot_does_not_undo_an_invalidation(world):
    price = cached_price(world.reader)
    with transaction.atomic():
        execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert Product.objects.exists()
        database.execute("UPDATE product SET price = 12")
        price.invalidate()
        assert price() == 10
    assert price() == 12


@pytest.mark.parametrize("age", [NEAR_EXPIRY, EXPIRED, "3h"])
@pytest.mark.parametrize("sql", [TIMES_OUT, "SELECT 1 / 0", "SELECT no_such_column"])
def test_a_database_error_is_raised_inside_atomic_and_hidden_outside(world, sql, age):
    queries = ["SELECT 1"]

    @world.reader.cached(ttl="1h", fallback=lambda: 0)
    def price() -> int:
        execute(queries[-1])
        return 10

    assert price() == 10
    queries.append(sql)
    world.advance(age)
    with pytest.raises(DatabaseError), transaction.atomic():
        price()
    assert price() == (10 if age == NEAR_EXPIRY or (age, sql) == (EXPIRED, TIMES_OUT) else 0)


def test_an_outer_functions_fallback_does_not_hide_it_either(world):
    inner = world.reader.cached(ttl="1h", name="inner", default=0)(lambda: execute(TIMES_OUT))
    outer = world.reader.cached(ttl="1h", name="outer", default=0)(lambda: inner())
    with pytest.raises(DatabaseError, match="statement timeout"), transaction.atomic():
        outer()


def with_a_price_of_20(scenario):
    return inside_a_test_case(scenario, lambda: Product.objects.update(price=20))


@pytest.mark.parametrize("options", [{}, {"background": True}, {"keep": {"hot": 10}}], ids=repr)
def test_a_test_cases_rows_are_seen_and_cached(production, options):
    price = cached_price(production.reader, **options)
    assert with_a_price_of_20(lambda: (price(), price.lookup().source)) == (20, "local")
    assert price() == 10


def test_the_apps_own_block_inside_a_test_case_counts_as_in_production(production):
    price = cached_price(production.reader)

    def scenario():
        with transaction.atomic():
            Product.objects.update(price=1)
            inside = price()
            transaction.set_rollback(True)
        return inside, price()

    assert with_a_price_of_20(scenario) == (1, 20)


def test_a_background_function_in_a_test_case_stores_none_of_the_apps_uncommitted_writes(production):
    price = cached_price(production.reader, background=True)

    def scenario():
        with transaction.atomic():
            Product.objects.update(price=1)
            price()
            transaction.set_rollback(True)
        return price()

    assert with_a_price_of_20(scenario) == 20


def test_an_instance_that_the_request_read_before_an_invalidation_is_not_stored_after_it(world):
    price = world.reader.cached(ttl="1h", name="price", key_by=lambda product: product.pk)(
        lambda it: it.price
    )

    @transaction.non_atomic_requests
    def view(request):
        product = Product.objects.get()
        if "edit" in request.GET:
            database.execute("UPDATE product SET price = 20")
            price.invalidate(product)
        result = price.lookup(product)
        return JsonResponse([result.value, result.source == "origin"], safe=False)

    route(page=view)
    pages = [Client().get(f"/page?{query}").json() for query in ("edit", "", "")]
    assert pages == [[10, True], [20, True], [20, False]]
