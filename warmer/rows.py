"""What a followed database says of its tables and their changes. Feeds write these, and mappings read them.

A table is named as SQLite's schema spells it, or as PostgreSQL's `format('%I.%I', schema, name)` does.
A column is named exactly as the database spells it, without quotes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Row = Mapping[str, Any]
"""Values by column: None, or a bool, int, float, Decimal, str or bytes. On PostgreSQL, as JSON has them."""


@dataclass(frozen=True)
class Need:
    """What followers ask of one table."""

    recorded: frozenset[str] = frozenset()  # the columns whose old and new values lead to keys or tags
    watched: frozenset[str] | None = frozenset()  # an update of any other column is no news; None: all

    def __or__(self, other: "Need") -> "Need":
        either = None if self.watched is None or other.watched is None else self.watched | other.watched
        return Need(self.recorded | other.recorded, either)


Needs = Mapping[str, Need]
"""By table."""


class TableChange(NamedTuple):
    """Committed writes to one table. An update gives its old row and its new one."""

    table: str
    rows: Sequence[Row] | None  # with the recorded columns at least; None: any row may have changed
    columns: frozenset[str] | None = None  # no others were updated; None: rows came or went, or it is unknown

    @property
    def size(self) -> int:
        """How many rows are known to have changed. An updated row counts once."""
        return len(self.rows or ()) // (1 if self.columns is None else 2)


class Gap(NamedTuple):
    """Changes may have gone unrecorded."""

    reason: str  # for people: "the triggers of public.brands were missing"
    table: str | None = None  # None: of any table
