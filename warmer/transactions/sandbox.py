"""The switch that makes a test's own transaction count as committed."""

from collections.abc import Iterator
from contextlib import contextmanager

# One item for each `ignoring_open` in force. Unlike a counter, a list needs no lock.
ignoring: list[None] = []


@contextmanager
def ignoring_open() -> Iterator[None]:
    """Treats the transaction that a test wraps itself in as committed, in the whole process.

    That is the atomic blocks of Django's `TestCase`, and a SQLAlchemy connection's transaction that a
    session has joined. The application's transactions inside it count as they do in production.
    """
    ignoring.append(None)
    try:
        yield
    finally:
        ignoring.pop()
