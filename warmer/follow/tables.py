"""Tables as users name them in `follow`, and the rows of their changes."""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence

from warmer.config.words import suggest
from warmer.follow.values import Values
from warmer.queries import Reading
from warmer.queries.relations import Catalogue, Column, Relation, folded
from warmer.rows import TableChange

_PART = r'"(?:[^"]|"")+"|[^".]+'
_NAME = re.compile(rf"(?:(?P<schema>{_PART})\.)?(?P<name>{_PART})")


def find_table(typed: str, catalogue: Catalogue) -> Relation | None:
    """As SQL would read the name; else as it is written; else in any case, if only one table fits."""
    match = _NAME.fullmatch(typed.strip())
    parts = [match["name"], match["schema"] or ""] if match else [typed, ""]
    plain = [part[1:-1].replace('""', '"') if part.startswith('"') else part for part in parts]
    as_sql = [name if part.startswith('"') else folded(name) for part, name in zip(parts, plain, strict=True)]
    for name, schema in (as_sql, plain, (typed, "")):
        if found := catalogue.relation(name, schema):
            return found
    wanted = plain[1].lower()
    alike = [
        relation
        for schema, name in catalogue.names()
        if name.lower() == plain[0].lower() and (relation := catalogue.relation(name, schema))
        if (relation.schema.lower() == wanted if wanted else not schema)
    ]
    return alike[0] if len(alike) == 1 else None


def no_such_table(name: str, catalogue: Catalogue) -> str:
    names = [".".join(filter(None, each)) for each in catalogue.names()]
    remedy = suggest(name, [each for each in names if "warmer_" not in each])
    return f"the database has no table or view {name!r} ({remedy})"


def unknown_names(found: Reading, catalogue: Catalogue) -> Iterator[str]:
    for name in found.unknown_tables:
        yield no_such_table(name, catalogue)
    columns = [column.name for mention in found.mentions for column in mention.table.columns]
    for name in found.unknown_columns:
        yield f"none of its tables has the column {name!r} ({suggest(name.rpartition('.')[2], columns)})"


def changed_values(changes: Iterable[TableChange], columns: Sequence[Column]) -> set[Values] | None:
    """These columns of the changed rows, but for rows with a NULL in them. None if they are not known."""
    found: set[Values] = set()
    getters = [operator.itemgetter(column.name) for column in columns]
    for change in changes:
        if change.rows is None:
            return None
        try:
            found.update(zip(*(map(get, change.rows) for get in getters), strict=True))
        except (KeyError, TypeError):  # a column is missing, or has become an array
            return None
    return {values for values in found if None not in values}
