"""`warmer init` and `warmer schema`: help with writing a schedule."""

import json
import os
import shlex
from importlib import resources
from pathlib import Path

from warmer.cli.common import DEFAULT_SCHEDULE, ScheduleOption, say
from warmer.errors import WarmerError

_YAML_SUFFIXES = (".yaml", ".yml")


def _template(name: str) -> str:
    return resources.files("warmer.cli").joinpath("templates", f"{name}.in").read_text(encoding="utf-8")


def init(schedule: ScheduleOption = DEFAULT_SCHEDULE) -> None:
    """Write a small schedule and its loader. No existing file is changed."""
    is_file = schedule.suffix in _YAML_SUFFIXES
    target = schedule if is_file else schedule / "caches.yaml"
    location = json.dumps(str(schedule), ensure_ascii=False)
    files = {
        target: _template("caches.yaml"),
        Path("tasks/__init__.py"): _template("__init__.py"),
        Path("tasks/loaders.py"): _template("loaders.py"),
        Path("tasks/celery.py"): _template("celery.py").replace("$SCHEDULE", location),
    }
    # A tasks package would hide a tasks.py, and a second schedule file would be merged with the first.
    others = [path for suffix in _YAML_SUFFIXES for path in schedule.glob(f"*{suffix}")]
    taken = sorted({str(path) for path in (*files, *others, Path("tasks.py")) if os.path.lexists(path)})
    if taken:
        raise WarmerError(f"nothing was written, since this is already here: {', '.join(taken)}")
    try:
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise WarmerError(f"cannot write {error.filename}: {error.strerror}") from error
    for path in files:  # only now, so that a closed pipe cannot leave half a project
        say(f"wrote {path}")
    option = "" if schedule == DEFAULT_SCHEDULE else f" -s {shlex.quote(str(schedule))}"
    say(_template("next-steps.txt").replace("$OPTION", option).replace("$SCHEDULE", location))


def schema(schedule: ScheduleOption = DEFAULT_SCHEDULE) -> None:
    """Print the JSON Schema of schedule files, for an editor's completion. It reads no schedule."""
    from warmer.config.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
