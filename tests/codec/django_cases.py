"""Run by test_django.py, in a process of their own."""

import copy
import tempfile
from collections.abc import Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import django
import pydantic
import pytest
from django.conf import settings
from django.core.files.base import ContentFile
from django.db import connection, models
from django.db.models import Count, Prefetch, QuerySet
from django.http import QueryDict
from django.template import Context, Engine
from django.test.utils import CaptureQueriesContext
from django.urls import path
from django.utils import translation
from django.utils.functional import cached_property

import warmer
from warmer.codec import make_codec
from warmer.errors import InvalidValue
from warmer.keys import SignatureKeys

FOLDER = tempfile.TemporaryDirectory()
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{FOLDER.name}/shop.db"}},
    INSTALLED_APPS=["django.contrib.contenttypes", "tests.codec"],
    MEDIA_ROOT=FOLDER.name,
    MEDIA_URL="/media/",
    ROOT_URLCONF=__name__,
)
django.setup()

from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation  # noqa: E402
from django.contrib.contenttypes.models import ContentType  # noqa: E402
from rest_framework import serializers  # noqa: E402

urlpatterns = [path("brands/<pk>", lambda request: None, name="brand-detail")]


class PathField(models.TextField):
    def to_python(self, value):
        return PurePosixPath(value)

    def from_db_value(self, value, expression, connection):
        return PurePosixPath(value)

    def get_prep_value(self, value):
        return str(value)


class Model(models.Model):
    class Meta:
        abstract = True
        app_label = "codec"


class Comment(Model):
    content_type = models.ForeignKey(ContentType, models.CASCADE)
    object_id = models.IntegerField()
    subject = GenericForeignKey()


class Brand(Model):
    name = models.TextField()
    folder = PathField(default="a/b")
    comments = GenericRelation(Comment)


class Tag(Model):
    name = models.TextField()


class Product(Model):
    class Status(models.TextChoices):
        DRAFT = "draft"

    name = models.TextField()
    status = models.TextField(choices=Status, default=Status.DRAFT)
    photo = models.FileField(default="tea.png")
    brand = models.ForeignKey(Brand, models.CASCADE, null=True)
    tags = models.ManyToManyField(Tag)

    @cached_property
    def siblings(self):
        return Product.objects.filter(brand=self.brand_id)


class Helper:
    def __init__(self, product):
        self.product = product


class Offer(Product):
    class Meta(Model.Meta):
        proxy = True

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.helper = Helper(self)


class Book(Product):
    pages = models.IntegerField()

    class Meta(Model.Meta):
        pass


class ProductSerializer(serializers.HyperlinkedModelSerializer):
    class Meta:
        model = Product
        fields = ("name", "brand")


class Card(pydantic.BaseModel, from_attributes=True):
    name: str


@pytest.fixture(scope="module", autouse=True)
def shop():
    with connection.schema_editor() as editor:
        for model in (ContentType, Comment, Brand, Tag, Product, Book):
            editor.create_model(model)
    brand, tag = Brand.objects.create(name="Leaf"), Tag.objects.create(name="hot")
    for name in ("Tea", "Mate", "Cocoa"):
        Product.objects.create(name=name, brand=brand).tags.add(tag)
    Book.objects.create(name="Atlas", pages=9)
    Comment.objects.create(subject=brand)
    with FOLDER:
        yield


@contextmanager
def no_queries():
    with CaptureQueriesContext(connection) as queries:
        yield
    assert list(queries) == []


def hits(annotation, value):
    codec = make_codec(annotation)
    payload = codec.encode(value)
    with no_queries():
        local, _ = codec.copier(payload)
        return [codec.decode(payload), local(), local()]


def names(rows):
    return [row.name for row in rows]


@pytest.mark.parametrize("annotation", [None, Product, Product | None, Model, models.Model])
def test_an_instance_comes_back_as_it_was_loaded(annotation):
    tea = Product.objects.defer("status").annotate(tagged=Count("tags")).select_related("brand").get(pk=1)
    assert tea.photo.name == "tea.png"
    for hit in hits(annotation, tea):
        with no_queries():
            assert (hit, hit.name, hit.tagged, hit.photo.url) == (tea, "Tea", 1, "/media/tea.png")
            assert (hit._state.db, hit._state.adding) == ("default", False)
            assert (hit.get_deferred_fields(), hit.brand.folder) == ({"status"}, PurePosixPath("a/b"))
        assert hit.status == "draft"
        hit.save()
        hit.name = hit.brand.folder = "changed"
    assert Product.objects.count() == 4


