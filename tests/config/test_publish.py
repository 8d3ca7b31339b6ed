import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmer.config import build_schedule
from warmer.errors import ScheduleError
from warmer.keys import KeySchema
from warmer.keys.published import PublishedNames


def schedule(*templates, key=None, **top):
    cache = {"python": "app:load", "ttl": "1h", "key": {"id": "int"} if key is None else key}
    caches = {f"c{at}": cache | {"publish": template} for at, template in enumerate(templates)}
    return build_schedule({"redis": "redis://127.0.0.1:1", "caches": caches} | top)


@pytest.mark.parametrize(
    ("templates", "key"),
    [
        (["product:{id}", "product:{id}:reviews", "product_{id}", "product_{id}_x", "product_x_{id}"], None),
        (["user:{name}", "user:{name}:profile", "users:{name}"], {"name": "str"}),
        (["p:{tenant}:{id}", "q-{tenant}-{id}", "{{shop}}:{tenant}:{id}"], {"tenant": "str", "id": "int"}),
        (["settings", "settings:2"], {}),
    ],
)
def test_ordinary_templates_are_taken(templates, key):
    assert [cache.publish for cache in schedule(*templates, key=key).caches.values()] == templates


@pytest.mark.parametrize(
    ("templates", "options", "fault"),
    [
        (["product"], {}, "it lacks {id}"),
        (["product:{sku}"], {}, "not a field of the key"),
        (["product:{id"], {}, "malformed"),
        (["{id}"], {}, "begins with a field"),
        (["p:{a}{b}"], {"key": {"a": "int", "b": "int"}}, "nothing shows where {a} ends"),
        (["p:{a}0{b}"], {"key": {"a": "int", "b": "int"}}, "nothing shows where {a} ends"),
        (["warmer:{id}"], {}, "one of warmer's own keys"),
        (["warm{a}:{b}"], {"key": {"a": "str", "b": "str"}}, "one of warmer's own keys"),
        (["shop:{a}:{b}"], {"key": {"a": "str", "b": "str"}, "namespace": "shop:eu"}, "warmer's own"),
        (["p:{id}", "p:{id}"], {}, "the cache c0 publishes"),
        (["p:{id}", "p:1{id}"], {}, "the cache c0 publishes"),
        (["user_{id}", "user_{id}_profile"], {"key": {"id": "str"}}, "the cache c0 publishes"),
        (["p:{id}"], {"redis": {"cluster": ["127.0.0.1:1"]}}, "on a Redis Cluster"),
    ],
)
def test_a_template_that_could_name_another_key_is_a_fault(templates, options, fault):
    with pytest.raises(ScheduleError, match="publish") as raised:
        schedule(*templates, **options)
    assert fault in str(raised.value)


LITERALS = st.text("a1:-", max_size=2)
VALUES = {"int": [-1, 1, 11], "str": ["", "a", "1", "-", ":", "a-", "1:", "-1", "a1", "aa"]}


@st.composite
def published(draw):
    types = {"x": draw(st.sampled_from(list(VALUES))), "y": draw(st.sampled_from(list(VALUES)))}
    with contextlib.suppress(ValueError):
        names = PublishedNames(
            "a{}{{x}}{}{{y}}{}".format(*(draw(LITERALS) for _ in range(3))), KeySchema(types)
        )
        every = (names.of((x, y)) for x in VALUES[types["x"]] for y in VALUES[types["y"]])
        return names, [name for name in every if name]
    return None, []


@settings(max_examples=500)
@given(published(), published())
def test_no_two_keys_get_one_name(one, other):
    assert len(set(one[1])) == len(one[1])
    if set(one[1]) & set(other[1]):
        assert one[0].may_equal(other[0])
