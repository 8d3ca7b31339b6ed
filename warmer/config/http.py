"""Builds an HTTP loader, and checks its request against the key."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from warmer.config.secrets import Secret
from warmer.config.settings import HttpLoader, NextInBody, OriginSettings, Steps
from warmer.config.shapes import Section
from warmer.config.templates import check_templates
from warmer.keys import KeySchema

_FIELD = re.compile(r"\{((?!\d)\w+)\}")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


def build_http(cache: Section, key: KeySchema | None, origin: OriginSettings | None) -> HttpLoader | None:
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
    headers = _own_headers(options["headers"]) if "headers" in options else {}
    if origin and origin.auth and "authorization" in headers:
        section.fault("headers", "the origin's `auth` sets the Authorization header", "remove it here")
    if text := options.get("as") == "text":
        _check_text(section)
    if key:
        inherited = _origin_templates(cache, origin, key, headers) if origin else {}
        used = check_templates(section, setting, [path], key)
        used |= check_templates(section, "body", _strings(body), key)
        for name, _ in options.get("headers", ()):
            used |= check_templates(options["headers"], name, [headers[name.lower()]], key)
        headers |= inherited
        if (
            key.names
            and not (used or inherited)
            and section.sound("body", "headers")
            and not section.misspelt
        ):
            problem = "the request does not use the key, so every key would get one value"
            remedy = f"put {{{key.names[0]}}} in the path, or in quotes in the body or a header"
            section.fault(setting, problem, remedy)
    return HttpLoader(
        path,
        method,
        body,
        _steps(section) if "select" in options else (),
        headers,
        _next(options.get("next")),
        options.get("redirects") == "all",
        text,
    )


def _check_text(section: Section) -> None:
    if "select" in section:
        section.fault("select", "`select` picks a part of JSON, and `as` is text", "remove one of them")
    if section.get("next", "none") != "none":
        remedy = "set `next: none` for the first page, or use a `python:` loader"
        section.fault("next", "`next` joins lists of JSON, and `as` is text", remedy)


def header_fields(headers: Section) -> dict[str, tuple[str, ...]]:
    """The fields that an origin's headers name, by header. Braces in a secret name nothing."""
    written = {name: value for name, value in headers if not headers.nodes[name].from_environment}
    return {name: tuple(fields) for name, value in written.items() if (fields := _FIELD.findall(value))}


def _own_headers(given: Section) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in given:
        if name.lower() in _FRAMING_HEADERS:
            given.fault(name, f"warmer sets {name} itself", "remove it")
        elif name.lower() in headers:
            given.fault(name, f"{name} is given twice", "keep one")
        headers[name.lower()] = (
            _template(value, _fields_beside(value)) if isinstance(value, Secret) else value.strip()
        )
    return headers


def _fields_beside(secret: Secret) -> list[str]:
    """Those written in the schedule. Braces in a file name nothing."""
    return [name for part in secret.source.template if isinstance(part, str) for name in _FIELD.findall(part)]


def _origin_templates(
    cache: Section, origin: OriginSettings, key: KeySchema, own: Mapping[str, str]
) -> dict[str, str]:
    """The origin's headers that hold a field of this key. Their other braces, as of JSON, are text."""
    templates = {}
    for name, value in origin.headers.items():
        if name.lower() in own:
            continue
        for field in origin.header_fields.get(name, ()):
            if field not in key.names and not cache.misspelt:
                problem = f"the origin's header {name} holds {{{field}}}, which is not a field of the key"
                cache.fault("http", problem, "move the header to `http.headers` of the caches that have it")
        if any(f"{{{field}}}" in value for field in key.names):
            templates[name.lower()] = _template(value, key.names)
    return templates


def _template(value: str, fields: Sequence[str]) -> str:
    if isinstance(value, Secret):
        return Secret.of(value.source, partial(_escaped, fields))
    return _escaped(fields, value)


def _escaped(fields: Sequence[str], value: str) -> str:
    """A template in which every brace is text, except those around these fields."""
    template = value.strip().replace("{", "{{").replace("}", "}}")
    for field in fields:
        template = template.replace("{{" + field + "}}", "{" + field + "}")
    return template


def _next(given: Any) -> Any:
    if isinstance(given, Section):
        return NextInBody(_steps(given), given.get("param")) if "select" in given.values else None
    return given


def _strings(body: Any) -> Iterator[str]:
    if isinstance(body, str):
        yield body
    elif isinstance(body, Mapping | list | tuple):
        for part in body.values() if isinstance(body, Mapping) else body:
            yield from _strings(part)


def _steps(section: Section) -> Steps:
    """`data.items.0`, `$.data.items[0]`, or a list, for names that hold dots."""
    steps = section.get("select")
    if not section.nodes["select"].is_list:
        dotted = re.sub(r"\[(-?[0-9]+)\]", r".\1", steps[0])
        steps = re.sub(r"^\$?\.", "", dotted).split(".")
        if not all(step and step != "*" and "[" not in step for step in steps):
            section.fault("select", "`select` is not a plain path", "write it like data.items.0")
    return tuple(int(step) if re.fullmatch("0|-?[1-9][0-9]{0,8}", step) else step for step in steps)
