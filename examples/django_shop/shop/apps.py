from django.apps import AppConfig


class ShopConfig(AppConfig):
    name = "shop"

    def ready(self):
        from shop import catalog, celery  # noqa: F401 - connects the signals, and makes the Celery app
