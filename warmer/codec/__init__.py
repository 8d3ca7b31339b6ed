"""Values as bytes and back, with their types intact. docs/values.md describes the stored format."""

from warmer.codec.codecs import Codec, make_codec
from warmer.codec.limits import MAX_DEPTH, MAX_VALUE_BYTES

__all__ = ["MAX_DEPTH", "MAX_VALUE_BYTES", "Codec", "make_codec"]
