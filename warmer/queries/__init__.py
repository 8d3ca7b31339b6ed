"""What can be learnt from a query's text. It imports sqlglot, so nothing on the way to a hit imports it."""

from warmer.queries.batching import Batching, batching
from warmer.queries.instants import compared_with_as_of
from warmer.queries.order import is_one_total, is_ordered, row_limit
from warmer.queries.routes import Mention, Reading, Route, reading, reading_all
from warmer.queries.samples import key_samples

__all__ = [
    "Batching",
    "Mention",
    "Reading",
    "Route",
    "batching",
    "compared_with_as_of",
    "is_one_total",
    "is_ordered",
    "key_samples",
    "reading",
    "reading_all",
    "row_limit",
]
