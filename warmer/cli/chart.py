"""A step function as a bar chart of text."""

import math
from collections.abc import Iterable, Sequence

_BLOCKS = " ▁▂▃▄▅▆▇█"


def peaks(steps: Iterable[tuple[float, float, float]], since: float, until: float, width: int) -> list[float]:
    """The highest value in each column, so that a spike of seconds still shows in a chart of days."""
    found, scale = [0.0] * width, width / (until - since)
    for begin, end, value in steps:
        for column in range(int((begin - since) * scale), min(width, math.ceil((end - since) * scale))):
            found[column] = max(found[column], value)
    return found


def bars(values: Sequence[float], top: float, height: int) -> list[str]:
    """Rows from the top. Anything above zero gets a mark; the empty part of the top row marks `top`."""
    levels = [max(1, round(value / top * height * 8)) if value > 0 else 0 for value in values]
    rows = ["".join(_BLOCKS[min(8, max(0, level - 8 * row))] for level in levels) for row in range(height)]
    return [rows[-1].replace(" ", "╌"), *reversed(rows[:-1])]


def axis(labels: Sequence[str], width: int) -> str:
    """Three labels, at the left, middle and right; the middle one only if there is room."""
    left, middle, right = labels
    gap = width - len(left) - len(right)
    return left + (middle if gap > len(middle) + 3 else " ").center(gap) + right
