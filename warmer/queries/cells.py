"""The columns of a query's tables, subqueries and results, and how names find them."""

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, field

from warmer.queries.relations import Column, Relation
from warmer.queries.tree import Node


@dataclass(eq=False)
class Cell:
    """One column in one place of a query. With no arguments, a value of which nothing is known."""

    column: Column = field(default_factory=Column)
    source: "Source | None" = None
    bind: tuple[str, str] | None = None  # the name and type of the key's field that it holds
    inputs: list["Cell"] = field(default_factory=list)  # these are used if it is
    # A row in which this cell holds a value that one of these never has makes no difference to the result.
    bounds: list["Cell"] = field(default_factory=list)
    used: bool = False

    def use(self) -> "Cell":
        if not self.used:
            self.used = True
            for cell in self.inputs:
                cell.use()
        return self

    def passed_on(self) -> "Cell":
        """This cell, as the result of its SELECT has it."""
        return Cell(self.column, bind=self.bind, inputs=[self], bounds=[self])


Named = list[tuple[str, Cell]]
"""In order. The name is empty where the database makes one up."""


@dataclass(eq=False)
class Source:
    """One mention of a table, or the result of a subquery, view or function."""

    cells: Named = field(default_factory=list)
    complete: bool = True  # otherwise it has further columns, in unknown places
    name: str = ""
    relation: Relation | None = None  # of a table
    whole_rows: bool = False  # columns that it gains later will be used too
    starred: bool = False  # so they will if all of its present ones are
    obstacle: str = ""  # what may have kept the key from reaching it
    # Whether two rows that agree in these cells are the same.
    unique: Callable[[Set[Cell]], bool] = lambda cells: False
    ordered: bool = False  # its rows can come in one order only
    # Equalities that must hold for it to have any row.
    requires: list[tuple[Cell, Cell]] = field(default_factory=list)

    def __post_init__(self) -> None:
        for _, cell in self.cells:
            cell.source = self

    @property
    def open(self) -> bool:
        """Whether it may have a column of any name."""
        return not (self.complete and all(name for name, _ in self.cells))

    def use(self) -> "Source":
        self.whole_rows = True
        for _, cell in self.cells:
            cell.use()
        return self


@dataclass(eq=False)
class Scope:
    """What names mean in one SELECT, or in one of its joins."""

    outer: "Scope | None" = None
    ctes: dict[str, "Cte"] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    columns: Named = field(default_factory=list)  # as `*` gives them
    aliases: dict[str, Cell] = field(default_factory=dict)
    # By the identity of a node: the cell that a name means, and the result of a subquery.
    cells: dict[int, Cell] = field(default_factory=dict)
    results: dict[int, Source] = field(default_factory=dict)
    aggregates: list[Node] = field(default_factory=list)
    windows: list[Node] = field(default_factory=list)

    def chain(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def beside(self, other: "Scope") -> "Scope":
        return Scope(self.outer, self.ctes, self.sources + other.sources, self.columns + other.columns)

    def named(self, table: str, schema: str = "") -> list[Source]:
        return [
            source
            for source in self.sources
            if source.name == table
            and (not schema or not source.relation or source.relation.schema == schema)
        ]

    def find(self, name: str, table: str = "", schema: str = "") -> Cell | None:
        """The cell that a column's name means. Where that is in doubt, one that uses every candidate."""
        sources = self.named(table, schema) if table else self.sources
        columns = [each for source in sources for each in source.cells] if table else self.columns
        if found := matching(columns, name):
            return found[0] if len(found) == 1 else Cell(inputs=found)
        alias = None if table else self.aliases.get(name)
        further = self.outer.find(name, table, schema) if self.outer else None
        if any(source.open for source in sources) or (alias and further):
            return Cell(inputs=[cell for cell in (alias, further) if cell])
        return alias or further


@dataclass(eq=False)
class Cte:
    node: Node
    scope: Scope  # where it is defined
    reading: bool = False
    recursive: bool = False


def matching(columns: Iterable[tuple[str, Cell]], name: str) -> list[Cell]:
    return [cell for each, cell in columns if each == name]
