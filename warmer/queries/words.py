"""What a query's words show, whatever a parser makes of them: the names in it, and what it calls."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from warmer.config.statement import parse
from warmer.queries.relations import Functions, folded

_TOKEN = r"""
    (?P<string> {strings} '(?:[^']|'')*+' )
  | (?P<quoted> {quotes} "(?:[^"]|"")*+" )
  | (?P<word> [^\W\d][\w$]*+ )
  | [-+*/<>=~!@\#%^&|?]++ | \S
"""
_TOKENS = {
    "postgresql": _TOKEN.format(
        strings=r"[eE]'(?:[^'\\]|\\.|'')*+' | (?P<tag>\$\w*+\$).*?(?P=tag) |", quotes=""
    ),
    "sqlite": _TOKEN.format(strings="", quotes=r"`(?:[^`]|``)*+` | \[[^\]]*+\] |"),
}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_CLOCK_CALLS = {"now", "age", "statement_timestamp", "transaction_timestamp", "current_setting"}
_CLOCK_STRINGS = {"'now'", "'today'", "'tomorrow'", "'yesterday'"}
_NOW_BY_DEFAULT = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}


class Token(NamedTuple):
    kind: str  # "word", "quoted", "string", or "" for the rest
    text: str  # of a name: without quotes, in the case in which it compares
    end: int


class Words:
    def __init__(self, query: str, dialect: str) -> None:
        parts = parse(query, dialect)
        self._as_of = any(not isinstance(part, str) and part.name == "as_of" for part in parts)
        self._text = "".join(part if isinstance(part, str) else " : " for part in parts)
        found = re.finditer(_TOKENS[dialect], self._text, re.VERBOSE | re.DOTALL)
        self._tokens = [_token(match, dialect) for match in found]

    def count(self, keyword: str) -> int:
        return sum(token[:2] == ("word", keyword) for token in self._tokens)

    def after(self, keyword: str) -> str:
        ends = (token.end for token in self._tokens if token[:2] == ("word", keyword))
        return self._text[next(ends, 0) :]

    def names(self) -> Iterator[tuple[str, str]]:
        """Each word and quoted name, after the name that qualifies it, if any."""
        return ((qualifier, name) for qualifier, name, _ in self._names())

    def hidden(self, functions: Functions) -> Iterator[str]:
        """The functions and operators that may read tables."""
        for qualifier, name, following in self._names():
            known = functions.hiding | functions.hiding_elsewhere if qualifier else functions.hiding
            if following[:1] == ["("] and name.lower() in known:
                yield f"the function {name}()"
        symbols = {token.text for token in self._tokens if not token.kind}
        for operator in sorted(functions.operators):
            if any(symbol.rstrip("+-") == operator or symbol == operator for symbol in symbols):
                yield f"the operator {operator}"

    def varies(self, functions: Functions) -> bool:
        """Whether it reads the clock, or calls what may give another result each time."""
        for _, name, following in self._names():
            if name in _CLOCK_WORDS or name == "tablesample":
                return True
            if following[:1] == ["("]:
                if name in _CLOCK_CALLS or name in functions.volatile or name.startswith(("pg_", "txid_")):
                    return True
                if name in _NOW_BY_DEFAULT and following[1 + _NOW_BY_DEFAULT[name] :][:1] == [")"]:
                    return True
        return self._as_of or any(token.text.lower() in _CLOCK_STRINGS for token in self._tokens)

    def _names(self) -> Iterator[tuple[str, str, list[str]]]:
        texts = [token.text for token in self._tokens]
        for at, token in enumerate(self._tokens):
            if token.kind in ("word", "quoted"):
                qualifier = texts[at - 2] if at > 1 and texts[at - 1] == "." else ""
                yield qualifier, token.text, texts[at + 1 : at + 4]


def _token(match: re.Match[str], dialect: str) -> Token:
    kind, text = match.lastgroup or "", match[0]
    if kind == "quoted":
        text = text[1:-1].replace(text[-1] * 2, text[-1])
    if kind == "word" or (kind == "quoted" and dialect == "sqlite"):
        text = folded(text)
    return Token(kind, text, match.end())
