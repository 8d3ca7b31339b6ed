"""The Python that the drills' schedules name, and the origin client of plain cache-aside."""

import contextlib
import http.client
import json
import os
import sqlite3
import time

import warmer

_idle = []


def fetch(path):
    """The origin's JSON, or None for a 404. Connections are kept alive."""
    try:
        connection = _idle.pop()
    except IndexError:
        connection = http.client.HTTPConnection("127.0.0.1", int(os.environ["DRILL_ORIGIN_PORT"]), timeout=5)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        body = reply.read()
    except BaseException:
        connection.close()
        raise
    _idle.append(connection)
    return None if reply.status == 404 else json.loads(body)


def price(id):
    return fetch(f"/price/{id}?{warmer.context().as_of.timestamp()}")


def stock(id):
    with contextlib.closing(sqlite3.connect(os.path.join(os.environ["DRILL_FOLDER"], "stock.db"))) as db:
        return {"id": id, "made": time.time(), "price": db.execute("SELECT price FROM stock").fetchone()[0]}


def ten_thousand():
    return range(10_000)


def sound(value):
    if value.get("spoilt"):
        raise ValueError("the origin gave a spoilt value")
    return True
