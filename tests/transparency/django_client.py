"""An app's use of its database, through Django. Importing this configures Django for the process."""

from contextlib import nullcontext
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import connections, models, transaction
from psycopg import IsolationLevel

from tests.transparency.table import GIVE_UP, Table

settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}})
django.setup()


class Product(models.Model):
    id = models.IntegerField(primary_key=True)
    price = models.TextField()

    class Meta:
        app_label = "shop"
        db_table = "product"


class Database(Table):
    NotFound = Product.DoesNotExist

    def __init__(self, url, pool=None, **table):
        super().__init__(url, **table)
        address, self._pool = urlsplit(url), pool
        pooling = {"pool": {"min_size": pool, "max_size": pool, "timeout": GIVE_UP}} if pool else {}
        own = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": address.path[1:],
            "HOST": address.hostname,
            "PORT": address.port,
            "USER": address.username,
            "OPTIONS": {"options": self.options, **pooling},
        }
        connections.settings = connections.settings | {self.schema: connections.settings["default"] | own}

    def client(self, **session_options):
        """For the calling thread. Django has no sessions, so their options mean nothing."""
        return Client(self.schema)

    def close(self):
        if self._pool:
            connections[self.schema].close_pool()
        super().close()


class Client:
    step = nullcontext

    def __init__(self, alias):
        self._alias = alias
        self._connection = connections[alias]
        self._products = Product.objects.db_manager(alias)
        self._blocks = []
        self._unsaved = []

    def begin(self, level):
        self._connection.ensure_connection()
        self._connection.connection.isolation_level = IsolationLevel[level.replace(" ", "_")]
        self.savepoint()

    def commit(self):
        try:
            while self._unsaved:
                self._unsaved.pop(0).save(using=self._alias)
            while self._blocks:
                self._leave(keep=True)
        finally:
            self.rollback()

    def rollback(self):
        self._unsaved = []
        while self._blocks:
            self._leave(keep=False)

    def savepoint(self):
        block = transaction.atomic(self._alias)
        block.__enter__()
        self._blocks.append(block)

    def end_savepoint(self, keep):
        if len(self._blocks) > 1:
            self._leave(keep)

    def close(self):
        self.rollback()
        self._connection.close()

    def price(self, id):
        return self._products.get(id=id).price

    def prices(self, ids):
        return {id: product.price for id, product in self._products.in_bulk(ids).items()}

    def lock(self, id):
        with transaction.atomic(self._alias, savepoint=False):
            self._products.select_for_update().get(id=id)

    def execute(self, sql):
        with self._connection.cursor() as cursor:
            cursor.execute(sql)

    def assign(self, id, price):
        """Changes an object, and saves it just before the commit."""
        self._unsaved.append(Product(id=id, price=price))
        if not self._blocks:
            self.commit()

    def save(self, id, price):
        Product(id=id, price=price).save(using=self._alias)

    def update(self, id, price):
        self._products.filter(id=id).update(price=price)

    def update_many(self, id, price):
        self._products.bulk_update([Product(id=id, price=price)], ["price"])

    def delete(self, id):
        self._products.get(id=id).delete()

    def delete_many(self, id):
        self._products.filter(id=id).delete()

    def _leave(self, keep):
        error = None if keep else RuntimeError("roll back")
        self._blocks.pop().__exit__(error and RuntimeError, error, None)
