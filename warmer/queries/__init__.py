"""What can be learnt from a query's text. It imports sqlglot, so nothing on the way to a hit imports it."""

from warmer.queries.batching import Batching, batching
from warmer.queries.instants import compared_with_as_of

__all__ = ["Batching", "batching", "compared_with_as_of"]
