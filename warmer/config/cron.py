"""Checks cron lines without croniter, which a reader must not import.

Terms that croniter would read differently from cron, such as `5-5`, are rewritten as plain lists.
"""

import re
from typing import NamedTuple

from warmer.config.words import Invalid

_FORM = 'give minute, hour, day, month and weekday, as in "30 6 * * mon-fri"'
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_AREAS = "Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Etc|Europe|Indian|Pacific|US"
_ZONE = re.compile(
    rf"""\b(?:(?:CRON_)?TZ=["']?([\w/+:-]{{1,64}})|(UTC|GMT|(?:{_AREAS})/[\w/+-]{{1,48}})(?!\S))""",
    re.IGNORECASE | re.ASCII,
)
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    words: str = ""


_MINUTE, _HOUR, _DAY = _Field("minute", 0, 59), _Field("hour", 0, 23), _Field("day", 1, 31)
_MONTH = _Field(
    "month", 1, 12, "january february march april may june july august september october november december"
)
_WEEKDAY = _Field("weekday", 0, 7, "sunday monday tuesday wednesday thursday friday saturday")


class _Refused(Exception):
    """Its arguments are a problem and a remedy."""


def parse_cron(text: object) -> str:
    """The five-field line that croniter is to run."""
    if zone := _ZONE.search(str(text)):
        remedy = f"take it out of the line, and set `timezone: {zone[1] or zone[2]}` beside it"
        raise Invalid(text, "names a time zone", remedy)
    line = " ".join(str(text).lower().split())
    try:
        return _line(_ALIASES.get(line, line).split())
    except _Refused as error:
        raise Invalid(text, *error.args) from None


def _line(fields: list[str]) -> str:
    if len(fields) in (6, 7):
        try:
            _terms(fields[0], _MINUTE)  # seconds have the same range
            remedy = f'if the first is seconds, write "{_line(fields[1:6])}"'
        except _Refused:
            remedy = _FORM
        raise _Refused(f"has {len(fields)} fields, and cron has five", remedy)
    if len(fields) != 5:
        raise _Refused("is not a cron line of five fields", _FORM)
    minute, hour, day, month, weekday = fields
    day, days = _days("*" if day == "?" else day)
    month, months = _terms(month, _MONTH)
    weekday = _weekdays("*" if weekday == "?" else weekday)
    if min(days) > max(_LONGEST_MONTHS[number - 1] for number in months):
        raise _Refused("names a date that never comes", "use L for the last day of a month")
    if "*" not in (day, weekday) and ("w" in day or re.search("[#L]", weekday)):
        raise _Refused("combines W, # or L with both a day and a weekday", "make one of the two *")
    return " ".join((_terms(minute, _MINUTE)[0], _terms(hour, _HOUR)[0], day, month, weekday))


def _days(text: str) -> tuple[str, set[int]]:
    if nearest := re.fullmatch(r"([0-9]+)w", text):
        return f"{_value(nearest[1], _DAY)}w", {_value(nearest[1], _DAY)}
    terms = text.split(",")
    if "l" not in terms:
        return _terms(text, _DAY)
    others = [_terms(term, _DAY)[0] for term in terms if term != "l"]
    return "*" if "*" in others else ",".join([*others, "L"]), {28}


def _weekdays(text: str) -> str:
    if not re.search("[#l]", text):
        return _terms(text, _WEEKDAY)[0]
    terms = []
    for term in text.split(","):
        if nth := re.fullmatch(r"(\w+)#([1-5])", term):
            terms.append(f"{_value(nth[1], _WEEKDAY) % 7}#{nth[2]}")
        elif last := re.fullmatch(r"l(\w+)|(\w+)l", term):
            terms.append(f"L{_value(last[1] or last[2], _WEEKDAY) % 7}")
        else:
            remedy = "write fri#3 for the third Friday or L5 for the last, with no plain weekday beside it"
            raise _Refused("has a weekday that cannot be read", remedy)
    return ",".join(terms)


def _terms(text: str, field: _Field) -> tuple[str, set[int]]:
    terms = [_term(term, field) for term in dict.fromkeys(text.split(","))]
    spellings = [spelling for spelling, _ in terms]
    return "*" if "*" in spellings else ",".join(spellings), {each for _, values in terms for each in values}


def _term(term: str, field: _Field) -> tuple[str, list[int]]:
    if re.match(r"[hr](?![a-z])", term):
        raise _Refused(
            "uses H or R, on which processes would disagree", "pick a time; `lead` spreads the load"
        )
    match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([0-9]{1,9}))?", term)
    if not match:
        raise _Refused(f"has a {field.name} field that cannot be read", "use forms like 5, 1-5, */15 or 1,15")
    first, last, step = match[1], match[2], int(match[3] or 1)
    size = 7 if field is _WEEKDAY else field.high - field.low + 1
    if not 1 <= step <= size:
        remedy = f"a step counts within its own field, so give 1 to {size}"
        raise _Refused(f"has a step that the {field.name} field cannot take", remedy)
    low = _value(first, field) if first else field.low
    high = _value(last, field) if last else low if first and not match[3] else field.high
    span = range(low, high + 1 if low <= high else high + size + 1, step)
    values = list(dict.fromkeys((value - field.low) % size + field.low for value in span))
    if first is None:
        return "*" if step == 1 else f"*/{step}", values
    if last and low < high < field.low + size:
        return f"{low}-{high}" + (f"/{step}" if step > 1 else ""), values
    return ",".join(map(str, values)), values


def _value(word: str, field: _Field) -> int:
    for number, name in enumerate(field.words.split(), field.low):
        if len(word) >= 3 and name.startswith(word):
            return number
    if re.fullmatch("[0-9]{1,4}", word) and field.low <= int(word) <= field.high:
        return int(word)
    remedy = f"give {field.low} to {field.high}" + (", or a name" if field.words else "")
    raise _Refused(f"is out of range in its {field.name} field", remedy)
