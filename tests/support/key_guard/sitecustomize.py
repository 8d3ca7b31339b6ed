"""Has every process of the tests run warmer's scripts behind `guard.lua`. It imports nothing of warmer."""

import functools
import hashlib
import importlib.machinery
import sys
from pathlib import Path

SCRIPTS = "warmer.store.connection.scripts"


def guard(scripts):
    plain, text = scripts.script, (Path(__file__).parent / "guard.lua").read_text()

    @functools.cache
    def script(name):
        source = text.replace("SCRIPT_NAME", name).encode() + plain(name).source
        return plain(name)._replace(source=source, sha=hashlib.sha1(source).hexdigest())

    scripts.script = script


class Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        guard(module)


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name == SCRIPTS and (spec := importlib.machinery.PathFinder.find_spec(name, path)):
            spec.loader = Loader(name, spec.origin)
            return spec


if SCRIPTS in sys.modules:
    guard(sys.modules[SCRIPTS])
sys.meta_path.insert(0, Finder)
