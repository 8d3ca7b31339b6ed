from django.test import TestCase

import warmer.testing
from shop.catalog import card
from shop.models import Product


class CardTests(TestCase):
    def test_a_change_shows_once_it_is_committed(self):
        tea = Product.objects.create(id=1, name="Tea", price=4)
        with self.captureOnCommitCallbacks(execute=True):
            self.assertEqual(card(1).price, 4)
            tea.price = 5
            tea.save()
            self.assertEqual(card(1).price, 4)
        self.assertEqual(card(1).price, 5)

    def test_the_page_outlasts_the_database(self):
        caches = warmer.testing.current()
        Product.objects.create(id=1, name="Coffee", price=6)
        self.client.get("/products/1")
        caches.advance("90m")
        with caches.outage("db"):
            self.assertEqual(self.client.get("/products/1").json()["name"], "Coffee")
