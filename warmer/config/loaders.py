"""Builds a cache's loader, and checks it against the key and the origin."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from warmer.config.addresses import is_http
from warmer.config.settings import HttpLoader, OriginSettings, PythonLoader, SqlLoader
from warmer.config.shapes import Section
from warmer.config.statement import sql_binds
from warmer.config.words import quote, suggest
from warmer.keys import KeySchema, template_fields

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
        loader = _http(section, key)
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


def _name(section: Section, setting: str, word: str) -> str:
    return "a name from the environment" if section.nodes[setting].from_environment else quote(word)


def _check_binds(section: Section, binds: list[str], key: KeySchema) -> None:
    fields = [name for name in binds if name in key.names]
    known = [*(("keys", *key.names) if key.names else ()), "as_of"]
    if reserved := {"keys", "as_of"}.intersection(key.names):
        section.fault("key", f"in SQL, :{min(reserved)} has a meaning of its own", "rename the key field")
    elif unknown := [name for name in binds if name not in known]:
        for name in unknown if not section.misspelt else ():
            remedy = suggest(f":{name}", [f":{each}" for each in known]) if key.names else "declare a `key`"
            section.fault(
                "sql", f"the query binds {_name(section, 'sql', ':' + name)}, an unknown name", remedy
            )
    elif "keys" in binds and fields:
        section.fault(
            "sql", f"the query binds both :keys and :{fields[0]}", "use :keys alone, or only fields"
        )
    elif key.names and "keys" not in binds and not fields:
        remedy = f"add WHERE {key.names[0]} = :{key.names[0]}, or IN :keys"
        section.fault("sql", "the query does not use the key, so every key would get one value", remedy)


def check_templates(section: Section, setting: str, templates: Iterable[str], key: KeySchema) -> bool:
    """Reports templates that name anything but key fields. Returns whether any has a placeholder."""
    used = False
    for template in templates:
        try:
            names = template_fields(template)
        except ValueError:
            problem = f"`{setting}` has a malformed template"
            section.fault(setting, problem, "write fields as {id}, and a literal brace as {{ or }}")
            return True
        used |= bool(names)
        for name in names:
            if name not in key.names and not section.misspelt:
                problem = (
                    f"`{setting}` holds {_name(section, setting, name)}, which is not a field of the key"
                )
                section.fault(setting, problem, suggest(name, key.names) if key.names else "declare a `key`")
    return used


def _strings(body: Any) -> Iterator[str]:
    if isinstance(body, str):
        yield body
    elif isinstance(body, Mapping | list | tuple):
        for part in body.values() if isinstance(body, Mapping) else body:
            yield from _strings(part)


def _http(cache: Section, key: KeySchema | None) -> HttpLoader | None:
    given = cache.get("http")
    section, setting = (given, "path") if isinstance(given, Section) else (cache, "http")
    options = given.values if isinstance(given, Section) else {"path": given}
    if "path" not in options:
        return None
    path, body = options["path"], options.get("body")
    if not re.match(r"/(?![/\\])|\?", path) or "://" in path.partition("?")[0]:
        remedy = "start it with one /, and put the host in the origin's `url`"
        section.fault(setting, f"`{setting}` must be a path, and cannot name a host", remedy)
    elif re.search(r"[#\x00-\x1f\x7f]", path):
        section.fault(
            setting, "the path holds a # or a line break", "keep it on one line, and write # as %23"
        )
    method = options.get("method", "GET" if body is None else "POST")
    if body is not None and method == "GET":
        section.fault("method", "a GET request takes no `body`", "use POST")
    if key:
        used = check_templates(section, setting, [path], key)
        used |= check_templates(section, "body", _strings(body), key)
        if key.names and not used and section.sound("body") and not section.misspelt:
            problem = "the request does not use the key, so every key would get one value"
            section.fault(setting, problem, f"put {{{key.names[0]}}} in the path, or in quotes in the body")
    return HttpLoader(path, method, body, _steps(section) if "select" in options else ())


def _steps(http: Section) -> tuple[str | int, ...]:
    """`data.items.0`, `$.data.items[0]`, or a list, for names that hold dots."""
    steps = http.get("select")
    if not http.nodes["select"].is_list:
        dotted = re.sub(r"\[(-?[0-9]+)\]", r".\1", steps[0])
        steps = re.sub(r"^\$?\.", "", dotted).split(".")
        if not all(step and step != "*" and "[" not in step for step in steps):
            http.fault("select", "`select` is not a plain path", "write it like data.items.0")
    return tuple(int(step) if re.fullmatch("0|-?[1-9][0-9]{0,8}", step) else step for step in steps)
