"""The kinds of single value that settings take."""

import os
import re
from dataclasses import replace
from typing import Any

from warmer.config import units
from warmer.config.secrets import reread
from warmer.config.settings import FOREVER
from warmer.config.shapes import Scalar
from warmer.config.words import Invalid, suggest

MAX_NAME = 200
_STRING = {"type": "string"}
_AMOUNT = {"type": ["string", "number"], "pattern": r"^\s*[0-9.]", "minimum": 0}
_LITERAL = {"type": ["string", "number", "boolean"]}
_DOTTED = r"(?!\d)\w+(?:\.\w+)*"


def _verbatim(value: Any) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Invalid(value, "is not text", "give a string")
    if re.search("[\0\ud800-\udfff]", str(value)):
        raise Invalid(value, "holds a NUL or a broken character", "remove it")
    return str(value)


def _text(value: Any) -> str:
    return _verbatim(value).strip()


def _matching(pattern: str, problem: str, remedy: str, *, secret: bool = False) -> Scalar:
    def parse(value: Any) -> str:
        if not re.fullmatch(pattern, _text(value)):
            raise Invalid(value, problem, remedy)
        return _text(value)

    return Scalar(parse, _LITERAL, secret)


def _name(punctuation: str) -> Scalar:
    def parse(value: Any) -> str:
        if not re.fullmatch(rf"\w[\w{re.escape(punctuation)}]{{0,{MAX_NAME - 1}}}", _verbatim(value)):
            remedy = f"use up to {MAX_NAME} letters, digits and _{punctuation}, with a letter or digit first"
            raise Invalid(value, "is not a valid name", remedy)
        return str(value)

    return Scalar(parse, _LITERAL)


def _header_value(value: Any) -> str:
    if not re.fullmatch(r"[\t -~]*", _text(value)):
        raise Invalid(value, "cannot be sent as a header", "use one line of ASCII")
    return _text(value)


def _credential(value: Any) -> str:
    if not _text(value):
        raise Invalid(value, "is empty", "give the one that the provider issued")
    return _text(value)


def _positive(value: Any) -> float:
    if (seconds := units.parse_duration(value)) < 0.001:
        raise Invalid(value, "is too short", "give at least 1ms")
    return seconds


def _window(value: Any) -> float:
    return FOREVER if str(value).strip().lower() == "forever" else units.parse_duration(value)


def _reference(value: Any) -> str:
    if not re.fullmatch(f"{_DOTTED}:{_DOTTED}", _text(value)):
        raise Invalid(value, "does not name Python code", "write module:name, as in myapp.loaders:ranking")
    return _text(value)


def _exception(value: Any) -> Any:
    if isinstance(value, str):
        return _reference(value)
    if not (isinstance(value, type) and issubclass(value, Exception)):
        raise Invalid(value, "is not an exception class", "give the class itself, such as LookupError")
    return value


def count(least: int, most: int) -> Scalar:
    json = {"type": ["integer", "string"], "pattern": "^[0-9][0-9,_]*$", "minimum": least, "maximum": most}
    return Scalar(lambda value: units.parse_count(value, least, most), json)


def choice(*words: str, **synonyms: str) -> Scalar:
    known = {word.lower(): word for word in words} | synonyms

    def parse(value: Any) -> str:
        word = (value.__name__ if isinstance(value, type) else str(value)).strip().lower()
        if word not in known:
            raise Invalid(value, "is not one of the choices", suggest(word, words))
        return known[word]

    spellings = [{"true": True, "false": False}.get(word, word) for word in synonyms]
    return Scalar(parse, {"enum": [*words, *spellings]})


TEXT = Scalar(_text, _STRING)
LABEL = Scalar(_text, _LITERAL)
PASSWORD = Scalar(_verbatim, _LITERAL, secret=True, rereading=reread)
CREDENTIAL = Scalar(_credential, _LITERAL, secret=True, rereading=reread)
USERNAME = replace(LABEL, rereading=reread)
NAME = _name(".-")
NAMESPACE = _name(".-:")
FIELD = _matching(r"(?!\d)\w{1,200}", "is not a valid field name", "use letters, digits and _")
MODULE = _matching(_DOTTED, "is not a module's name", "write it like myapp.reports")
HEADER = _matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "is no header name", "write Name: value", secret=True)
HEADER_VALUE = Scalar(_header_value, _LITERAL, secret=True, rereading=reread)
DURATION = Scalar(units.parse_duration, _AMOUNT)
POSITIVE_DURATION = Scalar(_positive, _AMOUNT)
WINDOW = Scalar(_window, {"anyOf": [_AMOUNT, {"const": "forever"}]})
RATE = Scalar(units.parse_rate, _AMOUNT)
SIZE = Scalar(units.parse_size, _AMOUNT)
SHARE = Scalar(units.parse_share, _AMOUNT)
SWITCH = Scalar(units.parse_switch, {"enum": [True, False, "yes", "no", "on", "off"]})
TLS_VERSION = Scalar(choice("1.2", "1.3").parse, {"enum": [1.2, 1.3, "1.2", "1.3"]})
ZONE = Scalar(units.parse_zone, _STRING)
TIME = Scalar(lambda value: value, _STRING)  # read later, when its zone is known
FUNCTION = Scalar(lambda value: value if callable(value) else _reference(value), _STRING)
EXCEPTION = Scalar(_exception, _STRING)
OBJECT = Scalar(lambda value: _reference(value) if isinstance(value, str) else value, _STRING)
