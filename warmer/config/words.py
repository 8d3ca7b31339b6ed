"""Wording that error messages share."""

from collections.abc import Iterable


class Invalid(ValueError):
    """A value that cannot be read. `problem` and `remedy` leave the value out, since it may be a secret."""

    def __init__(self, value: object, problem: str, remedy: str) -> None:
        super().__init__(value, problem, remedy)
        self.value, self.problem, self.remedy = value, problem, remedy

    def __str__(self) -> str:
        return f"{quote(self.value)} {self.problem} ({self.remedy})"


def quote(value: object) -> str:
    """The value as a message may show it: short, printable, and never a URL, which may hold a password."""
    if not isinstance(value, str | int | float | None):
        return f"this {type(value).__name__}"
    text = str(value)
    if "://" in text or ("@" in text and ":" in text):
        return "this URL"
    return repr(text if len(text) <= 60 else text[:57] + "...")


def suggest(word: str, options: Iterable[str]) -> str:
    """A remedy for an unknown name: the nearest option, or else the options themselves."""
    import difflib

    known = {option.lower(): option for option in options}
    if near := difflib.get_close_matches(word.lower()[:200], known, n=1):
        return f"did you mean {known[near[0]]!r}?"
    if not known:
        return "none is defined"
    names = sorted(known.values())
    return "choose from " + ", ".join(names[:25]) + (", ..." if len(names) > 25 else "")
