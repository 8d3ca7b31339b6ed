"""An origin's `follow.tags`: from changed rows to tags."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from warmer.config.words import suggest
from warmer.follow.tables import changed_values, find_table, no_such_table, unknown_names
from warmer.follow.values import tag_texts
from warmer.keys.templates import render, template_fields
from warmer.queries import reading_all
from warmer.queries.relations import Catalogue, Column, Relation
from warmer.rows import Need, TableChange


class _Rule(NamedTuple):
    table: str
    template: str
    columns: list[Column] | None  # one for each field; None if a changed row does not give them


class TagMap:
    def __init__(self, tags: Mapping[str, Sequence[str]], catalogue: Catalogue) -> None:
        self.faults: list[str] = []
        self._rules: list[_Rule] = []
        for name, templates in tags.items():
            if relation := find_table(name, catalogue):
                self._add(relation, templates, catalogue)
            else:
                self.faults.append(no_such_table(name, catalogue))
        self.blind = bool(self.faults)

    def needs(self) -> Iterator[tuple[str, Need]]:
        for rule in self._rules:
            yield rule.table, Need(frozenset(column.name for column in rule.columns or ()), None)

    def marks(self, changes: Mapping[str, Sequence[TableChange]]) -> tuple[set[str], bool]:
        """The tags, and whether there may be others."""
        tags, others = set(), False
        for table, template, columns in self._rules:
            if not (news := [each for each in changes.get(table, ()) if each.rows is None or each.rows]):
                continue
            if not (fields := template_fields(template)):
                tags.add(render(template, {}))
                continue
            for change in news:
                if columns is None or (rows := changed_values([change], columns)) is None:
                    others = True
                    continue
                for texts in tag_texts(columns, rows):
                    tags.add(render(template, dict(zip(fields, texts, strict=True))))
        return tags, others

    def describe(self) -> list[str]:
        lines = []
        for table, template, columns in self._rules:
            if not template_fields(template):
                lines.append(f"{table} -> the tag {template}")
            elif columns is None:
                lines.append(f"{table} -> every tag, because its rows do not give the fields of {template}")
            else:
                lines.append(f"{table} ({', '.join(each.name for each in columns)}) -> the tag {template}")
        return lines

    def _add(self, relation: Relation, templates: Sequence[str], catalogue: Catalogue) -> None:
        tables = [relation]
        if relation.kind not in ("table", "materialized view"):
            found = reading_all(relation, catalogue)
            tables = list(dict.fromkeys(mention.table for mention in found.mentions))
            self.faults += (f"{relation.name}: {fault}" for fault in unknown_names(found, catalogue))
            if found.hidden or not found.readable:
                what = " or ".join(found.hidden) or f"the view {relation.name}"
                self.faults.append(
                    f"warmer cannot see into {what}: give the tags to the tables that it reads"
                )
        for template in templates:
            fields = template_fields(template)
            columns = [column for name in fields if (column := self._column(relation, name, template))]
            known = relation.kind == "table" and len(columns) == len(fields)
            self._rules += [_Rule(table.name, template, columns if known else None) for table in tables]

    def _column(self, relation: Relation, name: str, template: str) -> Column | None:
        alike = [column for column in relation.columns if column.name.lower() == name.lower()]
        exact = [column for column in alike if column.name == name]
        if exact or len(alike) == 1:
            return (exact or alike)[0]
        if relation.columns:
            remedy = suggest(name, [column.name for column in relation.columns])
            self.faults.append(f"{relation.name} has no column {name!r} for the tag {template!r} ({remedy})")
        return None
