"""Which expressions of a SELECT hold one value, judged without the schema."""

from collections.abc import Iterator

from sqlglot import exp

from warmer.queries.tree import Node, clauses, filters, joins, keeps_only_matches


class Field:
    """One field of the key within one SELECT: the expression that is compared, and those that equal it."""

    def __init__(self, select: Node, compared: Node, is_text: bool) -> None:
        self._select = select
        self._is_text = is_text
        self._equal = [compared]
        self.is_column = isinstance(compared, exp.Column)
        if not is_text:  # two columns of text may each have their own idea of equality
            self._follow_equalities()

    def holds(self, node: Node) -> bool:
        return any(self._same(node, known) for known in self._equal)

    def outputs(self) -> Iterator[tuple[int, str]]:
        """The names under which the SELECT gives this field, each with its place in the select list."""
        items = self._select.expressions
        named = [item.alias_or_name for item in items]
        for place, item in enumerate(items):
            if item.is_star:
                for known in self._equal:
                    if self._in_star(known, item) and known.name not in named:
                        yield place, known.name
            elif isinstance(item, exp.Alias | exp.Column):
                is_alone = named.count(named[place]) == 1
                if is_alone and self.holds(item.unalias()):
                    yield place, named[place]

    def _in_star(self, known: Node, star: Node) -> bool:
        if not isinstance(known, exp.Column):
            return False
        return self._same(exp.column(known.name, star.text("table") or None), known)

    def _same(self, node: Node, known: Node) -> bool:
        node, known = node.unnest(), known.unnest()
        if not (isinstance(node, exp.Column) and isinstance(known, exp.Column)):
            return bool(node == known)
        if node.name != known.name or (node.db and known.db and node.db != known.db):
            return False
        if bool(node.table) == bool(known.table):
            return bool(node.table == known.table)
        # If both `id` and `p.id` are valid, they are one column: otherwise `id` would be ambiguous.
        select, bare = self._select, known if node.table else node
        if len(joins(select)) > 1 and isinstance(bare.find_ancestor(exp.Join, exp.Select), exp.Join):
            return False  # but an ON sees only some of the tables
        merging = [join for join in joins(select) if join.args.get("using") or join.method]
        if not merging or self._is_text:
            return not merging
        # And after USING, `id` is a merged column, which has a value where an outer join's side has none.
        is_first = keeps_only_matches(select) and node.table == clauses(select)["from"].this.alias_or_name
        return bare is node or is_first or not any(join.side for join in merging)

    def _follow_equalities(self) -> None:
        pairs = [(part.this, part.expression) for part in filters(self._select) if isinstance(part, exp.EQ)]
        pairs = [pair for pair in pairs if all(isinstance(side, exp.Column) for side in pair)]
        for _ in pairs:
            for left, right in pairs:
                if self.holds(left) != self.holds(right):
                    self._equal.append(right if self.holds(left) else left)
