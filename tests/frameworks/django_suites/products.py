"""A model, for a suite that has configured Django."""

import pytest
from django.db import models

from tests.frameworks.django_suites.project import database


class Product(models.Model):
    price = models.IntegerField()

    class Meta:
        app_label = "shop"
        db_table = "product"


@pytest.fixture(autouse=True)
def one_product():
    database.execute("CREATE TABLE IF NOT EXISTS product (id integer PRIMARY KEY, price integer)")
    database.execute("DELETE FROM product; INSERT INTO product VALUES (1, 10)")
