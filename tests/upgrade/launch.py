"""Runs a module as `python -m` would, but only with the release that it was meant for.

Usage: launch.py RELEASE_FOLDER MODULE [ARGUMENT...]
"""

import os
import runpy
import sys
from pathlib import Path

import warmer

if __name__ == "__main__":
    _, folder, *sys.argv = sys.argv
    if Path(warmer.__file__).resolve().parents[1] != Path(folder).resolve():
        sys.exit(f"wrong release: imported {warmer.__file__}, which is not in {folder}")
    sys.path[0] = os.getcwd()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
