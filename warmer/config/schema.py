"""The schedule's JSON Schema, for completion and checks in editors."""

from typing import Any

from warmer.config.table import SCHEDULE


def json_schema() -> dict[str, Any]:
    """Describes one file of a schedule. How settings fit together is left to `load_schedule`."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "warmer schedule",
        **SCHEDULE.schema(),
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}},
    }
