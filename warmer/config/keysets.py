"""Builds the key sets of `keep` and `warm`, and checks them against their cache."""

from collections.abc import Iterator
from dataclasses import replace

from warmer.config.loaders import origin_fault
from warmer.config.nodes import Node
from warmer.config.settings import KeySet, OriginSettings
from warmer.config.shapes import Section
from warmer.config.statement import sql_binds
from warmer.errors import InvalidKey
from warmer.keys import KeySchema

_WORDS = {"none": KeySet(), "kept": KeySet(kept=True), "always": KeySet(keys=((),))}


def is_empty(keys: KeySet) -> bool:
    return not (keys.declared or keys.hot or keys.kept)


def build_key_set(
    parent: Section, name: str, key: KeySchema | None, origin: OriginSettings | None, of_rows: bool = False
) -> KeySet:
    """Reads the setting `name`. The checks that need `key` or `origin` are left out without them."""
    given = parent.get(name)
    label = f"{parent.label}.{name}"
    if isinstance(given, str):
        if given == "always" and key and key.names:
            parent.fault(
                name, "`always` is for a cache without a `key`", "give `keys`, `sql`, `python` or `hot`"
            )
        return _WORDS[given]
    if isinstance(given, Section):
        section = given
    else:
        section = Section(parent.nodes[name], label, parent.report, values={"keys": given})
    nodes = section.get("keys", ())
    keys = KeySet(**section.pick("sql", "python", "hot", "idle", "every", "kept", "cutover"))
    if "idle" in section and "hot" not in section:
        section.fault("idle", "`idle` applies only to `hot`", "add `hot`, or remove `idle`")
    binds = set(sql_binds(keys.sql or "", origin))
    if "event_id" in binds and not of_rows:
        problem = "only the key queries of an event with `from` can bind :event_id"
        section.fault("sql", problem, "write the id into the query")
    elif binds - {"as_of", "event_id"}:
        problem = f"a query for keys can bind only :as_of{' and :event_id' if of_rows else ''}"
        section.fault("sql", problem, "write other values into the query")
    if keys.sql and origin and (fault := origin_fault("sql", origin)):
        section.fault("sql", *fault)
    if key:
        for node in nodes:
            for problem, remedy in key_faults(node, key):
                parent.report.add(node.place, f"{label}: {problem}", remedy)
    return replace(keys, keys=tuple(node.as_key() for node in nodes))


def key_faults(node: Node, key: KeySchema) -> Iterator[tuple[str, str]]:
    try:
        key.normalize(node.as_key())
    except InvalidKey as error:
        fields = ", ".join(f"{name}: {kind}" for name, kind in zip(key.names, key.types, strict=True))
        problem = "a key from the environment does not fit" if node.from_environment else str(error)
        yield problem, f"the cache's key is {{{fields}}}" if fields else "write `always` for its one value"
