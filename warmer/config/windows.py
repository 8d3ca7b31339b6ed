"""Builds an origin's windows."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import Any

from warmer.config.cron import parse_cron
from warmer.config.settings import Window
from warmer.config.shapes import Section
from warmer.config.units import parse_time
from warmer.config.words import Invalid


def start_times(section: Section, zone: tzinfo) -> dict[str, Any]:
    """`timezone`, and `cron` or `at`, of an event or a window."""
    values: dict[str, Any] = {"timezone": section.get("timezone", zone)}
    if "cron" in section and "at" in section:
        section.fault("at", "`cron` and `at` both say when it starts", "keep one")
    for setting, text in section.pick("cron", "at").items():
        try:
            values[setting] = parse_cron(text) if setting == "cron" else parse_time(text, values["timezone"])
        except Invalid as error:
            node = section.nodes[setting]
            echoes = node.from_environment and setting == "cron"
            remedy = "give minute, hour, day, month and weekday" if echoes else error.remedy
            section.fault(setting, f"{node.shown} {error.problem}", remedy)
    return values


def build_windows(origin: Section, zone: tzinfo) -> Iterator[Window]:
    for section in origin.get("windows", ()):
        closed = section.get("closed", False)
        if not ("cron" in section or "at" in section):
            section.lacks("a window has no start", "add `cron` or `at`")
        if closed and "rate" in section:
            section.fault("rate", "a closed window has no rate", "keep `closed` or `rate`")
        elif section.sound("closed") and not (closed or "rate" in section):
            section.lacks("a window changes nothing", "add `closed: true` or a `rate`")
        elif section.sound("closed") and not closed and "lead" in section:
            section.fault("lead", "only a closed window has a `lead`", "remove it")
        values = start_times(section, zone) | section.pick("rate", "lead")
        yield Window(section.get("for", 0.0), closed=closed, place=section.node.place, **values)