def test_an_unsaved_instance_is_still_unsaved_and_keeps_its_choice():
    for hit in hits(None, Product(name="New")):
        assert (hit.pk, hit._state.db, hit._state.adding) == (None, None, True)
        assert hit.status is Product.Status.DRAFT
    assert hits(None, {"status": Product.Status.DRAFT})[0]["status"] is Product.Status.DRAFT


def test_proxies_and_subclasses_keep_their_class_and_what_their_constructor_attaches():
    for offer, book in hits(list[Product], [Offer.objects.get(pk=1), Book.objects.get()]):
        assert (type(offer), type(book), book.pages) == (Offer, Book, 9)
        assert offer.helper.product is offer


def test_instances_may_be_keys_and_stay_one_object():
    tea = Product.objects.get(pk=1)
    for hit in hits(dict[Product, set[Product]], {tea: {tea}}):
        ((key, (member,)),) = hit.items()
        assert key is member and key == tea


def test_prefetched_relations_and_their_cycles_need_no_query():
    first = Prefetch("product_set", Product.objects.filter(name="Tea"), to_attr="teas")
    brands = Brand.objects.prefetch_related("product_set__tags__product_set", "comments__subject", first)
    for (brand,) in hits(list[Brand], brands):
        with no_queries():
            products = brand.product_set.all()
            assert names(products) == names(products[0].tags.all()[0].product_set.all())
            assert (names(products), names(brand.teas)) == (["Tea", "Mate", "Cocoa"], ["Tea"])
            assert products[0].brand is brand and brand.comments.all()[0].subject == brand
            assert copy.deepcopy(brand) == brand
        assert names(brand.product_set.filter(name="Mate")) == ["Mate"]
        assert "IN" not in str(products.query) and "IN (" not in str(products[0].tags.all().query)


@pytest.mark.parametrize("model", [Brand, Tag])
def test_a_further_filter_keeps_to_the_rows_and_order_of_a_prefetch(model):
    chosen = Product.objects.exclude(name="Mate").order_by("name")
    for hit in hits(None, model.objects.prefetch_related(Prefetch("product_set", chosen)).get()):
        with no_queries():
            assert hit.product_set.first().name == "Cocoa"
        assert names(hit.product_set.filter(name__contains="a")) == ["Cocoa", "Tea"]


def test_a_long_chain_of_relations_is_not_too_deep():
    tag = None
    for number in range(2000):
        tag, tag.previous = Tag(pk=number), tag
    assert hits(Tag, tag)[0].previous.previous.pk == 1997


def test_a_cached_property_that_cannot_be_stored_is_computed_again():
    tea = Product.objects.get(pk=1)
    assert len(tea.siblings) == len(hits(None, tea)[0].siblings) == 3


def test_an_instance_from_before_a_change_of_fields_is_unreadable(monkeypatch):
    payload, shape = make_codec().encode([Tag.objects.get()]), make_codec(Tag).shape
    monkeypatch.setattr(Tag._meta, "concrete_fields", Brand._meta.concrete_fields)
    assert make_codec(Tag).shape != shape
    with pytest.raises(InvalidValue, match=r"fields of codec\.tag have changed"):
        make_codec().decode(payload)


def test_an_instance_of_another_model_is_refused():
    with pytest.raises(InvalidValue, match="this Tag does not fit Brand"):
        make_codec(Brand).encode(Tag.objects.get())


def test_a_queryset_becomes_the_annotated_list():
    tags = Tag.objects.all()
    assert hits(Sequence[Tag], tags) == [list(tags)] * 3
    assert (
        hits(list[Card], tags)[0] == hits(list[Card], tags.values_list(named=True))[0] == [Card(name="hot")]
    )
    assert hits(list[str], tags.values_list("name", flat=True))[0] == ["hot"]
    assert hits(dict[str, list[dict]], {"tags": tags.values("id")})[0] == {"tags": [{"id": 1}]}


