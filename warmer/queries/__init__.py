"""What can be learnt from a query's text. It imports sqlglot, so nothing on the way to a hit imports it."""

from warmer.queries.batching import Batching, batching

__all__ = ["Batching", "batching"]
