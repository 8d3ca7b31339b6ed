"""Finds a schedule's files and merges them into one mapping."""

from pathlib import Path

from warmer.config.documents import Composer
from warmer.config.nodes import Node, Report
from warmer.config.words import quote

MAX_BYTES = 1_000_000
MAX_FILES = 1_000


def read_files(path: Path, report: Report) -> Node:
    """Raises if a file cannot be read at all, since the rest would then show faults that are not real."""
    composer = Composer(report)
    documents: list[Node] = []
    room, complete = MAX_BYTES, True
    try:
        files = schedule_files(path)
        if not 0 < len(files) <= MAX_FILES:
            problem = f"the folder has {len(files):,} .yaml or .yml files"
            report.add(str(path), problem, f"a schedule has 1 to {MAX_FILES:,}; `warmer init` writes one")
            report.raise_faults()
        for file in files:
            with file.open("rb") as stream:
                content = stream.read(room + 1)
            room -= len(content)
            if room < 0:
                remedy = "give long lists of keys by `sql` or `python`"
                report.add(str(file), f"the schedule is larger than {MAX_BYTES:,} bytes", remedy)
                report.raise_faults()
            found = composer.documents(str(file), content)
            complete &= found is not None
            documents += found or ()
    except OSError as error:
        remedy = "name a schedule with --schedule or WARMER_SCHEDULE, or write one with `warmer init`"
        report.add(str(error.filename or path), f"the schedule cannot be read: {error.strerror}", remedy)
        complete = False
    if complete and all(document.is_empty for document in documents):
        report.add(str(path), "the schedule is empty", "declare `caches`; `warmer init` writes an example")
        complete = False
    if not complete:
        report.raise_faults()
    return Node(_merge(documents, report), str(path))


def schedule_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.iterdir()
        if file.suffix.lower() in (".yaml", ".yml") and file.name[0] not in ".#~" and not file.is_dir()
    )


def _merge(documents: list[Node], report: Report) -> dict[str, Node]:
    merged: dict[str, Node] = {}

    def put(target: dict[str, Node], name: str, node: Node) -> None:
        if (first := target.setdefault(name, node)) is not node:
            problem = f"{quote(name)} is given twice, here and at {first.place}"
            report.add(node.place, problem, "remove or rename one")

    for document in documents:
        if not document.is_mapping:
            if not document.is_empty:
                remedy = "start with a line such as `caches:`"
                report.add(document.place, "a schedule file must be a mapping of settings", remedy)
            continue
        for name, node in document.entries().items():
            if name.startswith("x-") or (node.plain and node.is_empty and name in merged):
                continue
            if name in merged and merged[name].plain and merged[name].is_empty:
                del merged[name]
            if name == "imports":
                merged.setdefault(name, Node([], node.place)).value.extend(
                    () if node.is_empty else node.items()
                )
            elif name in ("origins", "caches", "events") and node.is_mapping:
                section = merged.setdefault(name, Node({}, node.place))
                for entry, child in node.entries().items() if section.is_mapping else ():
                    put(section.value, entry, child)
            else:
                put(merged, name, node)
    return merged
