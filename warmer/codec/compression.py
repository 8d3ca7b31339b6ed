"""Large payloads are stored deflated, behind the one byte that MessagePack never uses."""

import zlib
from typing import Final

from warmer.codec.limits import MAX_VALUE_BYTES, TOO_LARGE, Misfit

THRESHOLD: Final = 16 * 1024
MARK: Final = 0xC1


def shrink(packed: bytes) -> bytes:
    if len(packed) <= THRESHOLD:
        return packed
    if len(packed) > MAX_VALUE_BYTES:
        raise Misfit(TOO_LARGE)
    deflated = bytes([MARK]) + zlib.compress(packed, 1)
    return deflated if len(deflated) < len(packed) else packed


def expand(payload: bytes) -> bytes:
    if payload[0] != MARK:
        return payload
    inflater = zlib.decompressobj()
    packed = inflater.decompress(memoryview(payload)[1:], MAX_VALUE_BYTES + 1)
    if len(packed) > MAX_VALUE_BYTES:
        raise Misfit(TOO_LARGE)
    if not inflater.eof or inflater.unused_data:
        raise Misfit("its compressed form is damaged")
    return packed
