"""Where the modules that a schedule names are looked for."""

import os
import sys


def search_working_directory() -> None:
    # It stays on the path, for the imports that a loader makes when it runs.
    if "" not in sys.path and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
