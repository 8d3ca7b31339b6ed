"""Durations, rates, sizes and times, as people write them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from warmer.config.settings import FOREVER
from warmer.config.words import Invalid, suggest

_NUMBER = r"(?:(?:[1-9]\d{0,2}(?:[,_]\d{3}){1,5}|\d{1,18})(?:\.\d{1,18})?|\.\d{1,18})"
_SECONDS = {
    word: seconds
    for seconds, words in {
        0.001: "ms msec msecs millis millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
        604800.0: "w wk week weeks",
    }.items()
    for word in words.split()
}
_BYTES = {"": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmg", 1)
    for suffix, base in (("", 1000), ("i", 1024))
}
_OFFSET = r"(?:utc|gmt)?([+-])(\d\d?)(?::?([0-5]\d))?"


def _spelling(value: object) -> str:
    """Lower case, with single spaces. The cut keeps the patterns below cheap, and matches none of them."""
    words = " ".join(str(value).lower().split())
    return words if len(words) <= 100 else "?"


def _number(digits: str) -> float:
    return float(digits.replace(",", ""))


def parse_duration(text: str | float | timedelta) -> float:
    """Seconds, from `90s`, `1h30m`, `1.5h`, `10 minutes`, a bare number or a timedelta."""
    remedy = "write it like 250ms, 90s, 10m, 1h30m or 2d"
    words = _spelling(text)
    part = rf"({_NUMBER}) ?([a-z]+)"
    if isinstance(text, timedelta):
        seconds = text.total_seconds()
    elif isinstance(text, float):
        seconds = text
    elif re.fullmatch(rf"{_NUMBER} ?M", str(text).strip()):
        raise Invalid(text, "could be minutes or months", "write m for minutes, or count in days")
    elif re.fullmatch(_NUMBER, words):
        seconds = _number(words)
    elif re.fullmatch(rf"{part}(?:,? ?(?:and )?{part})*", words):
        parts = [(_number(amount), _SECONDS.get(unit)) for amount, unit in re.findall(part, words)]
        if not all(unit for _, unit in parts):
            raise Invalid(text, "has an unknown unit", "use ms, s, m, h, d or w")
        seconds = round(sum(amount * (unit or 0) for amount, unit in parts), 9)
    else:
        raise Invalid(text, "is not a duration", remedy)
    if not 0 <= seconds <= FOREVER:
        raise Invalid(text, "is not between zero and ten years", remedy)
    return seconds


def format_duration(seconds: float) -> str:
    """A short form in at most two units, such as `250ms`, `1.5s` or `1h30m`."""
    if seconds < 0:
        return "-" + format_duration(-seconds)
    if seconds >= FOREVER:
        return "forever"
    if 0 < seconds < 0.9995:
        return f"{round(seconds * 1000, 2 if seconds < 0.01 else None):g}ms"
    if seconds < 59.95:
        return f"{seconds:.3g}s"
    for large, name, small, small_name in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if seconds >= large - small / 120 or small == 1:
            whole, rest = divmod(round(seconds / small), large // small)
            return f"{whole}{name}" + (f"{rest}{small_name}" if rest else "")
    raise ValueError(f"{seconds} is not a duration")


def parse_rate(text: object) -> float:
    """Calls a second, from `600/min`, `100/10s`, `5 per second` or a bare number."""
    calls = r"(?:calls?|requests?|reqs?|quer(?:y|ies))?"
    pattern = rf"({_NUMBER}) ?(?:[rq]ps|{calls} ?(?:/|per) ?({_NUMBER})? ?([a-z]+))?"
    if match := re.fullmatch(pattern, _spelling(text)):
        amount, period = _number(match[1]), _number(match[2] or "1") * _SECONDS.get(match[3] or "s", 0)
        if amount and period:
            return amount / period
    raise Invalid(text, "is not a rate above zero", "write it like 50/s, 600/min or 100/10s")


def parse_size(text: object) -> int:
    """Bytes, from `64MB`, `1.5 GiB` or a bare number."""
    match = re.fullmatch(rf"({_NUMBER}) ?([kmg]i?|)(?:b|bytes)?", _spelling(text))
    if match and (size := int(_number(match[1]) * _BYTES[match[2]])):
        return size
    raise Invalid(text, "is not a size above zero", "write it like 500KB, 64MB or 1GiB")


def parse_share(text: object) -> float:
    """A fraction, from `10%` or `0.1`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?|\.\d+) ?(%?)", _spelling(text))
    if match and (share := float(match[1]) / (100 if match[2] else 1)) <= 1:
        return share
    raise Invalid(text, "is not a share from 0% to 100%", "write it like 10% or 0.1")


