"""An app written for 0.1.0, which both releases run unchanged. Every load shows at the test's origin."""

import enum
import functools
import json
import os
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener
from uuid import UUID

import pydantic

import warmer

reader = warmer.Reader("schedules")
cache = reader.cache

_opener = build_opener(ProxyHandler({}))


def fetch(*steps):
    path = "".join(f"/{quote(str(step), safe='')}" for step in steps)
    try:
        with _opener.open(os.environ["API_URL"] + path, timeout=30) as reply:
            return json.load(reply)
    except HTTPError as error:
        if error.code == 404:
            return warmer.ABSENT
        raise ConnectionError(f"the origin answered {error.code}") from None


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass
class Product:
    id: int
    name: str


@dataclass
class Parcel:
    label: str
    size: Size
    contents: list[Product]
    sent: date | None = None


class Invoice(pydantic.BaseModel):
    label: str
    total: Decimal
    issued: datetime
    lines: dict[str, int] = {}


# The schedule's loaders


def ranking(region, day):
    return fetch("ranking", region, day)


async def squares(ids):
    return {n: [n * n, fetch("squares", n)] for n in ids if n > 0}


def invoice(id):
    return Invoice(label=fetch("invoice", id), total=Decimal("9.90"), issued=datetime(2030, 1, 2, tzinfo=UTC))


def image(id):
    return fetch("image", id), random.Random(id).randbytes(50_000)


def price(id):
    ahead = warmer.context().as_of - datetime.now(UTC)
    if ahead > timedelta(hours=12):
        return "the price after the hold"  # not counted: 0.1.0 stages it at more times than it must
    return fetch("price", id, "staged" if ahead > timedelta(seconds=0.1) else "present")


def featured():
    return fetch("featured")


# Cached functions


@reader.cached(ttl="30d", tags=["note:{id}"])
def note(id: int) -> str:
    return fetch("note", id)


@reader.cached(ttl="30d")
async def forecast(city: str, days: int = 3) -> str:
    return fetch("forecast", city, days)


@reader.cached(ttl="30d")
def untyped(first, second=None):
    return fetch("untyped", repr(first), repr(second))


@reader.cached(ttl="30d")
async def untyped_async(first):
    return fetch("untyped_async", repr(first))


@reader.cached(ttl="30d")
def scalars(id: UUID, day: date, on: bool, ratio: float, amount: Decimal, raw: bytes, at: datetime) -> str:
    return fetch("scalars", id, day, on, ratio, amount, raw, at)


@reader.cached(ttl="30d")
def search(filters: dict[str, int], ids: list[int], pair: tuple[int, str], *, page: int | None = None) -> str:
    return fetch("search", sorted(filters.items()), ids, pair, page)


@reader.cached(ttl="30d")
def parcel(size: Size = Size.SMALL) -> Parcel:
    return Parcel(fetch("parcel", size.value), size, [Product(1, "Tea")], date(2030, 1, 2))


@reader.cached(ttl="30d", version="2")
def invoices(id: int) -> list[Invoice]:
    return [invoice(id)]


@reader.cached(ttl="30d")
def assorted():
    return fetch("assorted"), {1, 2}, frozenset([3]), 2**70, UUID(int=7), timedelta(days=1), {(1, 2): b"\0"}


@reader.cached(ttl="30d")
def nothing(id: int) -> str | None:
    fetch("nothing", id)


@reader.cached(ttl="30d", name="top-sellers", keep={"keys": ["eu", "us"]})
def top_sellers(region: str) -> str:
    return fetch("top", region)


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@reader.cached(ttl="30d")
@traced
def wrapped(id: int, lang: str = "en") -> str:
    return fetch("wrapped", id, lang)


@traced
@reader.cached(ttl="30d")
def wrapped_outside(id: int) -> str:
    return fetch("wrapped_outside", id)


class Billing:
    @reader.cached(ttl="30d", ignore="self")
    def plan(self, tenant: str) -> str:
        return fetch("plan", tenant)

    @reader.cached(ttl="30d", ignore="cls")
    @classmethod
    def currencies(cls, region: str) -> str:
        return fetch("currencies", region)


@reader.cached(ttl="1h")
def framed(id: int) -> str:
    return f"[{note(id)}]"
