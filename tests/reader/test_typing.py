"""Under strict mypy an unused ignore is an error, so each one below proves that its line is refused."""

import subprocess
import sys
from importlib import resources

from tests.support.fleet import ROOT

PROGRAM = """
from dataclasses import dataclass
from typing import Any, assert_type

import warmer
import warmer.testing
from warmer import AsyncCache, Cache, Result, Source


@dataclass
class Product:
    id: int


reader = warmer.Reader("schedules")
products = reader.cache("product", type=Product)
assert_type(products, Cache[Product])
assert_type(products.get(1), Product | None)
assert_type(products.get_many([1]), dict[Any, Product])
assert_type(products.lookup(1).value, Product | None)
assert_type(products.lookup(1).source, Source)
assert_type(products.set(1, warmer.ABSENT), bool)
assert_type(reader.cache("reviews", type=list[Product]).get(1), list[Product] | None)
assert_type(reader.cache("product"), Cache[Any])
products.set(1, "text")  # type: ignore[arg-type]
products.get(1).id  # type: ignore[union-attr]


@reader.cached(ttl="1h")
def find(id: int, *, lang: str = "en") -> Product:
    return Product(id)


assert_type(find(1, lang="de"), Product)
assert_type(find.lookup(1), Result[Product])
assert_type(find.invalidate(id=1), bool)
assert_type(find.clear(), bool)
find("1")  # type: ignore[arg-type]
find()  # type: ignore[call-arg]
find.lookup(1, language="de")  # type: ignore[call-arg]
find.invalidate("1")  # type: ignore[call-overload]
find.invalidate(1, within="30s")
find.clear(soft=True)
reader.cached(name="no ttl")  # type: ignore[call-arg]


@reader.cached(ttl="1h")
async def fetch(id: int) -> list[Product]:
    return []


@reader.cached(ttl="1h")
def search(*words: str, **flags: bool) -> int:
    return 1


@reader.cached(ttl="1h")
def anything(*args: object, **kwargs: object) -> int:
    return 1


@reader.cached(ttl="1h")
def seats(cls: str) -> int:
    return 1


assert_type(search("a", "b", new=True), int)
assert_type(anything(1, a=2), int)
search(1)  # type: ignore[arg-type]
assert_type(seats("economy"), int)


class Shop:
    @reader.cached(ttl="1h", ignore="self")
    def price(self, id: int) -> float:
        return 1.0

    @reader.cached(ttl="1h", ignore="self")
    async def stock(self, id: int) -> int:
        return 1

    @reader.cached(ttl="1h", ignore="cls")
    @classmethod
    def brand(cls, id: int) -> str:
        return ""

    @reader.cached(ttl="1h", ignore="cls")
    @classmethod
    async def motto(cls) -> str:
        return ""

    @reader.cached(ttl="1h")
    @staticmethod
    def tax(id: int) -> bytes:
        return b""

    @reader.cached(ttl="1h")
    @staticmethod
    async def fee() -> bool:
        return True


class Branch(Shop):
    @reader.cached(ttl="1h", ignore="self")
    def search(self, *words: str, **flags: bool) -> int:
        return 1


shop = Branch()
assert_type(shop.price(1), float)
assert_type(shop.search("a", new=True), int)
assert_type(shop.price.lookup(id=1), Result[float])
assert_type(Shop.price(shop, 1), float)
assert_type(Shop.brand(1), str)
assert_type(Branch.brand.lookup(1), Result[str])
assert_type(shop.brand(1), str)
assert_type(Shop.tax(1), bytes)
assert_type(shop.tax.lookup(1), Result[bytes])
shop.price("1")  # type: ignore[arg-type]
shop.price.invalidate()  # type: ignore[call-overload]
Shop.brand("1")  # type: ignore[arg-type]
shop.tax()  # type: ignore[call-arg]


async def main() -> None:
    async with warmer.AsyncReader(redis="redis://127.0.0.1") as reader:
        products = reader.cache("product", type=Product)
        assert_type(products, AsyncCache[Product])
        assert_type(await products.get(1), Product | None)
        assert_type(await products.lookup(1), Result[Product | None])
        products.invalidate(1)  # type: ignore[unused-coroutine]
    assert_type(await fetch(1), list[Product])
    assert_type(await fetch.lookup(1), Result[list[Product]])
    assert_type(await shop.stock(1), int)
    assert_type(await shop.stock.invalidate(1), bool)
    assert_type(await Shop.motto(), str)
    assert_type(await shop.fee(), bool)
    await fetch("1")  # type: ignore[arg-type]
    fetch.invalidate(1)  # type: ignore[unused-coroutine]


with warmer.testing.sandbox() as caches:
    assert_type(caches, warmer.testing.Sandbox)
"""


def test_the_package_says_that_it_is_typed():
    assert resources.files("warmer").joinpath("py.typed").is_file()


def test_strict_mypy_infers_precise_types_and_refuses_wrong_calls(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # Errors inside warmer are for `make lint`; a user's mypy does not show them either.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith("Success"), done.stdout + done.stderr
