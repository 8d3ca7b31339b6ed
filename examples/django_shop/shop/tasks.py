from celery import shared_task

from shop.models import Product


@shared_task
def halve_price(id):
    product = Product.objects.get(id=id)
    product.price /= 2
    product.save()
