from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver

import warmer
from shop.models import Product

reader = warmer.Reader(settings.BASE_DIR / "schedules")


@dataclass
class Card:
    name: str
    price: Decimal


def newest():
    return Product.objects.order_by("-id").values_list("id", flat=True)[:100]


@reader.cached(ttl="10m", name="search")
def search(words: str) -> list[Product]:
    return list(Product.objects.filter(name__icontains=words).order_by("name")[:20])


# With `keep` it runs in the background, so it sees nothing of a request but `id`.
@reader.cached(ttl="1h", name="card", origin="db", keep={"python": newest, "hot": 1000})
def card(id: int) -> Card | None:
    product = Product.objects.filter(id=id).first()
    return product and Card(product.name, product.price)


@receiver([post_save, post_delete], sender=Product)
def forget(instance, **_):
    # Any sooner, and a reader could cache the old row again before the commit.
    transaction.on_commit(partial(card.invalidate, instance.id))
    transaction.on_commit(search.clear)
