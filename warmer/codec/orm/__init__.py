"""Instances of ORM models. Nothing here imports an ORM: each is reached only once the app has loaded it."""

from warmer.codec.orm.base import Orm
from warmer.codec.orm.django import DjangoModels
from warmer.codec.orm.sqlalchemy import SqlAlchemyModels

__all__ = ["ORMS", "Orm", "SqlAlchemyModels", "orm_of"]

ORMS: dict[str, Orm] = {orm.name: orm for orm in (DjangoModels(), SqlAlchemyModels())}


def orm_of(cls: type) -> Orm | None:
    return next((orm for orm in ORMS.values() if orm.owns(cls)), None)
