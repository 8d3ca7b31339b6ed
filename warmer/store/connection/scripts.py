"""The Lua scripts, and how arguments and results travel: each as one MessagePack string."""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from warmer.store.connection.wire import pack

FOLDER = Path(__file__).parents[1] / "lua"


class Script(NamedTuple):
    source: bytes
    sha: str


class Command(NamedTuple):
    shard: int
    packed: bytes
    script: Script | None = None


@functools.cache
def script(name: str) -> Script:
    """A script, behind `_base.lua` and the libraries that its `-- Uses:` line names."""
    body = (FOLDER / f"{name}.lua").read_text()
    uses = re.search(r"^-- Uses: (.+)$", body, re.MULTILINE)
    libraries = ["_base.lua", *(uses[1].split() if uses else ())]
    source = "".join([*((FOLDER / library).read_text() for library in libraries), body]).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest())


def encode(value: Any) -> bytes:
    # Redis's cmsgpack predates the `bin` type.
    packed: bytes = msgpack.packb(value, use_bin_type=False)
    return packed


def decode(reply: bytes) -> Any:
    """Every string comes back as bytes, and an empty table as a list."""
    return msgpack.unpackb(reply, raw=True, strict_map_key=False)


def evaluate(name: str, shard: int, key: str, arguments: dict[str, Any], context: bytes = b"") -> Command:
    found = script(name)
    return Command(shard, pack(("EVALSHA", found.sha, "1", key, encode(arguments), context)), found)


def command(shard: int, *words: Any) -> Command:
    # hiredis crashes if a signal handler raises while it turns a number into text.
    return Command(shard, pack(tuple([word if isinstance(word, bytes) else str(word) for word in words])))
