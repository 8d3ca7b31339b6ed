"""A loader takes the fields of a key, and returns its value or `warmer.ABSENT`."""

from dataclasses import dataclass

from sqlalchemy import select

from tasks.database import engine, products


@dataclass(frozen=True)
class Bestseller:
    id: int
    name: str


def bestsellers(category: str) -> list[Bestseller]:
    query = (
        select(products.c.id, products.c.name)
        .where(products.c.category == category, products.c.listed)
        .order_by(products.c.sold.desc(), products.c.id)
        .limit(10)
    )
    with engine().connect() as connection:
        return [Bestseller(row.id, row.name) for row in connection.execute(query)]
