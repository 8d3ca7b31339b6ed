"""`${NAME}` and `${file:PATH}` in a schedule's values."""

import os
import re

from warmer.config.nodes import Node, Report
from warmer.config.secrets import File
from warmer.config.words import Invalid, quote

_INSIDE = r"(?:(?!\$\{)[^}])"
_VARIABLE = re.compile(
    rf"\$\$\{{|\$\{{(?:(?:([A-Za-z_][A-Za-z0-9_]*)|file:({_INSIDE}+?))(?::-({_INSIDE}*))?\}})?"
)


def substitute(written: str, place: str, report: Report) -> Node:
    template: list[str | File] = []
    texts: list[str] = []
    reported, at = False, 0
    for match in _VARIABLE.finditer(written):
        try:
            part, text = _read(match)
        except Invalid as error:
            report.add(place, error.problem, error.remedy)
            part, text, reported = "", "", True
        before, at = written[at : match.start()], match.end()
        template += before, part
        texts += before, text
    files = (*template, written[at:]) if any(isinstance(part, File) for part in template) else None
    return Node("".join(texts) + written[at:], place, written=written, reported=reported, template=files)


def _read(match: re.Match[str]) -> tuple[str | File, str]:
    """What stands for a variable in a template, and its text now."""
    name, path, default = match.groups()
    if path is not None:
        file = File(os.path.abspath(os.path.expanduser(path.strip())), default)
        return file, _content(file, path)
    if match[0] == "$${":
        return "${", "${"
    if name is None:
        remedy = "write ${NAME}, ${NAME:-default}, ${file:PATH}, or $${ for a literal"
        raise Invalid(None, "${ starts no variable", remedy)
    if default is None and name not in os.environ:
        remedy = f"set it, or write ${{{name}:-default}}"
        raise Invalid(None, f"the environment variable {name} is not set", remedy)
    text = os.environ.get(name) or default or ""
    return text, text


def _content(file: File, path: str) -> str:
    try:
        content = file.read()
    except Invalid as error:
        raise Invalid(None, f"the file {_shown(path)} {error.problem}", error.remedy) from None
    if content.strip():
        return content
    if file.default is None:
        remedy = "write the value into it, or end the variable with :-default"
        raise Invalid(None, f"the file {_shown(path)} is empty", remedy)
    return file.default


def _shown(path: str) -> str:
    return repr(path) if ":" not in path and len(path) < 300 else quote(path)
