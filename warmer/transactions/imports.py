"""Runs a hook once the app has imported a module, be that in the past or the future."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from warmer.transactions.usage import log


class ImportHooks:
    """A finder for `sys.meta_path`, which finds nothing itself."""

    def __init__(self, hooks: dict[str, Callable[[], None]]) -> None:
        self._pending = hooks
        self._finding: set[str] = set()
        self._installed = False
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def install(self) -> None:
        # The modules are looked at each time, since a finder ahead of this one may have loaded them.
        if self._installed and sys.modules.keys().isdisjoint(self._pending):
            return
        with self._lock:
            if not self._installed:
                sys.meta_path.insert(0, self)
                self._installed = True
            for name in list(self._pending):
                module = sys.modules.get(name)
                spec = getattr(module, "__spec__", None)
                if module is not None and not getattr(spec, "_initializing", False):
                    self._run(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._pending or name in self._finding:
            return None
        self._finding.add(name)  # a tracer's finder asks all the others too, and so comes back here
        try:
            for finder in list(sys.meta_path):
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        loader: Any = _HookedLoader(spec.loader, lambda: self._run(name))
                        spec.loader = loader
                    return spec
            return None
        finally:
            self._finding.discard(name)

    def _run(self, name: str) -> None:
        with self._lock:
            if name not in self._pending:
                return
            try:
                self._pending[name]()
            except Exception:
                log.warning("Cannot follow the transactions of this version of %s", name, exc_info=True)
            # Only now, so that `install` on another thread waits until the hook is whole.
            del self._pending[name]

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()


class _HookedLoader:
    def __init__(self, loader: Any, hook: Callable[[], None]) -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        if getattr(spec, "loader", None) is self:  # leave no trace on the module
            spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._hook()
