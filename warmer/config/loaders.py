"""Builds a cache's loader, and checks it against the key and the origin."""

from warmer.config.addresses import is_http
from warmer.config.http import build_http
from warmer.config.settings import HttpLoader, OriginSettings, PythonLoader, SqlLoader
from warmer.config.shapes import Section
from warmer.config.statement import sql_binds
from warmer.config.templates import shown_name
from warmer.config.words import suggest
from warmer.keys import KeySchema

SQL_BATCH = 500

Loader = SqlLoader | HttpLoader | PythonLoader


def build_loader(
    section: Section, key: KeySchema | None, origin: OriginSettings | None
) -> tuple[Loader | None, int | None]:
    """The loader and its batch size. `key` is None if it has a fault of its own."""
    kinds = [name for name in ("sql", "http", "python") if name in section]
    if not kinds:
        section.lacks("there is no loader", "add one of `sql`, `http` and `python`")
    elif len(kinds) > 1:
        section.fault(kinds[1], f"`{kinds[0]}` and `{kinds[1]}` are both loaders", "keep one")
    if len(kinds) != 1 or not section.sound(*kinds):
        return None, None
    if "rows" in section and "sql" not in section:
        section.fault("rows", "`rows` applies only to `sql`", "remove it")
    loader: Loader | None
    batch = section.get("batch")
    if "python" in section:
        loader = PythonLoader(section.get("python"))
        if batch and key and not key.names:
            section.fault("batch", "a cache without a `key` has nothing to batch", "remove `batch`")
        return loader, batch
    if "http" in section:
        loader = build_http(section, key, origin)
    else:
        loader = SqlLoader(section.get("sql"), many=section.get("rows") == "many")
        binds = sql_binds(loader.query, origin)
        if key:
            _check_binds(section, binds, key)
        if "keys" in binds:
            return loader, batch or SQL_BATCH
    if batch:
        section.fault("batch", "this loader takes one key a call", "remove `batch`, or use SQL with IN :keys")
    return loader, None


def origin_fault(kind: str, origin: OriginSettings) -> tuple[str, str] | None:
    """The problem and remedy if an `sql` or `http` setting cannot run on this origin."""
    needs = "an http:// or https:// URL" if kind == "http" else "a database URL"
    if origin.url is None:
        return (
            f"`{kind}` needs {needs}, and the origin {origin.name!r} has none",
            "name an origin with a `url`",
        )
    if is_http(origin.url) != (kind == "http"):
        return (
            f"`{kind}` needs {needs}, and the origin {origin.name!r} has another kind",
            "name another origin",
        )
    return None


def _check_binds(section: Section, binds: list[str], key: KeySchema) -> None:
    fields = [name for name in binds if name in key.names]
    known = [*(("keys", *key.names) if key.names else ()), "as_of"]
    if reserved := {"keys", "as_of"}.intersection(key.names):
        section.fault("key", f"in SQL, :{min(reserved)} has a meaning of its own", "rename the key field")
    elif unknown := [name for name in binds if name not in known]:
        for name in unknown if not section.misspelt else ():
            remedy = suggest(f":{name}", [f":{each}" for each in known]) if key.names else "declare a `key`"
            section.fault(
                "sql", f"the query binds {shown_name(section, 'sql', ':' + name)}, an unknown name", remedy
            )
    elif "keys" in binds and fields:
        section.fault(
            "sql", f"the query binds both :keys and :{fields[0]}", "use :keys alone, or only fields"
        )
    elif key.names and "keys" not in binds and not fields:
        remedy = f"add WHERE {key.names[0]} = :{key.names[0]}, or IN :keys"
        section.fault("sql", "the query does not use the key, so every key would get one value", remedy)
