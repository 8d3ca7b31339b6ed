from collections import deque
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import msgspec
import pydantic
import pytest
from markupsafe import Markup

from warmer.cli.printable import printable


class Model(pydantic.BaseModel):
    raw: bytes
    link: pydantic.HttpUrl


class Struct(msgspec.Struct, array_like=True, omit_defaults=True):
    count: int = 1


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ([b"\xff\xfe", {b"\xff": bytearray(b"\xfb")}], ["__4=", {"_w==": "-w=="}]),
        ((float("nan"), float("-inf"), 1.5, 2**80), ["NaN", "-Infinity", 1.5, 2**80]),
        (deque([Decimal("1.10"), UUID(int=0)]), ["1.10", "00000000-0000-0000-0000-000000000000"]),
        ({date(2026, 1, 2): datetime(2026, 1, 2, tzinfo=UTC)}, {"2026-01-02": "2026-01-02T00:00:00Z"}),
        ({(1, True): {Markup("<b>")}, None: Path("a")}, {"1,true": ["<b>"], "None": "a"}),
        (Model(raw=b"\xff", link="http://localhost"), {"raw": "_w==", "link": "http://localhost/"}),
        (Struct(), {"count": 1}),
        ({"odd": 1j}, {"odd": "1j"}),
    ],
)
def test_every_kind_of_value_has_its_json(value, printed):
    assert printable(value) == printed
