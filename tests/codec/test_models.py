from dataclasses import dataclass
from decimal import Decimal
from ipaddress import IPv4Address

import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    RootModel,
    SecretStr,
    computed_field,
    field_validator,
)

from warmer.codec import make_codec
from warmer.errors import InvalidValue

plain = make_codec()


@dataclass
class Size:
    cm: int


class Item(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    unit_price: Decimal = Field(alias="unitPrice", gt=0)
    sizes: list[Size] = []

    @computed_field
    @property
    def double(self) -> Decimal:
        return self.unit_price * 2


class Imported(BaseModel):
    model_config = ConfigDict(extra="allow")

    cents: int
    tags: list[str]

    @field_validator("cents")
    @classmethod
    def from_euros(cls, value):
        return value * 100

    @field_validator("tags", mode="before")
    @classmethod
    def split(cls, value):
        return value.split(",")


class Shop(BaseModel):
    home: HttpUrl | None = None
    hosts: list[IPv4Address] = []
    stock: list[Item | Imported] = []
    parent: "Shop | None" = None


ITEM = Item(unitPrice=Decimal("1.50"), sizes=[Size(3)])
IMPORTED = Imported(cents=2, tags="a,b", note=["extra"])


@pytest.mark.parametrize(
    "value",
    [
        ITEM,
        IMPORTED,
        Shop(home="https://example.com/a", hosts=["10.0.0.1"], stock=[ITEM, IMPORTED], parent=Shop()),
        RootModel[list[Item]]([ITEM]),
        RootModel[list[Imported]]([IMPORTED]),
    ],
)
def test_models_come_back_equal_whatever_their_aliases_and_validators(value):
    codec = make_codec(type(value))
    payload = codec.encode(value)
    assert codec.decode(payload) == codec.copier(payload)[0]() == value
    assert codec.shape == make_codec(type(value)).shape


def test_a_model_is_stored_by_field_name_without_computed_fields():
    assert plain.decode(make_codec(Item).encode(ITEM)) == {
        "unit_price": Decimal("1.50"),
        "sizes": [{"cm": 3}],
    }


def test_a_row_is_validated_once_by_name_or_alias_and_extra_columns_are_ignored():
    for name in ("unit_price", "unitPrice"):
        assert make_codec(Item).decode(plain.encode({name: 1.5, "other": 1})).unit_price == Decimal("1.5")
    assert (
        make_codec(Imported).decode(plain.encode({"cents": 2, "tags": "a,b", "note": ["extra"]})) == IMPORTED
    )


def test_changing_a_copy_of_a_model_changes_no_other():
    codec = make_codec(tuple[Item, Imported])
    copy, _ = codec.copier(codec.encode((ITEM, IMPORTED)))
    item, imported = copy()
    item.sizes[0].cm = 9
    item.unit_price = Decimal(9)
    imported.note.clear()
    assert copy() == (ITEM, IMPORTED)


def test_a_failed_validation_names_the_field_but_not_its_content():
    with pytest.raises(InvalidValue, match=r"value.unit_price: Item refused it: greater_than") as caught:
        make_codec(Item).encode({"unit_price": -12345})
    assert "12345" not in str(caught.value)


def test_a_secret_is_refused_rather_than_stored_as_stars():
    class Login(BaseModel):
        password: SecretStr

    with pytest.raises(InvalidValue, match=r"value.password: type SecretStr"):
        make_codec(Login).encode(Login(password="hunter2"))


def test_a_model_of_arbitrary_types_is_refused_at_once():
    class Holder(BaseModel, arbitrary_types_allowed=True):
        view: memoryview

    with pytest.raises(InvalidValue, match=r"value.view: type memoryview.*codec"):
        make_codec(Holder)
