"""The sandboxes of a whole test run: one for its process, and inside that one for each test."""

import contextlib
import functools
from collections.abc import Iterator

from warmer.testing.sandboxes import Sandbox, sandbox

# Never closed: a thread or an exit handler of the app's may read after the last test.
_until_exit = contextlib.ExitStack()


@functools.cache
def sandbox_process() -> Sandbox:
    """Put this process in a sandbox until it ends. Later calls return the same one."""
    return _until_exit.enter_context(sandbox())


@contextlib.contextmanager
def sandbox_test() -> Iterator[Sandbox]:
    between_tests = sandbox_process()
    try:
        with sandbox() as caches:
            yield caches
    finally:
        # Or one class's fixtures would be given values of the rows that the last one's made.
        between_tests._memory.forget_all()
