"""What a database's catalogue says of its tables, views and functions."""

import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

_FOLD = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def folded(name: str) -> str:
    """PostgreSQL and SQLite ignore the case of ASCII letters only."""
    return name.translate(_FOLD)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Column:
    name: str = ""
    type: str = ""  # in lower case, and without its length; of a domain, the type beneath
    # Columns of one family have one idea of equality, and their values survive the change table.
    family: str | None = None
    keys: frozenset[str] = frozenset()  # the types of key field of which a value here equals one at most
    generated: bool = False


@dataclass(frozen=True)
class Relation:
    name: str  # as `warmer.rows` spells it, which on PostgreSQL is also valid SQL
    kind: Literal["table", "view", "materialized view", "foreign table", "virtual table", "system table"]
    schema: str = ""
    columns: tuple[Column, ...] = ()
    unique: tuple[frozenset[str], ...] = ()  # sets of columns that are never NULL and tell rows apart
    definition: str = ""  # a view's query, or the statement that created it
    policies: tuple[str, ...] = ()  # the conditions of row-level security
    searchable: bool = True  # a reverse query may read all of its rows


@dataclass(frozen=True)
class Functions:
    """Names, in lower case."""

    hiding: frozenset[str] = frozenset()  # may read tables, and are on the search path
    hiding_elsewhere: frozenset[str] = frozenset()  # the same, but need their schema's name
    operators: frozenset[str] = frozenset()  # whose functions may read tables
    volatile: frozenset[str] = frozenset()
    aggregates: frozenset[str] = frozenset()


class Catalogue(Protocol):
    dialect: str
    functions: Functions

    def relation(self, name: str, schema: str = "") -> Relation | None:
        """What a query means by this name."""

    def names(self) -> Sequence[tuple[str, str]]:
        """The schema and name of each of the user's tables and views. The schema is empty if needless."""

    def definitions(self, texts: Iterable[str]) -> Sequence[str]:
        """Of the user's functions that these pieces of SQL may call, directly or through each other."""
