"""YAML text to nodes. Works from the parser's events, so that limits apply before anything is built."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from warmer.config.nodes import Node, Report
from warmer.config.variables import substitute
from warmer.config.words import quote

MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_TEXT = 10_000_000

_QUOTE_IT = "put quotes around a value that starts with * or @, holds ': ', or has { } inside [ ] or { }"
_LOOKALIKES = {"\xa0": "a no-break space", "\uff1a": "a full-width colon", "```": "a Markdown fence"}


class _Unreadable(Exception):
    """Ends the reading of a file. Its arguments are a place, a problem and a remedy."""


class Composer:
    """Reads the files of one schedule, which share the limits."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._values = self._text = 0  # as if every alias were written out
        self._deepest = 0
        self._file = ""
        self._events: Iterator[Any] = iter(())
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}

    def documents(self, file: str, content: bytes) -> list[Node] | None:
        """The file's documents, or None after reporting why it cannot be read."""
        self._file, self._anchors = file, {}
        try:
            self._events = YAML(typ="safe", pure=True).parse(content)
            starts = (event for event in self._events if isinstance(event, events.DocumentStartEvent))
            return [self._node(next(self._events), 1) for _ in starts]
        except _Unreadable as error:
            self._report.add(*error.args)
        except ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            self._report.add(f"{file}:{line}", "this is not UTF-8 text", "save the file as UTF-8")
        except MarkedYAMLError as error:
            self._syntax_fault(error, content)
        except (AssertionError, ValueError, OverflowError):  # ruamel, on `%YAML 1.3` or "\U99999999"
            self._report.add(f"{file}:1", "this is not valid YAML", "check its % directives and \\ escapes")
        return None

    def _syntax_fault(self, error: MarkedYAMLError, content: bytes) -> None:
        # Only the problem is shown: the whole error quotes the line, which may hold a password.
        remedy = "indent with spaces" if "'\\t'" in error.problem else f"check the indentation; {_QUOTE_IT}"
        line = error.problem_mark.line + 1
        if error.context_mark and error.context_mark.line + 1 != line:
            remedy += f"; the part being read starts on line {error.context_mark.line + 1}"
        nearby = b"".join(content.splitlines()[max(line - 2, 0) : line + 1])
        for character, cause in _LOOKALIKES.items():
            if character.encode() in nearby:
                remedy = f"there is {cause} on or next to this line; {remedy}"
        self._report.add(f"{self._file}:{line}", f"this is not valid YAML: {error.problem}", remedy)

    def _count(self, place: str, values: int, text: int, depth: int) -> None:
        self._values += values
        self._text += text
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _Unreadable(place, f"values are nested more than {MAX_DEPTH} deep", "flatten them")
        if self._values > MAX_VALUES or self._text > MAX_TEXT:
            problem = (
                f"with aliases written out, this passes {MAX_VALUES:,} values or {MAX_TEXT:,} characters"
            )
            raise _Unreadable(place, problem, "give long lists of keys by `sql` or `python`")

    def _node(self, event: Any, depth: int) -> Node:
        place = f"{self._file}:{event.start_mark.line + 1}"
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Unreadable(place, "* starts an alias, and no such anchor is complete above", _QUOTE_IT)
            node, values, text, height = self._anchors[event.anchor]
            self._count(place, values, text, depth + height)
            return node
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _Unreadable(place, "YAML tags are not supported", "quote a value that starts with !")
        values, text, deepest, self._deepest = self._values, self._text, self._deepest, 0
        self._count(place, 1, 0, depth)
        if isinstance(event, events.ScalarEvent):
            node = self._scalar(event, place)
            self._count(place, 0, len(node.value), depth)
        elif isinstance(event, events.SequenceStartEvent):
            node = Node([self._node(child, depth + 1) for child in self._children()], place)
        else:
            node = Node(self._mapping(depth + 1), place)
        if event.anchor:
            self._anchors[event.anchor] = (
                node,
                self._values - values,
                self._text - text,
                self._deepest - depth,
            )
        self._deepest = max(self._deepest, deepest)
        return node

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for event in self._children():
            key = self._node(event, depth)
            value = self._node(next(self._events), depth)
            if not isinstance(key.value, str):
                raise _Unreadable(key.place, "a list or a mapping stands where a name should", _QUOTE_IT)
            name = key.written or key.value
            if name == "<<" and key.plain:
                for source in value.items():
                    if not source.is_mapping:
                        raise _Unreadable(key.place, "<< can only merge mappings", "write <<: *anchor")
                    for inherited, node in source.value.items():
                        merged.setdefault(inherited, node)
            elif name in own:
                problem = f"{quote(name)} is given twice, here and at {own[name].place}"
                self._report.add(key.place, problem, "remove or rename one")
            else:
                own[name] = replace(value, place=key.place)
        return merged | own

    def _scalar(self, event: Any, place: str) -> Node:
        if "${" not in event.value:
            return Node(event.value, place, plain=not event.style and not event.tag)
        return substitute(event.value, place, self._report)
