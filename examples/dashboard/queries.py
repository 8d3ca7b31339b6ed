import sqlite3
from contextlib import closing

import pandas as pd

import warmer

REVENUE = "SELECT month, sum(amount) AS revenue FROM sales WHERE region = ? GROUP BY month"


def revenue(region):
    with closing(sqlite3.connect("warehouse.db", timeout=600)) as db:
        frame = pd.read_sql(REVENUE, db, params=[region], index_col="month")
    return warmer.ABSENT if frame.empty else frame
