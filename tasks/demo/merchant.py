"""A script that knows nothing of caches: `merchant.py DATABASE PRODUCT` raises a price by a cent.

It prints the time just before its commit, and the new price.
"""

import contextlib
import sqlite3
import sys
import time

UPDATE = "UPDATE prices SET cents = cents + 1 WHERE product_id = ?"


def main(path: str, product: str) -> None:
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(UPDATE, [product])
        [(cents,)] = database.execute("SELECT cents FROM prices WHERE product_id = ?", [product])
        print(time.time(), cents)


if __name__ == "__main__":
    main(*sys.argv[1:])
