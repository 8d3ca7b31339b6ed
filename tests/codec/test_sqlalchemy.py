import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

import pydantic
import pytest
import sqlmodel
from sqlalchemy import JSON, ForeignKey, Row, create_engine, func, inspect, select
from sqlalchemy.ext.mutable import MutableDict
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, Session, mapped_column, relationship
from sqlalchemy.orm.exc import DetachedInstanceError

from warmer.codec import make_codec
from warmer.errors import InvalidValue


class Base(DeclarativeBase):
    pass


class Kind(enum.Enum):
    TEA = 1


class Brand(Base):
    __tablename__ = "brands"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    options = mapped_column(MutableDict.as_mutable(JSON))
    products: Mapped[list["Product"]] = relationship(back_populates="brand")


class Product(Base):
    __tablename__ = "products"
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[Kind]
    brand_id = mapped_column(ForeignKey("brands.id"))
    brand: Mapped[Brand] = relationship(back_populates="products")


class Note(MappedAsDataclass, Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)


class Table(sqlmodel.SQLModel, registry=Base.registry):
    pass


class Team(Table, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    name: str
    players: list["Player"] = sqlmodel.Relationship(back_populates="team")


class Player(Table, table=True):
    id: int | None = sqlmodel.Field(default=None, primary_key=True)
    team_id: int | None = sqlmodel.Field(default=None, foreign_key="team.id")
    team: Team | None = sqlmodel.Relationship(back_populates="players")


class TeamName(sqlmodel.SQLModel):
    name: str


class ProductOut(pydantic.BaseModel, from_attributes=True):
    kind: Kind


class BrandOut(pydantic.BaseModel, from_attributes=True):
    name: str
    products: list[ProductOut]


class Named(pydantic.BaseModel):
    name: str


@dataclasses.dataclass
class Label:
    id: int
    name: str


class Total(NamedTuple):
    name: str
    total: int


@pytest.fixture
def session():
    engine = create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        session.add(Brand(id=1, name="Leaf", options={"a": 1}, products=[Product(id=7, kind=Kind.TEA)]))
        session.add_all([Note(id=1), Team(id=1, name="Reds", players=[Player(id=2)])])
        session.commit()
        session.expunge_all()
        yield session
    engine.dispose()


def hits(annotation, value):
    codec = make_codec(annotation)
    payload = codec.encode(value)
    copy, _ = codec.copier(payload)
    return [codec.decode(payload), copy(), copy()]


@pytest.mark.parametrize("annotation", [None, Sequence[Row], list[tuple[int, int]]])
def test_a_row_is_still_read_by_name_and_by_index(session, annotation):
    rows = session.execute(select(Product.id, Product.kind)).all()
    for (row,) in hits(annotation, rows):
        assert (type(row), row, row.id, row[1], row._mapping["kind"]) == (Row, rows[0], 7, Kind.TEA, Kind.TEA)


def test_a_row_mapping_is_kept(session):
    row = session.execute(select(Brand.id, Brand.name)).mappings().one()
    assert [(type(hit), hit) for hit in hits(None, row)] == [(type(row), {"id": 1, "name": "Leaf"})] * 3


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [(Label, Label(1, "Leaf")), (Named, Named(name="Leaf")), (TeamName, TeamName(name="Leaf"))],
)
def test_rows_become_the_annotated_record(session, annotation, expected):
    query = select(Brand.id, Brand.name)
    for rows in (session.execute(query), session.execute(query).mappings().all()):
        assert hits(list[annotation], rows) == [[expected]] * 3


def test_a_row_fills_a_tuple_by_position(session):
    row = session.execute(select(Brand.name, func.count())).one()
    assert hits(Total, row)[0].total == 1
    assert hits(tuple[Kind, int], session.execute(select(Product.kind, Product.id)).one())[0] == (Kind.TEA, 7)


