import asyncio

import httpx
import pytest
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.db import connection, models
from django.http import JsonResponse
from django.test import Client

from tests.frameworks.django_suites.cases import inside_a_test_case
from tests.frameworks.django_suites.project import configure, database, route
from tests.frameworks.worlds import NEAR_EXPIRY

APPS = ["django_tenants", "django.contrib.contenttypes"]

configure(
    {"ENGINE": "django_tenants.postgresql_backend"},
    DATABASE_ROUTERS=["django_tenants.routers.TenantSyncRouter"],
    MIDDLEWARE=["django_tenants.middleware.main.TenantMainMiddleware"],
    INSTALLED_APPS=APPS,
    SHARED_APPS=APPS,
    TENANT_APPS=APPS[1:],
    TENANT_MODEL="django_tenants.Tenant",
    TENANT_DOMAIN_MODEL="django_tenants.Domain",
)

from django_tenants.models import DomainMixin, TenantMixin  # noqa: E402 - these read the settings
from django_tenants.utils import schema_context  # noqa: E402

SCHEMAS = ["acme", "globex", "public"]


class Tenant(TenantMixin):
    auto_create_schema = False

    class Meta:
        app_label = "django_tenants"


class Domain(DomainMixin):
    class Meta:
        app_label = "django_tenants"


class Plan(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "plan"


@pytest.fixture(scope="module", autouse=True)
def _tenants():
    with connection.schema_editor() as editor:
        editor.create_model(Tenant)
        editor.create_model(Domain)
    for schema in SCHEMAS:
        database.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        database.execute(f"CREATE TABLE {schema}.plan AS SELECT 1 AS id, '' AS name")
        Domain.objects.create(domain=f"{schema}.example", tenant=Tenant.objects.create(schema_name=schema))


@pytest.fixture(autouse=True)
def _plans():
    connection.set_schema_to_public()
    rename("{}")


def rename(pattern):
    for schema in SCHEMAS:
        database.execute(f"UPDATE {schema}.plan SET name = '{pattern.format(schema)}'")


def plan(id: int) -> str:
    return Plan.objects.get(id=id).name


async def plan_async(id: int) -> str:
    return (await Plan.objects.aget(id=id)).name


class Site:
    """Its pages call a cached function. A flavour names the kind of view, and of server."""

    def __init__(self, cached, flavour):
        view, self._server = flavour.split(" on ")
        function = cached(plan if view == "sync" else plan_async)
        self.actions = {"call": function, "invalidate": function.invalidate, "lookup": function.lookup}
        route(page=self._view if view == "sync" else self._async_view)

    def visit(self, schema, action="call"):
        path, host = f"/page?action={action}", f"{schema}.example"
        if self._server == "wsgi":
            return Client().get(path, headers={"Host": host}).json()
        return asyncio.run(_get_by_asgi(f"http://{host}{path}")).json()

    def visit_all(self, action="call"):
        return [self.visit(schema, action) for schema in SCHEMAS]

    def _view(self, request):
        return _reply(self.actions[request.GET["action"]](1))

    async def _async_view(self, request):
        return _reply(await self.actions[request.GET["action"]](1))


async def _get_by_asgi(url):
    """Through the real handler. `AsyncClient`'s gives a request no thread of its own."""
    async with httpx.AsyncClient(transport=httpx.ASGITransport(ASGIHandler()), trust_env=False) as client:
        return await client.get(url)


def _reply(result):
    return JsonResponse(getattr(result, "source", result), safe=False)


flavours = pytest.mark.parametrize(
    "flavour", ["sync on wsgi", "sync on asgi", "async on wsgi", "async on asgi"]
)


@flavours
def test_each_tenant_has_its_own_value_from_the_origin_a_local_copy_and_a_reload(world, flavour):
    site = Site(world.reader.cached(ttl="1h"), flavour)
    assert site.visit_all() == SCHEMAS
    rename("new {}")
    assert site.visit_all("lookup") == ["local"] * 3
    assert site.visit_all() == site.visit_all() == SCHEMAS
    world.advance(NEAR_EXPIRY)
    assert site.visit_all() == [f"new {schema}" for schema in SCHEMAS]


@flavours
def test_an_invalidation_reaches_only_the_active_tenants_value(world, flavour):
    site = Site(world.reader.cached(ttl="1h"), flavour)
    assert site.visit_all() == SCHEMAS
    rename("new {}")
    assert site.visit("acme", "invalidate") is True
    assert site.visit_all() == ["new acme", "globex", "public"]
    assert site.visit("public", "invalidate") is True
    assert site.visit_all() == ["new acme", "globex", "new public"]


def test_another_process_finds_each_tenants_value_in_redis(production):
    assert Site(production.reader.cached(ttl="1h"), "sync on wsgi").visit_all() == SCHEMAS
    rename("new {}")
    assert Site(production.another_process().cached(ttl="1h"), "sync on wsgi").visit_all() == SCHEMAS


def test_clear_reaches_every_tenant(world):
    cached = world.reader.cached(ttl="1h")(plan)
    for pattern in ("{}", "new {}"):
        rename(pattern)
        cached.clear()
        for schema in SCHEMAS:
            with schema_context(schema):
                assert cached(1) == pattern.format(schema)


def test_a_handle_and_a_batch_have_the_tenant_in_their_keys_too(world):
    @world.reader.cached(ttl="1h", name="plans", batch=10)
    def plans(ids: list[int]) -> dict[int, str]:
        return dict(Plan.objects.filter(id__in=ids).values_list("id", "name"))

    for schema in SCHEMAS * 2:
        with schema_context(schema):
            assert (plans([1]), world.reader.cache("plans").get(1)) == ({1: schema}, schema)


def test_async_requests_of_two_tenants_at_once_do_not_share_a_load(world):
    both = asyncio.Barrier(2)

    @world.reader.cached(ttl="1h")
    async def meeting(id: int) -> str:
        await asyncio.wait_for(both.wait(), 20)
        return await plan_async(id)

    async def request(schema):
        async with ThreadSensitiveContext():  # as Django's ASGI handler does
            await sync_to_async(lambda: connection.set_schema(schema))()
            return await meeting(1)

    async def main():
        return await asyncio.gather(request("acme"), request("globex"))

    assert asyncio.run(main()) == ["acme", "globex"]


@flavours
def test_a_background_function_is_in_the_public_schema(world, flavour):
    assert Site(world.reader.cached(ttl="1h", background=True), flavour).visit_all() == ["public"] * 3


def test_it_is_in_the_public_schema_on_a_test_cases_connection_too(production):
    cached = production.reader.cached(ttl="1h", background=True)(plan)

    def scenario():
        with schema_context("acme"):
            return plan(1), cached(1), plan(1)

    assert inside_a_test_case(scenario) == ("acme", "public", "acme")
