"""Adds a batch of made-up sales, then has the workers run the reports again."""

import sqlite3
import sys
from contextlib import closing

import warmer

sales = [(region, month, 100 * month) for region in ("north", "south") for month in range(1, 13)]
with closing(sqlite3.connect("warehouse.db")) as db, db:
    db.execute("CREATE TABLE IF NOT EXISTS sales (region TEXT, month INTEGER, amount INTEGER)")
    db.executemany("INSERT INTO sales VALUES (?, ?, ?)", sales)

with warmer.Reader("schedules") as reader:
    if not reader.trigger("after-import"):
        sys.exit("The sales are in, but Redis is away: run `warmer warm --event after-import` later.")
