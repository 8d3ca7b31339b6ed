"""Finds the `:name` binds of a query, leaving casts, literals and comments alone."""

import functools
import re
from dataclasses import dataclass
from typing import Literal

from warmer.config.settings import OriginSettings

# A literal that is never closed runs to the end, so that no text is scanned twice.
_NAME = r"[^\W\d]\w*+"
_COMMON = rf"""
  | (?P<list> \b(?P<negated>NOT\s++)?IN\s*+(?: :(?-i:keys)\b(?!::) | \(\s*+:(?-i:keys)\s*+\) ) )
  | (?<![:\w\]]):(?P<bind>{_NAME})
  | `[^`]*+`?
"""
_COMMENTS = r"(?P<skip> --[^\n]*+ | /\* )"
_PLAIN = r"""| '[^']*+'? | "[^"]*+"? """
_ESCAPED = r"'(?:[^'\\]|\\.|'')*+'?"
_DOLLARS = rf"(?<![\w$])(?P<tag>\$(?:{_NAME})?\$).*?(?:(?-i:(?P=tag))|\Z)"
_MYSQL = rf"""(?P<skip> (?:--(?!\S)|\#)[^\n]*+ | /\* ) | {_ESCAPED} | "(?:[^"\\]|\\.)*+"? """
_SYNTAX = {
    "postgresql": rf"{_COMMENTS} | \bE{_ESCAPED} | {_DOLLARS} {_PLAIN}",
    "sqlite": rf"{_COMMENTS} | \[[^\]]*+\]? {_PLAIN}",
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}
_COMMENT_EDGE = re.compile(r"/\*|\*/")


@dataclass(frozen=True)
class Bind:
    """`:name`; or, for the kinds "in" and "not in", the whole of `IN :keys`."""

    name: str
    kind: Literal["value", "in", "not in"] = "value"


@functools.lru_cache(maxsize=256)
def parse(query: str, dialect: str) -> tuple[str | Bind, ...]:
    """Cuts a query into text and binds, dropping a final semicolon so that it can be nested."""
    syntax = _SYNTAX.get(dialect, _COMMENTS + _PLAIN)
    tokens = re.compile(syntax + _COMMON, re.VERBOSE | re.IGNORECASE | re.DOTALL)
    parts: list[str | Bind] = []
    text, position = "", 0
    while match := tokens.search(query, position):
        text += query[position : match.start()]
        position = match.end()
        if match["list"]:
            parts += text, Bind("keys", "not in" if match["negated"] else "in")
            text = ""
        elif match["bind"]:
            parts += text, Bind(match["bind"])
            text = ""
        elif match["skip"]:
            if match["skip"] == "/*":
                position = _comment_end(query, position, nested=dialect == "postgresql")
            comment = query[match.start() : position]
            text += comment if comment.startswith(("/*+", "/*!", "/*M!")) else " "  # those are hints
        else:
            text += match[0]
    return (*parts, (text + query[position:]).rstrip("; \t\r\n"))


def sql_dialect(origin: OriginSettings | None) -> str:
    """With no URL to go by, queries are read as PostgreSQL's."""
    scheme = re.split("[+:]", (origin and origin.url) or "postgres")[0].strip().lower()
    return "postgresql" if scheme == "postgres" else scheme


def sql_binds(query: str, origin: OriginSettings | None) -> list[str]:
    """The names that a query binds on this origin."""
    parts = parse(query, sql_dialect(origin))
    return list(dict.fromkeys(part.name for part in parts if isinstance(part, Bind)))


def _comment_end(query: str, position: int, nested: bool) -> int:
    depth = 1
    for edge in _COMMENT_EDGE.finditer(query, position):
        depth += -1 if edge[0] == "*/" else nested
        if not depth:
            return edge.end()
    return len(query)
