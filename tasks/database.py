"""The shop's tables, on SQLite or PostgreSQL."""

import functools

from sqlalchemy import Boolean, Column, DateTime, Engine, Integer, MetaData, Table, Text, create_engine

from tasks import schedule_path
from warmer.config import load_schedule

metadata = MetaData()

products = Table(
    "products",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, nullable=False),
    Column("category", Text, nullable=False),
    Column("listed", Boolean, nullable=False),
    Column("sold", Integer, nullable=False),
)
prices = Table(
    "prices",
    metadata,
    Column("product_id", Integer, primary_key=True),
    Column("valid_from", DateTime(timezone=True), primary_key=True),
    Column("valid_to", DateTime(timezone=True), nullable=False),
    Column("cents", Integer, nullable=False),
)
flash_sale = Table(
    "flash_sale", metadata, Column("product_id", Integer, primary_key=True, autoincrement=False)
)
# Tells the seed that the tables beside it are its own to replace.
marker = Table("warmer_demo", metadata, Column("unused", Integer))


@functools.cache
def engine() -> Engine:
    """Made on first use, so that no connection crosses a worker's fork."""
    return create_engine(str(load_schedule(schedule_path()).origins["db"].url), pool_pre_ping=True)
