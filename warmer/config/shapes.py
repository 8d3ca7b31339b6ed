"""The forms that a setting can take. Each both reads a node and describes itself as JSON Schema."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Protocol

from warmer.config.nodes import Node, Report
from warmer.config.secrets import Template
from warmer.config.words import Invalid, quote, suggest

BAD: Final = object()
"""What reading gives once it has reported a fault."""

Schema = dict[str, Any]


class Shape(Protocol):
    def read(self, node: Node, label: str, report: Report) -> Any: ...

    def schema(self) -> Schema: ...


@dataclass(frozen=True)
class Scalar:
    parse: Callable[[Any], Any]
    json: Schema
    secret: bool = False
    rereading: Callable[[Template, Any, Callable[[Any], Any]], Any] | None = (
        None  # makes a value follow its files
    )

    def read(self, node: Node, label: str, report: Report) -> Any:
        if node.reported:
            return BAD
        if not node.from_code and not isinstance(node.value, str):
            remedy = "give one value, in quotes if it starts with [ or {"
            report.add(node.place, f"{label} cannot be {node.shown}", remedy)
            return BAD
        try:
            value = self.parse(node.value)
        except Invalid as error:
            shown = "the value" if self.secret else node.shown
            report.add(node.place, f"{label}: {shown} {error.problem}", error.remedy)
            return BAD
        return self.rereading(node.template, value, self.parse) if node.template and self.rereading else value

    def schema(self) -> Schema:
        if self.json == {"type": "string"}:
            return dict(self.json)
        return {"anyOf": [self.json, {"type": "string", "pattern": r"\$\{"}]}


@dataclass(frozen=True)
class Anything:
    convert: Callable[[Node], Any]

    def read(self, node: Node, label: str, report: Report) -> Any:
        return BAD if node.reported else self.convert(node)

    def schema(self) -> Schema:
        return {}


@dataclass(frozen=True)
class ListOf:
    """A lone value counts as a list of one."""

    item: Shape

    def read(self, node: Node, label: str, report: Report) -> Any:
        items = tuple(self.item.read(child, label, report) for child in node.items())
        return BAD if any(item is BAD for item in items) else items

    def schema(self) -> Schema:
        return {"anyOf": [{"type": "array", "items": self.item.schema()}, self.item.schema()]}


@dataclass
class Section:
    """A mapping that has been read. A setting with a fault is in `nodes` and not in `values`."""

    node: Node
    label: str
    report: Report
    nodes: dict[str, Node] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    misspelt: bool = False  # so that what seems to be missing may only be mistyped

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.values.items())

    def get(self, name: str, default: Any = None) -> Any:
        return self.values.get(name, default)

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: self.values[name] for name in names if name in self.values}

    def sound(self, *names: str) -> bool:
        """Whether each of these settings is either well formed or left out."""
        return all(name in self.values for name in names if name in self.nodes)

    def fault(self, name: str | None, problem: str, remedy: str) -> None:
        """Reports at the setting `name`, or at the section itself if that was left out."""
        self.report.add(self.nodes.get(name or "", self.node).place, f"{self.label}: {problem}", remedy)

    def lacks(self, problem: str, remedy: str) -> None:
        if not self.misspelt:
            self.fault(None, problem, remedy)


@dataclass(frozen=True)
class Setting:
    shape: Shape
    description: str
    required: bool = False
    nullable: bool = False  # an empty value is a value; otherwise it is as if left out


def _open(node: Node, label: str, example: str, report: Report) -> Section | None:
    if node.is_mapping or (node.is_empty and not node.reported):
        return Section(node, label, report)
    if not node.reported:
        report.add(node.place, f"{label or 'the schedule'} must be a mapping", f"write it like {example}")
    return None


@dataclass(frozen=True)
class Record:
    """A mapping of known settings."""

    settings: Mapping[str, Setting]
    example: str

    def without(self, *names: str) -> "Record":
        return Record({name: each for name, each in self.settings.items() if name not in names}, self.example)

    def read(self, node: Node, label: str, report: Report) -> Any:
        if (section := _open(node, label, self.example, report)) is None:
            return BAD
        for name, child in node.entries().items() if node.is_mapping else ():
            if (setting := self.settings.get(name)) is None:
                section.misspelt = True
                # `{password:abc}` is one name to YAML.
                word, colon, _ = name.partition(":")
                remedy = "put a space after the colon" if colon else suggest(name, self.settings)
                report.add(child.place, f"{label or 'the schedule'} has no setting {quote(word)}", remedy)
            elif setting.nullable or child.reported or not child.is_empty:
                section.nodes[name] = child
                value = setting.shape.read(child, f"{label}.{name}" if label else name, report)
                if value is not BAD:
                    section.values[name] = value
        for name, setting in self.settings.items():
            if setting.required and name not in section:
                section.lacks(f"`{name}` is missing", f"add it, as in {self.example}")
        return section

    def schema(self) -> Schema:
        properties = {}
        for name, setting in self.settings.items():
            schema = setting.shape.schema()
            if not setting.required:
                schema = {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
            properties[name] = {"description": setting.description, **schema}
        required = [name for name, setting in self.settings.items() if setting.required]
        return {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": False,
        }


@dataclass(frozen=True)
class Named:
    """A mapping whose names the user chooses."""

    name: Scalar
    entry: Shape
    example: str

    def read(self, node: Node, label: str, report: Report) -> Any:
        if (section := _open(node, label, self.example, report)) is None:
            return BAD
        for name, child in node.entries().items() if node.is_mapping else ():
            section.nodes[name] = child
            if self.name.read(Node(name, child.place), label, report) is BAD:
                continue
            if (value := self.entry.read(child, f"{label}.{name}", report)) is not BAD:
                section.values[name] = value
        return section

    def schema(self) -> Schema:
        return {"type": "object", "additionalProperties": self.entry.schema()}


@dataclass(frozen=True)
class Either:
    """A setting with a long form, which is a mapping, and a short one."""

    long: Shape
    short: Shape
    listed: Shape | None = None

    def read(self, node: Node, label: str, report: Report) -> Any:
        if node.is_mapping:
            return self.long.read(node, label, report)
        return (self.listed if self.listed and node.is_list else self.short).read(node, label, report)

    def schema(self) -> Schema:
        listed = [{"type": "array", **self.listed.schema()}] if self.listed else []
        return {"anyOf": [self.long.schema(), self.short.schema(), *listed]}
