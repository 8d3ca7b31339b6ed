"""One followed cache: the tables that it reads, their routes to its keys, and its faults."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from warmer.config.settings import CacheFollow, CacheSettings, SqlLoader
from warmer.follow.tables import changed_values, find_table, no_such_table, unknown_names
from warmer.follow.values import Values
from warmer.queries import Mention, Route, reading, reading_all
from warmer.queries.relations import Catalogue, Column
from warmer.rows import Need, TableChange

_DECLARE = "list the tables that it reads in `follow: {tables: [...]}`, or write `tables: []` for none"


class CacheMap:
    def __init__(self, cache: CacheSettings, catalogue: Catalogue) -> None:
        self.name, self.key = cache.name, cache.key
        self.faults: list[str] = []
        self.steady = False
        self._mentions: list[Mention] = []
        follow = cache.follow or CacheFollow()
        if isinstance(cache.loader, SqlLoader):
            self._read_query(cache.loader, follow, catalogue)
        for name in follow.tables or ():
            self._declare(name, catalogue)
        self.blind = bool(self.faults)
        wide = {each.table.name: each.obstacle for each in reversed(self._mentions) if not each.route}
        if wide and self.key.names and not follow.written and not self.blind:
            causes = ", and ".join(f"any change to {name} ({why})" for name, why in sorted(wide.items()))
            remedy = "to accept that, write `follow: true` in the cache; for its ttl alone, `follow: false`"
            self.faults.append(f"the whole cache is marked by {causes}: {remedy}")

    def needs(self) -> Iterator[tuple[str, Need]]:
        for each in self._mentions:
            recorded = frozenset(column.name for column in (each.route.start if each.route else ()))
            yield each.table.name, Need(recorded, each.watched)

    def starts(self, changes: Mapping[str, Sequence[TableChange]]) -> dict[Route, set[Values]] | None:
        """The values from which each route starts. None if any key may have changed."""
        starts: dict[Route, set[Values]] = {}
        for each in self._mentions:
            if news := [change for change in changes.get(each.table.name, ()) if _is_news(change, each)]:
                if not (each.route and self.key.names):
                    return None
                if (values := changed_values(news, each.route.start)) is None:
                    return None
                if values:
                    starts.setdefault(each.route, set()).update(values)
        return starts

    def describe(self) -> list[str]:
        return list(dict.fromkeys(map(self._line, self._mentions))) or ["it reads no table that can be seen"]

    def _read_query(self, loader: SqlLoader, follow: CacheFollow, catalogue: Catalogue) -> None:
        found = reading(loader.query, self.key, catalogue, loader.many)
        self.steady = found.steady
        for each in found.mentions:
            if each.table.kind == "materialized view":
                each = replace(each, route=None, obstacle="a materialized view is refreshed as a whole")
            self._mentions.append(each)
        self.faults += unknown_names(found, catalogue)
        if follow.tables is None and not found.readable:
            self.faults.append(f"warmer cannot read the query, or a view in it: {_DECLARE}")
        if follow.tables is None and found.hidden:
            self.faults.append(f"warmer cannot see into {' or '.join(found.hidden)}: {_DECLARE}")

    def _declare(self, name: str, catalogue: Catalogue) -> None:
        if (relation := find_table(name, catalogue)) is None:
            self.faults.append(f"follow.tables: {no_such_table(name, catalogue)}")
            return
        found = reading_all(relation, catalogue)
        if not found.mentions and found.hidden:
            self.faults.append(
                f"follow.tables: {found.hidden[0]} cannot be followed; name the tables behind it"
            )
        self.faults += (f"follow.tables: {name}: {fault}" for fault in unknown_names(found, catalogue))
        self._mentions += [Mention(each.table, None, None, "it is declared") for each in found.mentions]

    def _line(self, mention: Mention) -> str:
        table, route = mention.table.name, mention.route
        if not self.key.names:
            return f"{table} -> the cache's one value"
        if route is None:
            return f"{table} -> the whole cache, because {mention.obstacle}"
        way = [_columns(table, route.start)]
        way += [_columns(step.table.name, [column for _, column in step.on]) for step in route.steps]
        how = "by a reverse query" if route.steps else "directly"
        last = f" from {_columns(route.steps[-1].table.name, route.fields)}" if route.steps else ""
        return f"{' -> '.join(way)} -> key ({', '.join(self.key.names)}){last}, {how}"


def _is_news(change: TableChange, mention: Mention) -> bool:
    if change.rows is not None and not change.rows:
        return False
    return change.columns is None or mention.watched is None or not change.columns.isdisjoint(mention.watched)


def _columns(table: str, columns: Sequence[Column]) -> str:
    return f"{table} ({', '.join(column.name for column in columns)})"
