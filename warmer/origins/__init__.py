"""Calls to databases, HTTP APIs and Python loaders. Knows nothing of Redis, budgets or breakers."""

from warmer.origins.calls import ALONE, NOT_MODIFIED, Bind, Call, Invocation, Meter, NotModified, Tagged
from warmer.origins.failures import BadKey, Blame, OriginError, OriginTimeout, blame
from warmer.origins.redaction import describe
from warmer.origins.registry import Origins
from warmer.origins.scope import LoadContext, Occasion, Scope, context, current_scope, open_scopes
from warmer.origins.usercode import resolve

__all__ = [
    "ALONE",
    "NOT_MODIFIED",
    "BadKey",
    "Bind",
    "Blame",
    "Call",
    "Invocation",
    "LoadContext",
    "Meter",
    "NotModified",
    "Occasion",
    "OriginError",
    "OriginTimeout",
    "Origins",
    "Scope",
    "Tagged",
    "blame",
    "context",
    "current_scope",
    "describe",
    "open_scopes",
    "resolve",
]
