import os
from dataclasses import asdict

from django.forms import modelform_factory
from django.http import Http404, HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from shop.catalog import card, search
from shop.models import Product
from shop.tasks import halve_price

ProductForm = modelform_factory(Product, fields=["name", "price"])


def products(request):
    return JsonResponse({each.id: each.name for each in search(request.GET.get("q", ""))})


def product(request, id):
    if request.method == "POST":
        form = ProductForm(request.POST, instance=Product(id=id))
        if not form.is_valid():
            return JsonResponse(form.errors, status=400)
        form.save()
    result = card.lookup(id)
    if result.value is None:
        raise Http404
    return JsonResponse(asdict(result.value), headers={"X-Source": result.source, "X-Process": os.getpid()})


@require_POST
def sale(request, id):
    halve_price.delay(id)
    return HttpResponse(status=202)


urlpatterns = [
    path("products", products),
    path("products/<int:id>", product),
    path("products/<int:id>/sale", sale),
]