def test_the_advice_for_a_queryset_works():
    with pytest.raises(InvalidValue, match=r"\['tags'\]: type QuerySet .*wrap it in list\(\)"):
        make_codec().encode({"tags": Tag.objects.all()})
    with pytest.raises(InvalidValue, match="annotate a list of its items"):
        make_codec(QuerySet[Tag])
    assert hits(None, list(Tag.objects.all()))[0] == hits(list[Tag], Tag.objects.all())[0] == [Tag(pk=1)]


def test_the_advice_for_an_attribute_a_field_and_a_file_works():
    tea = Product.objects.get(pk=1)
    tea.client, tea.name = object(), object()
    with pytest.raises(InvalidValue, match=r"Product\.name holds .*defer\(\) that field"):
        make_codec().encode(tea)
    tea = Product.objects.defer("name").get(pk=1)
    tea.client = object()
    with pytest.raises(InvalidValue, match=r"Product\.client holds .*delete that attribute"):
        make_codec().encode(tea)
    del tea.client
    assert hits(None, tea)[0] == tea
    new = Product(photo=ContentFile(b"", "new.png"))
    assert new.photo
    with pytest.raises(InvalidValue, match="save the instance first"):
        make_codec().encode(new)
    new.save()
    assert hits(None, new)[0].photo.name == "new.png"
    new.delete()


def test_a_named_row_is_kept():
    row = Tag.objects.values_list("id", "name", named=True).get()
    assert [(type(hit), hit.name, hit) for hit in hits(None, row)] == [(type(row), "hot", row)] * 3


@pytest.mark.parametrize("annotation", [None, list[dict[str, Any]]])
def test_the_data_of_a_serializer_is_kept(annotation):
    data = ProductSerializer(Product.objects.filter(pk=1), many=True, context={"request": None}).data
    for hit in hits(annotation, data):
        link = hit[0]["brand"]
        assert (type(hit), hit, link.is_hyperlink) == (type(data), data, True)
        assert link.name == data[0]["brand"].name


def test_the_errors_of_a_serializer_keep_their_codes():
    serializer = ProductSerializer(data={})
    assert not serializer.is_valid()
    for hit in hits(dict, serializer.errors):
        assert (type(hit), hit["name"][0].code) == (type(serializer.errors), "required")


def test_a_lazy_translation_is_resolved_in_the_active_language():
    keys, yes = SignatureKeys({"word": str}, {}), translation.gettext_lazy("Yes")
    with translation.override("de"):
        payload, key = make_codec().encode([yes]), keys.from_arguments((yes,))
    assert (make_codec().decode(payload), key, keys.from_arguments((yes,))) == (["Ja"], "Ja", "Yes")


def test_a_query_dict_is_an_argument_with_all_of_its_values_and_a_model_is_none():
    keys = SignatureKeys({"x": Any}, {})
    both, last = (keys.text(keys.from_arguments((QueryDict(query),))) for query in ("a=1&a=2", "a=2"))
    assert both != last and keys.parse(both).getlist("a") == ["1", "2"]
    assert keys.parse(keys.text(keys.from_arguments((Product,)))) is Product
    with pytest.raises(warmer.InvalidKey, match="pass its id"):
        keys.from_arguments((Tag.objects.get(),))


def test_a_page_and_its_models_come_from_every_tier(redis_server):
    template = Engine().from_string("<b>{{ name }}</b>")
    with warmer.Reader(redis=redis_server.url) as reader:

        @reader.cached(ttl="1h")
        def page():
            brand = Brand.objects.prefetch_related("product_set").get()
            return template.render(Context({"name": "<"})), brand

        results = [page.lookup(), page.lookup()]
        reader.close()
        results.append(page.lookup())
    assert [result.source for result in results] == ["origin", "local", "redis"]
    for html, brand in (result.value for result in results):
        with no_queries():
            assert template.render(Context({"name": html})) == "<b><b>&lt;</b></b>"
            assert brand.product_set.count() == 3