def test_an_instance_becomes_the_model_that_reads_its_attributes(session):
    expected = BrandOut(name="Leaf", products=[ProductOut(kind=Kind.TEA)])
    assert hits(list[BrandOut], session.scalars(select(Brand))) == [[expected]] * 3
    assert hits(pydantic.RootModel[list[BrandOut]], [session.get(Brand, 1)])[0].root == [expected]
    assert hits(TeamName, session.get(Team, 1)) == [TeamName(name="Reds")] * 3
    assert b"options" not in make_codec(BrandOut).encode(session.get(Brand, 1))


def test_a_union_that_names_an_instance_s_class_keeps_it(session):
    assert type(hits(list[TeamName] | list[Team], [session.get(Team, 1)])[0][0]) is Team
    assert type(hits(dict[int, BrandOut] | dict[int, Brand], {1: session.get(Brand, 1)})[0][1]) is Brand


def test_the_advice_for_a_model_that_reads_no_attributes_works(session):
    class Reading(Named, from_attributes=True):
        pass

    with pytest.raises(InvalidValue, match="set from_attributes=True"):
        make_codec(Named).encode(session.get(Brand, 1))
    assert hits(Reading, session.get(Brand, 1))[0] == Reading(name="Leaf")


@pytest.mark.parametrize("annotation", [None, Brand | None])
def test_an_instance_comes_back_detached_with_the_relations_that_were_loaded(session, annotation):
    brand = session.get(Brand, 1)
    assert brand.products[0].brand is brand
    for hit in hits(annotation, brand):
        assert (hit.name, hit.options, inspect(hit).detached) == ("Leaf", {"a": 1}, True)
        assert (hit.products[0].kind, hit.products[0].brand) == (Kind.TEA, hit)
        hit.products.clear()


def test_a_dataclass_that_is_mapped_comes_back_too(session):
    assert hits(Note, session.get(Note, 1)) == [Note(id=1)] * 3


@pytest.mark.parametrize(("cls", "relation"), [(Brand, "products"), (Team, "players")])
def test_a_relation_that_was_not_loaded_raises_until_the_instance_has_a_session(session, cls, relation):
    hit = hits(cls, session.get(cls, 1))[1]
    session.expunge_all()
    with pytest.raises(DetachedInstanceError):
        getattr(hit, relation)
    hit = session.merge(hit, load=False)
    assert not session.dirty and len(getattr(hit, relation)) == 1
    hit.name = "Changed"
    session.commit()
    assert session.scalar(select(cls.name)) == "Changed"


def test_a_mutable_column_is_still_tracked(session):
    hit = hits(Brand, session.get(Brand, 1))[0]
    hit.options["b"] = 2
    assert inspect(hit).modified


def test_an_expired_instance_is_refreshed_or_refused_with_advice_that_works(session):
    brand = session.get(Brand, 1)
    session.commit()
    assert hits(Brand, brand)[0].name == "Leaf"
    session.commit()
    session.close()
    with pytest.raises(InvalidValue, match="refresh it before its session closes"):
        make_codec(Brand).encode(brand)
    session.add(brand)
    session.refresh(brand)
    session.close()
    assert hits(Brand, brand)[0].name == "Leaf"


@pytest.mark.parametrize("annotation", [None, Team])
def test_a_sqlmodel_table_keeps_its_loaded_relations(session, annotation):
    team = session.get(Team, 1)
    assert team.players
    for hit in hits(annotation, team):
        assert (hit.model_dump(), hit.players[0].id) == ({"id": 1, "name": "Reds"}, 2)


def test_a_sqlmodel_table_by_itself_is_stored_as_its_fields(session):
    codec = make_codec(Team)
    payload = codec.encode(session.get(Team, 1))
    assert codec.shape == "Team{id:int|None,name:str}"
    assert make_codec().decode(payload) == {"id": 1, "name": "Reds", "$exact": True}
    assert inspect(codec.decode(codec.encode(Team(name="New")))).transient
