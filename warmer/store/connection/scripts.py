"""The Lua scripts, the keys that each call declares, and how arguments and results travel.

Arguments and results are each one MessagePack string. Redis asks that a script be given every key that it
touches. The `-- Keys:` lines of a script and its libraries name them:

    @born        in the shard
    :calls       after the first key
    leases       beside the first key, in place of what follows its last colon
    v:{texts}    one for each value of that argument, if it is given
    {cache}      stands for the name of the first key's cache

A script that finds it needs more asks for them (`_keys.lua`), and is called again.
"""

import codecs
import copy
import functools
import hashlib
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from warmer.store.connection.wire import pack

FOLDER = Path(__file__).parents[1] / "lua"
_PREFIXES_LAST = 600.0
_FUNCTION = re.compile(r"local function (\w+).*(?: end|(?:\n .*|\n)*\nend)\n+")


class Script(NamedTuple):
    source: bytes
    sha: str
    keys: tuple[str, ...] = ()


class Command(NamedTuple):
    shard: int
    packed: bytes
    call: "ScriptCall | None" = None


@functools.cache
def script(name: str) -> Script:
    """A script, behind the libraries of all scripts and those that its `-- Uses:` line names."""
    body = (FOLDER / f"{name}.lua").read_text()
    uses = re.search(r"^-- Uses: (.+)$", body, re.MULTILINE)
    libraries = ["_base.lua", "_keys.lua", *(uses[1].split() if uses else ())]
    shared = "".join((FOLDER / library).read_text() for library in libraries)
    keys = " ".join(re.findall(r"^-- Keys: (.+)$", shared + body, re.MULTILINE)).split()
    source = _without_unused(shared, body)
    return Script(
        source.encode(),
        hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(),
        tuple(codecs.decode(key, "unicode_escape") for key in dict.fromkeys(keys)),
    )


def _without_unused(libraries: str, body: str) -> str:
    """Lua defines every function again at each call, and allows a script only 200 local names."""
    kept, used = [body], set(re.findall(r"\w+", body))
    for statement in reversed(
        re.split(r"^(?=local )", re.sub(r"(?m)^ *--.*\n", "", libraries), flags=re.MULTILINE)
    ):
        if not (function := _FUNCTION.fullmatch(statement)) or function[1] in used:
            kept.append(statement)
            used.update(re.findall(r"\w+", statement))
    return "".join(reversed(kept))


class Declaration:
    """The keys of one script that has a given first key. What it has asked for is offered from then on."""

    def __init__(self, name: str, first: str) -> None:
        self.script = script(name)
        self.fixed = [first.encode()]
        self.patterns: dict[str, list[tuple[bytes, bytes]]] = {}  # by argument: what goes before and after
        self.lasting: list[bytes] = []
        self.prefixes: dict[bytes, float] = {}  # with when each is forgotten
        shard, folder = first[: first.index("}:") + 2], first[: first.rindex(":") + 1]
        for key in self.script.keys:
            start = {"@": shard, ":": first}.get(key[0], folder)
            head, *pattern = re.split(r"\{(\w+)\}", key.replace("{cache}", folder[len(shard) : -1]))
            if pattern:
                self.patterns.setdefault(pattern[0], []).append(
                    ((start + head).encode(), pattern[1].encode())
                )
            elif (whole := (start + head).encode()) not in self.fixed:
                self.fixed.append(whole)

    def keys(self, arguments: dict[str, Any], lasting: list[bytes]) -> list[bytes]:
        keys, patterns = self.fixed + lasting, self.patterns
        if prefixes := self.prefixes:
            now = time.monotonic()
            learnt = [(head, b"") for head, until in prefixes.items() if until > now]
            patterns = patterns | {"texts": patterns.get("texts", []) + learnt}
        for name, forms in patterns.items():
            if name in arguments:
                words = _words(arguments[name])
                keys += [head + word + tail for head, tail in forms for word in words]
        return keys

    def learn(self, lasting: list[bytes], prefixes: list[bytes]) -> list[bytes]:
        self.lasting = lasting = [key for key in dict.fromkeys(lasting) if key not in self.fixed]
        self.prefixes = self.prefixes | dict.fromkeys(prefixes, time.monotonic() + _PREFIXES_LAST)
        return lasting


_declaration = functools.lru_cache(maxsize=100_000)(Declaration)


class ScriptCall:
    __slots__ = ("_arguments", "_context", "_encoded", "_more_keys", "_shard", "declaration", "tries")

    def __init__(
        self,
        declaration: Declaration,
        shard: int,
        arguments: dict[str, Any],
        context: bytes,
        more_keys: Sequence[str | bytes],
    ) -> None:
        self.declaration = declaration
        self.tries = 0
        self._shard = shard
        self._arguments = arguments
        self._encoded = encode(arguments)
        self._context = context
        self._more_keys = more_keys

    def command(self, lasting: list[bytes] | None = None) -> Command:
        declaration, more = self.declaration, self._more_keys
        keys = declaration.keys(self._arguments, lasting or declaration.lasting)
        sha, count = declaration.script.sha, f"{len(keys) + len(more)}"
        packed = pack(("EVALSHA", sha, count, *keys, *more, self._encoded, self._context, f"{self.tries}"))
        return tuple.__new__(Command, (self._shard, packed, self))

    def again(self, asked: list[list[bytes]]) -> Command:
        """With the keys that the script has asked for."""
        once, lasting, prefixes = asked
        again = copy.copy(self)
        again.tries += 1
        again._more_keys = list(dict.fromkeys([*self._more_keys, *once]))
        return again.command(self.declaration.learn(lasting, prefixes))  # another thread may replace those


def encode(value: Any) -> bytes:
    # Redis's cmsgpack predates the `bin` type.
    packed: bytes = msgpack.packb(value, use_bin_type=False)
    return packed


def decode(reply: bytes) -> Any:
    """Every string comes back as bytes, and an empty table as a list."""
    return msgpack.unpackb(reply, raw=True, strict_map_key=False)


def evaluate(
    name: str,
    shard: int,
    key: str,
    arguments: dict[str, Any],
    context: bytes = b"",
    more_keys: Sequence[str] = (),
) -> Command:
    return ScriptCall(_declaration(name, key), shard, arguments, context, more_keys).command()


def command(shard: int, *words: Any) -> Command:
    # hiredis crashes if a signal handler raises while it turns a number into text.
    return Command(shard, pack(tuple([word if isinstance(word, bytes) else str(word) for word in words])))


def _words(value: Any) -> list[bytes]:
    """An argument is a word, a list of words, or a list of such lists."""
    if not isinstance(value, (list, tuple)):
        return [value if isinstance(value, bytes) else value.encode()]
    if value and isinstance(value[0], list):
        return list({word.encode() for words in value for word in words})
    return list(value if not value or isinstance(value[0], bytes) else map(str.encode, value))
