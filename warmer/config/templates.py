"""Checks the names that a setting's text holds against the key."""

from collections.abc import Iterable

from warmer.config.shapes import Section
from warmer.config.words import quote, suggest
from warmer.keys import KeySchema, template_fields


def shown_name(section: Section, setting: str, word: str) -> str:
    return "a name from the environment" if section.nodes[setting].from_environment else quote(word)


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
                    f"`{setting}` holds {shown_name(section, setting, name)}, which is not a field of the key"
                )
                section.fault(setting, problem, suggest(name, key.names) if key.names else "declare a `key`")
    return used
