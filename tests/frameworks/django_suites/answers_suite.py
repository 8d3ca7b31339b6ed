import pytest
from django.core.exceptions import PermissionDenied
from django.http import Http404, JsonResponse
from django.shortcuts import get_object_or_404
from django.test import Client

from tests.frameworks.django_suites.project import configure, database, route
from tests.frameworks.worlds import EXPIRED, NEAR_EXPIRY
from tests.support import wait_until

configure(REST_FRAMEWORK={"DEFAULT_AUTHENTICATION_CLASSES": [], "UNAUTHENTICATED_USER": None})

from rest_framework import exceptions  # noqa: E402 - these read the settings
from rest_framework.decorators import api_view  # noqa: E402

from tests.frameworks.django_suites.products import Product, one_product  # noqa: E402, F401


def or_raise(error):
    def find():
        if product := Product.objects.first():
            return product
        raise error

    return find


# How the product is found, and the status once it is deleted.
FINDERS = {
    "Http404": (or_raise(Http404), 404),
    "get_object_or_404": (lambda: get_object_or_404(Product), 404),
    "PermissionDenied": (or_raise(PermissionDenied), 403),
    "DoesNotExist": (lambda: Product.objects.get(), 410),
    "DRF NotFound": (or_raise(exceptions.NotFound), 404),
    "DRF PermissionDenied": (or_raise(exceptions.PermissionDenied), 403),
}


def page(reader, finder, **options):
    @reader.cached(ttl="1h", name="price", default=0, **options)
    def price() -> int:
        return FINDERS[finder][0]().price

    def view(request):
        try:
            return JsonResponse({"price": price()})
        except Product.DoesNotExist:
            return JsonResponse({}, status=410)

    return api_view()(view) if finder.startswith("DRF") else view


def get(name):
    return Client().get(f"/{name}", headers={"Accept": "application/json"})


@pytest.mark.parametrize("age", [NEAR_EXPIRY, EXPIRED])
@pytest.mark.parametrize("finder", FINDERS)
def test_an_answer_reaches_the_client_and_drops_the_value_in_every_process(production, finder, age):
    status = FINDERS[finder][1]
    route(here=page(production.reader, finder), there=page(production.another_process(), finder))
    assert get("here").json() == get("there").json() == {"price": 10}
    database.execute("DELETE FROM product")
    production.advance(age)
    assert get("here").status_code == status
    wait_until(lambda: get("there").status_code == status)
    assert get("here").status_code == status


@pytest.mark.parametrize("finder", FINDERS)
def test_an_answer_to_a_background_reload_drops_the_value_too(world, finder):
    route(here=page(world.reader, finder, background=True))
    assert get("here").json() == {"price": 10}
    database.execute("DELETE FROM product")
    world.advance(NEAR_EXPIRY)
    assert get("here").json() == {"price": 10}
    wait_until(lambda: get("here").status_code == FINDERS[finder][1])
