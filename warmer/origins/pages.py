"""Key sets as pages, so that memory does not grow with the set."""

import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar

PAGE = 1000

T = TypeVar("T")


def paged(items: Iterable[T]) -> Iterator[list[T]]:
    iterator = iter(items)
    while page := list(itertools.islice(iterator, PAGE)):
        yield page


def spooled(source: AbstractContextManager[Iterable[T]]) -> Iterator[T]:
    """Drains and leaves `source` before the first page, so that a slow consumer holds none of its locks."""
    # The file has no name and only this function writes it, so its pickles are our own.
    with tempfile.SpooledTemporaryFile(max_size=1 << 20) as file:
        count = 0
        with source as pages:
            for page in pages:
                pickle.dump(page, file)
                count += 1
        file.seek(0)
        for _ in range(count):
            yield pickle.load(file)
