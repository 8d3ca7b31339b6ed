"""The calls that PostgreSQL received, by its own log."""

import math
import re
from typing import NamedTuple

_LINE = re.compile(r"^(\d+\.\d+) (\d+) \[(.*?)\] (LOG|DETAIL):  (.*)", re.MULTILINE)
_READS_PRODUCTS = re.compile(r"\bSELECT\b.*\bFROM (products|offers)\b")


class Call(NamedTuple):
    """Its times are to the millisecond. It ends with the next statement on its connection."""

    application: str
    began: float
    ended: float
    keys: int


class QueryLog:
    """Covers the connections that are opened from now on."""

    def __init__(self, server, database):
        self._server = server
        database.execute("ALTER SYSTEM SET log_line_prefix = '%n %p [%a] '")
        database.execute("ALTER DATABASE postgres SET log_statement = 'all'")
        database.execute("SELECT pg_reload_conf()")

    def calls(self, since=0.0, until=math.inf):
        """The queries of products. A feed's polls read only the change table, and are not among them."""
        return [call for call in parse(self._server.process.log()) if since <= call.began < until]


def parse(log):
    calls, running = [], {}
    for at, connection, application, kind, text in _LINE.findall(log):
        if kind == "DETAIL":
            if connection in running and (keys := re.match(r"parameters: \$1 = '(.*)'", text, re.IGNORECASE)):
                running[connection] = running[connection]._replace(keys=keys[1].count(",") + 1)
            continue
        if call := running.pop(connection, None):
            calls.append(call._replace(ended=float(at)))
        if _READS_PRODUCTS.search(text):
            running[connection] = Call(application, float(at), float(at), 0)
    return [*calls, *running.values()]


def most_at_once(calls):
    edges = sorted([(call.began, 1) for call in calls] + [(call.ended, -1) for call in calls])
    most = now = 0
    for _, step in edges:
        now += step
        most = max(most, now)
    return most
