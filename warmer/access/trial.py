"""Finds what a Redis refuses its user, by trying each command on a key that nobody else has."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

Call = tuple[str | bytes, ...]

_MOST_ARGUMENTS = 4
_UNWELL = ("OOM", "MISCONF", "READONLY", "LOADING", "BUSY", "CLUSTERDOWN")


class Trial:
    """`ask` gives the replies to some calls on one connection, with each error as an exception."""

    def __init__(self, ask: Callable[[Sequence[Call]], list[Any]]) -> None:
        self._ask = ask
        self._found: dict[str, dict[str, None]] = {}

    def commands(self, names: Collection[str], prefix: str) -> None:
        """Redis counts arguments before it checks rights, so each is tried with every likely number."""
        key = f"{prefix}check:{os.urandom(8).hex()}"
        tries = [(name, count) for name in sorted(names) for count in range(_MOST_ARGUMENTS + 1)]
        calls: list[Call] = [(*name.split(), *[key] * count) for name, count in tries]
        replies = self._ask([*calls, *[(name, key) for name in ("DEL", "UNLINK") if name in names]])
        for (name, _), reply in zip(tries, replies, strict=False):
            self._judge(name, reply, f"the keys {prefix}*")

    def writing(self, key: str, place: str) -> None:
        """Needs the right to write a key that may be in use, and changes nothing in it."""
        self._judge("HDEL", self._ask([("HDEL", key, os.urandom(8).hex())])[0], place)

    def call(self, name: str, *arguments: str | bytes, place: str = "") -> Any:
        """The reply, or None if it was refused. `place` is the key or channel that the call needs."""
        (reply,) = self._ask([(*name.split(), *arguments)])
        if not isinstance(reply, Exception):
            return reply
        if not self._judge(name, reply, place):
            self._note("it fails", f"{name} ({reply})")
        return None

    def problems(self) -> list[str]:
        return [f"{problem} {', '.join(names)}" for problem, names in self._found.items()]

    def _judge(self, name: str, reply: object, place: str) -> bool:
        text = str(reply) if isinstance(reply, Exception) else ""
        if re.search("no permissions? to access", text, re.IGNORECASE):
            self._note("its user may not use", place)
        elif re.search("^NOPERM|no permissions? to run", text, re.IGNORECASE):
            self._note("its user may not run", name)
        elif re.search("unknown (sub)?command", text, re.IGNORECASE):
            self._note("it does not have", name)
        elif text.startswith(_UNWELL):
            self._note("it answers", text.partition(". ")[0].rstrip("."))
        else:
            return False
        return True

    def _note(self, problem: str, name: str) -> None:
        self._found.setdefault(problem, {})[name] = None