def parse_count(text: object, least: int, most: int) -> int:
    """A whole number. `1.000` is refused, since it is a thousand in much of the world."""
    words = _spelling(text)
    if re.fullmatch(_NUMBER, words) and "." not in words and least <= _number(words) <= most:
        return int(_number(words))
    raise Invalid(text, "is not a whole number in range", f"give one from {least} to {most:,}")


def parse_switch(text: object) -> bool:
    words = _spelling(text)
    if words not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise Invalid(text, "is neither true nor false", "write true or false")
    return words in ("true", "yes", "on", "1")


def _fixed_zone(words: str) -> tzinfo | None:
    if words in ("z", "utc", "gmt"):
        return UTC
    if (match := re.fullmatch(_OFFSET, words)) and int(match[2]) < 24:
        return timezone(int(match[1] + "1") * timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    return None


def parse_zone(text: object) -> tzinfo:
    """A time zone, from an IANA name or a fixed offset."""
    if isinstance(text, tzinfo):
        return text
    if zone := _fixed_zone(_spelling(text)):
        return zone
    import zoneinfo

    name = str(text).strip().replace(" ", "_")
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggest(name, zoneinfo.available_timezones())
        remedy = hint if hint.endswith("?") else "use a name such as Europe/Berlin, or UTC"
        raise Invalid(text, "is not a time zone", remedy) from None


def _read_time(text: object) -> datetime:
    remedy = "write it like 2027-11-11 00:00, or 2027-11-11T00:00:00+08:00"
    day = r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
    clock = r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?([ap]m)? ?(\S*)"
    match = re.fullmatch(rf"{day}(?:[t ]{clock})?", _spelling(text))
    if not match:
        raise Invalid(text, "is not a time with the year first", remedy)
    year, month, date, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    fraction, half, offset = match.groups("")[6:]
    zone = _fixed_zone(offset)
    if offset and not zone:
        raise Invalid(text, "ends in an unknown offset", "use Z or one like +08:00, or set `timezone`")
    if half and 1 <= hour <= 12:
        hour = hour % 12 + (12 if half == "pm" else 0)
    elif half:
        raise Invalid(text, "mixes the 24-hour clock with am or pm", remedy)
    try:
        return datetime(year, month, date, hour, minute, second, int(fraction.ljust(6, "0")[:6]), zone)
    except ValueError:
        raise Invalid(text, "is not on the calendar", remedy) from None


def parse_time(text: str | datetime, zone: tzinfo) -> datetime:
    """An aware time. One without an offset is read in `zone`, and must name exactly one instant there."""
    moment = text if isinstance(text, datetime) else _read_time(text)
    if not 1970 <= moment.year <= 9000:
        raise Invalid(text, "is too far from today", "give a year from 1970 to 9000")
    if moment.tzinfo:
        return moment
    first, second = moment.replace(tzinfo=zone, fold=0), moment.replace(tzinfo=zone, fold=1)
    if first.utcoffset() != second.utcoffset():
        how = "repeats" if first.timestamp() < second.timestamp() else "skips"
        remedy = f"add the offset that you mean, {first:%z} or {second:%z}"
        raise Invalid(text, f"is ambiguous, because a clock change {how} it", remedy)
    return first
