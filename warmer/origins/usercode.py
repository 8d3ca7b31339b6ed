"""Finding and checking the code that a schedule names."""

import functools
import importlib
import os
import sys
from types import FrameType
from typing import Any

from warmer import hints, threads
from warmer.config.search_path import search_working_directory
from warmer.config.settings import Ref
from warmer.errors import WarmerError
from warmer.origins.failures import Blame, OriginError


def resolve(ref: Any) -> Any:
    """Imports `module:name`, from the working directory too. Anything but text is returned as it is."""
    if not isinstance(ref, str):
        return ref
    module_name, _, attribute = (part.strip() for part in ref.partition(":"))
    if not module_name or not attribute:
        raise misconfigured(f"{ref!r} must have the form module:name")
    search_working_directory()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise misconfigured(f"cannot import {ref!r}: {type(error).__name__}: {error}") from error
    try:
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError as error:
        raise misconfigured(f"cannot find {ref!r}: {error}") from None


def exception_class(ref: Any) -> type[Exception]:
    found = resolve(ref)
    if not (isinstance(found, type) and issubclass(found, Exception)):
        raise misconfigured(f"{ref!r} is not an exception class")
    return found


def importing() -> bool:
    """Whether this thread is running a module's body. Others that import that module must wait for it."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def misconfigured(message: str) -> WarmerError:
    """An error that no other key would avoid."""
    return OriginError(message, Blame.BROKEN)


def check_call(ref: Ref, role: str, arguments: tuple[str, ...] = ()) -> None:
    """Raises unless `ref` can be called with that many positional arguments."""
    function = resolve(ref)
    name = ref if isinstance(ref, str) else getattr(ref, "__qualname__", type(ref).__name__)
    if not callable(function):
        raise misconfigured(f"{role}: {name} is not callable")
    try:
        signature = hints.signature(function, follow_wrapped=False)
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in signature.parameters.values()):
            signature = hints.signature(function)
    except ValueError:  # some builtins have none
        return
    try:
        signature.bind(*arguments)
    except TypeError as error:
        raise misconfigured(f"{role}: {name} cannot be called as ({', '.join(arguments)}): {error}") from None


class _Once:
    """Runs each `setup` hook once in a process, however many readers name it."""

    def __init__(self) -> None:
        self._lock = threads.ProcessLock()  # re-entrant: the hook may import code that reads a cache
        self._started: list[tuple[int, Any]] = []

    def __call__(self, ref: Ref) -> None:
        hook = resolve(ref)
        with self._lock():
            if (here := (os.getpid(), hook)) in self._started:
                return
            self._started.append(here)
            try:
                hook()
            except BaseException:
                self._started.remove(here)
                raise


run_once = _Once()
