"""What one release stores is a hit in the other."""

import pytest

SQL = {
    "a batched query": ("cache('product').lookup(1)", "{'id': 1, 'name': 'Tea'}"),
    "a typed row": ("cache('typed-product').lookup(1)", "Product(id=1, name='Tea')"),
    "an escaped composite key with tags": ("cache('named').lookup(('Tea: 100%', 2))", "'id': 2"),
    "many rows and no key": ("cache('catalog').lookup()", "[{'id': 1, 'name': 'Tea'}, {'id': 2"),
}

# Each read, and a part of the value that it must give.
CALLED = {
    "http with a tag": ("cache('page').lookup(1)", "/page/1"),
    "http with a body": ("cache('stock').lookup(('oslo', UUID(int=1), True))", "in stock"),
    "python with a composite key": ("cache('ranking').lookup(('a:b', date(2030, 1, 2)))", "2030-01-02"),
    "python with an empty field": ("cache('ranking').lookup(('', date(2030, 1, 2)))", "/ranking//"),
    "python in batches": ("cache('squares').lookup(3)", "[9, "),
    "python with a model": ("cache('invoice').lookup(1)", "Invoice(label='/invoice/1', total=Decimal("),
    "a large value": ("cache('image').lookup(1)", "('/image/1', b"),
    "a function with a tag": ("note.lookup(1)", "/note/1"),
    "an async function": ("forecast.lookup('Oslo', days=5)", "/Oslo/5"),
    "a default left out": ("forecast.lookup('Tromsø')", "/3"),
    "an unannotated int": ("untyped.lookup(1)", "/1/None"),
    "an unannotated str": ("untyped.lookup('1')", "/%271%27/None"),
    "an unannotated bool and float": ("untyped.lookup(True, 1.0)", "/True/1.0"),
    "an unannotated enum and date": ("untyped.lookup(Size.LARGE, date(2030, 1, 2))", "LARGE"),
    "unannotated collections": ("untyped.lookup({'b': [1], 'a': (2,)}, frozenset([3]))", "frozenset"),
    "an unannotated async function": ("untyped_async.lookup('x')", "/untyped_async/"),
    "annotated scalars": (
        "scalars.lookup(UUID(int=1), date(2030, 1, 2), True, 0.5, Decimal('1.50'), b'x',"
        " datetime(2030, 1, 2, 3, tzinfo=UTC))",
        "/True/0.5/1.50/",
    ),
    "annotated collections": ("search.lookup({'b': 1, 'a': 2}, [2, 1], (1, 'x'))", "/None"),
    "an optional keyword": ("search.lookup({}, [], (1, 'x'), page=2)", "/2"),
    "an enum and a dataclass": ("parcel.lookup(Size.LARGE)", "<Size.LARGE: 'l'>, contents=[Product("),
    "an enum default left out": ("parcel.lookup()", "Parcel(label='/parcel/s'"),
    "models and a version": ("invoices.lookup(2)", "[Invoice(label='/invoice/2'"),
    "no parameters and assorted types": ("assorted.lookup()", "{1, 2}, frozenset({3})"),
    "a cached None": ("nothing.lookup(1)", "None"),
    "a named function with keep": ("top_sellers.lookup('eu')", "/top/eu"),
    "a wrapped function": ("wrapped.lookup(1)", "/wrapped/1/en"),
    "a method": ("Billing().plan.lookup('acme')", "/plan/acme"),
    "a classmethod": ("Billing.currencies.lookup('eu')", "/currencies/eu"),
}

ABSENT = {
    "sql": "cache('product').lookup(404)",
    "http": "cache('page').lookup(404)",
    "python": "cache('squares').lookup(-1)",
    "function": "note.lookup(404)",
}


@pytest.mark.parametrize(("read", "part"), SQL.values(), ids=SQL)
def test_rows_that_one_release_loaded_are_a_hit_in_the_other(pair, read, part):
    deployment, writer, reader = pair
    loaded = writer(read)
    assert loaded["source"] == "origin" and part in loaded["value"]

    deployment.sql("ALTER TABLE products RENAME TO hidden")  # so that any query fails
    try:
        assert reader(read) == loaded | {"source": "redis"}
    finally:
        deployment.sql("ALTER TABLE hidden RENAME TO products")


@pytest.mark.parametrize(("read", "part"), CALLED.values(), ids=CALLED)
def test_a_value_that_one_release_loaded_is_a_hit_in_the_other(pair, read, part):
    deployment, writer, reader = pair
    deployment.api.answers["/stock/oslo"] = {"items": ["in stock"]}
    calls = deployment.api.count()
    loaded = writer(read)
    assert (loaded["source"], loaded["found"], loaded["stale"]) == ("origin", True, False)
    assert part in loaded["value"]

    assert reader(read) == loaded | {"source": "redis"}
    assert deployment.api.count() == calls + 1


@pytest.mark.parametrize("read", ABSENT.values(), ids=ABSENT)
def test_a_key_that_one_release_found_absent_is_known_absent_in_the_other(pair, read):
    deployment, writer, reader = pair
    deployment.api.answers |= {"/page/404": KeyError(), "/note/404": KeyError()}
    loaded = writer(read)
    assert (loaded["source"], loaded["found"]) == ("origin", False)
    calls = deployment.api.count()

    assert reader(read) == loaded | {"source": "redis"}
    assert deployment.api.count() == calls


@pytest.mark.parametrize(
    ("first", "second", "path"),
    [
        ("forecast('Bodø')", "forecast(days=3, city='Bodø')", "/forecast/Bod%C3%B8/3"),
        ("wrapped_outside(1)", "wrapped_outside(id=1)", "/wrapped_outside/1"),
        ("cache('page').get_many([7])[7]", "cache('page').get('7')", "/page/7"),
    ],
)
def test_plain_calls_that_spell_a_key_differently_share_one_load(pair, first, second, path):
    deployment, writer, reader = pair
    assert writer(first) == reader(second) == path
    assert deployment.api.count(path) == 1
