"""Cache keys: what callers give, the canonical form, and the text that names a key in Redis."""

from warmer.keys.classes import qualified_name
from warmer.keys.fields import FIELD_TYPES, MAX_KEY_BYTES
from warmer.keys.schema import Key, KeySchema
from warmer.keys.signature import SignatureKeys
from warmer.keys.templates import template_fields

__all__ = [
    "FIELD_TYPES",
    "MAX_KEY_BYTES",
    "Key",
    "KeySchema",
    "SignatureKeys",
    "qualified_name",
    "template_fields",
]
