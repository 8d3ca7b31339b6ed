"""Refreshing without warmer: a batched script, and a Celery app with one task a key."""

import contextlib
import sqlite3
import sys
import time
from pathlib import Path
from typing import Any

import msgspec
import redis
from celery import Celery

from benchmarks.data import TTL

_BATCH = 500  # warmer's default


def run_script(database: Path, client: redis.Redis, count: int, ttl: int | None = TTL) -> float:
    """Seconds a key, for a SELECT and a pipeline of SETs a batch."""
    encode = msgspec.msgpack.Encoder().encode
    with contextlib.closing(sqlite3.connect(database)) as db:
        began = time.perf_counter()
        for start in range(0, count, _BATCH):
            ids = range(start, min(start + _BATCH, count))
            rows = db.execute(f"SELECT * FROM products WHERE id IN ({','.join('?' * len(ids))})", ids)
            columns, pipeline = [column[0] for column in rows.description], client.pipeline(transaction=False)
            for row in rows:
                pipeline.set(f"product:{row[0]}", encode(dict(zip(columns, row, strict=True))), ex=ttl)
            pipeline.execute()
        return (time.perf_counter() - began) / count


def task_a_key(database: Path, url: str) -> Any:
    """The task, on an app of its own. Its connections stay open between runs."""
    app = Celery("by-hand", broker=url)
    db, client = sqlite3.connect(database), redis.Redis.from_url(url)
    db.row_factory = sqlite3.Row

    def refresh(id: int) -> None:
        row = db.execute("SELECT * FROM products WHERE id = ?", (id,)).fetchone()
        client.set(f"product:{id}", msgspec.msgpack.encode(dict(row)), ex=TTL)

    return app.task(refresh, name="refresh", ignore_result=True)


if __name__ == "__main__":
    # The solo pool spares each task a trip to a child process.
    options = ["worker", "--pool=solo", "--without-mingle", "--without-gossip", "--without-heartbeat"]
    task_a_key(Path(sys.argv[1]), sys.argv[2]).app.worker_main(options)
