"""Recorded reads, as an xz file of big-endian 32-bit keys."""

import argparse
import lzma
import struct

MOST_READS = 1_000_000


def read_trace(path: str) -> list[int]:
    """The `type` of a command-line argument."""
    try:
        with lzma.open(path) as file:
            data = file.read(4 * MOST_READS + 4)
        keys = [key for (key,) in struct.iter_unpack(">i", data)]
    except (OSError, EOFError, lzma.LZMAError, struct.error) as error:
        raise argparse.ArgumentTypeError(f"{path} is not an xz file of 32-bit keys: {error}") from None
    if not 0 < len(keys) <= MOST_READS:
        raise argparse.ArgumentTypeError(f"{path} must hold from 1 to {MOST_READS:,} keys")
    return keys
