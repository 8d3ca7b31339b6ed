"""`python -m tasks.seed`: fills the shop's database, with a sale at the time that the schedule gives."""

import sys
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

from sqlalchemy import inspect
from sqlalchemy.exc import DBAPIError

from tasks import database, schedule_path
from warmer import WarmerError
from warmer.config import Schedule, load_schedule
from warmer.follow.plan import make_plan
from warmer.origins import Origins
from warmer.origins.feeds import open_feed

PRODUCTS = range(1, 5001)  # the most popular first
LISTED = PRODUCTS[:4000]
ON_SALE = LISTED[39::40]
CATEGORIES = ("garden", "kitchen", "office", "toys")

_ALWAYS = datetime(2000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


def cents(product: int, *, sale: bool = False) -> int:
    usual = 999 + product * 37 % 90 * 100
    return usual // 2 if sale else usual


def _prices(start: datetime, end: datetime) -> Iterator[dict[str, object]]:
    first, last = _ALWAYS
    for product in PRODUCTS:
        spans = [(first, start), (start, end), (end, last)] if product in ON_SALE else [_ALWAYS]
        for since, until in spans:
            price = cents(product, sale=since == start)
            yield {"product_id": product, "valid_from": since, "valid_to": until, "cents": price}


def seed() -> None:
    schedule = load_schedule(schedule_path())
    sale = schedule.events["flash-sale"]
    assert sale.at is not None
    start = sale.at.astimezone(UTC)  # SQLite keeps no offset
    rows = [
        {
            "id": n,
            "name": f"Product {n}",
            "category": CATEGORIES[n % len(CATEGORIES)],
            "listed": n in LISTED,
            "sold": 100_000 // n,
        }
        for n in PRODUCTS
    ]
    with database.engine().begin() as connection:
        found = database.metadata.tables.keys() & inspect(connection).get_table_names()
        if found and database.marker.name not in found:
            raise WarmerError(
                f"nothing was changed, since the database has its own {', '.join(sorted(found))} "
                "(point DATABASE_URL at an empty one)"
            )
        database.metadata.create_all(connection)
        for table in database.metadata.sorted_tables:
            connection.execute(table.delete())
        connection.execute(database.products.insert(), rows)
        connection.execute(
            database.prices.insert(), list(_prices(start, start + timedelta(seconds=sale.hold)))
        )
        connection.execute(database.flash_sale.insert(), [{"product_id": n} for n in ON_SALE])
    _install_triggers(schedule)


def _install_triggers(schedule: Schedule) -> None:
    """What `warmer follow install` does, without the start of another process."""
    origin = schedule.origins["db"]
    with closing(Origins(schedule)) as origins, closing(open_feed(origin)) as feed:
        feed.install(make_plan(schedule, origin, origins).needs)


if __name__ == "__main__":
    try:
        seed()
    except WarmerError as error:
        sys.exit(str(error))
    except DBAPIError as error:
        sys.exit(f"cannot fill the database (check DATABASE_URL): {error.orig}")
    print(f"The shop has {len(PRODUCTS):,} products, {len(ON_SALE)} of them in the flash sale.")
