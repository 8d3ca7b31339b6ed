"""The one load path, for readers, workers and the command line.

budget -> lease -> loader -> encode -> fenced commit -> announce
"""

from warmer.loading.catalog import discover
from warmer.loading.runtime import Runtime

__all__ = ["Runtime", "discover"]
