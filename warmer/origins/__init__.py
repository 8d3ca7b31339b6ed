"""Calls to databases, HTTP APIs and Python loaders. Knows nothing of Redis, budgets or breakers."""

from warmer.origins.calls import NOT_MODIFIED, Call, LoadContext, NotModified, Tagged, context
from warmer.origins.failures import BadKey, Blame, OriginError, OriginTimeout, blame
from warmer.origins.redaction import describe
from warmer.origins.registry import Origins
from warmer.origins.usercode import resolve

__all__ = [
    "NOT_MODIFIED",
    "BadKey",
    "Blame",
    "Call",
    "LoadContext",
    "NotModified",
    "OriginError",
    "OriginTimeout",
    "Origins",
    "Tagged",
    "blame",
    "context",
    "describe",
    "resolve",
]
