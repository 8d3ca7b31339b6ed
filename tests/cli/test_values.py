import json
from urllib.parse import unquote

import pytest

from tests.cli.shop import shop as shop

FUNCTIONS = """
import dataclasses, decimal, warmer
reader = warmer.Reader("schedules")
print("importing")

@dataclasses.dataclass
class Quote:
    total: decimal.Decimal
    raw: bytes

@reader.cached(ttl="1h", name="quote")
def quote(sku: str, count: int = 2) -> Quote:
    print("loading")
    return Quote(decimal.Decimal("1.50") * count, b"\\xff")

@reader.cached(ttl="1h", name="echo")
async def echo(anything):
    return anything
"""


def test_get_prints_the_value_alone_and_says_where_it_came_from(shop):
    status, out, err = shop.run("get", "product", 2)
    assert (status, json.loads(out)) == (0, {"id": 2, "name": "茶"})
    assert "茶" in out and "from origin, fresh" in err
    answer = json.loads(shop.run("get", "product", 2, "--json")[1])
    assert (answer["source"], answer["found"], answer["stale"]) == ("redis", True, False)
    assert json.loads(shop.run("get", "total")[1]) == {"n": 5}


def test_absence_a_null_a_default_and_a_failure_are_told_apart(shop):
    shop.api.values = {"/word?is=null": None}
    assert shop.run("get", "word", "null")[:2] == (0, "null\n")
    status, out, err = shop.run("get", "word", "other")
    assert (status, out) == (3, "") and "absent" in err
    shop.api.mode = "500"
    status, out, err = shop.run("get", "weather", "oslo,today")
    assert (status, out) == (0, '"murky"\n') and "default" in err
    status, out, err = shop.run("get", "word", "third")
    assert (status, out) == (1, "") and "500" in err


def test_a_value_that_json_cannot_hold_is_printed_as_its_repr(shop):
    shop.api.values = {"/word?is=cut": ["half an emoji \ud83d"]}
    status, out, _ = shop.run("get", "word", "cut")
    assert (status, json.loads(out)) == (0, r"['half an emoji \ud83d']")


def test_negative_numbers_and_odd_text_are_keys_but_a_misspelt_option_is_not(shop):
    assert "refund" in shop.run("get", "product", "-5", "-s", "schedules")[1]
    assert (
        shop.run("invalidate", "product", "-5", "-6", "--soft")[1]
        == "Invalidated 2 keys of product, softly.\n"
    )
    shop.api.values = lambda path: unquote(path.partition("=")[2])
    for text in ("-5s", "--all", "a,b=c &{x}", "[red]\x1b[2J\x9b"):
        status, out, _ = shop.run("get", "word", "--json", "--", text)
        assert (status, json.loads(out)["value"]) == (0, text)
    assert not {"\x1b", "\x9b"} & set(shop.run("get", "word", text)[1])
    assert shop.run("invalidate", "word", "a", "--sofy")[0] == 2


def test_decorated_functions_are_read_and_invalidated_by_name(shop):
    shop.module(FUNCTIONS)
    shop.add(f"imports: [{shop.name}]")
    status, out, _ = shop.run("get", "quote", "tea")
    assert (status, json.loads(out)) == (0, {"total": "3.00", "raw": "_w=="})
    assert "from redis" in shop.run("get", "quote", "sku=tea,count=2")[2]
    assert shop.run("invalidate", "quote", "tea,2")[0] == 0
    assert "from origin" in shop.run("get", "quote", "tea")[2]
    assert json.loads(shop.run("get", "echo", '{"a": [1]}')[1]) == {"a": [1]}


@pytest.mark.parametrize(
    ("words", "reloaded"),
    [(["product", 1], {1}), (["product", "--all"], {1, 2}), (["--tag", "product:2"], {2})],
)
def test_invalidate_drops_what_it_is_given_and_no_more(shop, words, reloaded):
    shop.run("warm", "product", 1, 2)
    assert shop.run("invalidate", *words)[0] == 0
    assert {key for key in (1, 2) if shop.lookup("product", key).source == "origin"} == reloaded


def test_a_soft_invalidation_leaves_the_value_for_an_outage(shop):
    shop.run("warm", "word", "a", "b")
    shop.run("invalidate", "word", "a", "--soft")
    shop.run("invalidate", "word", "b")
    shop.api.mode = "500"
    status, _, err = shop.run("get", "word", "a")
    assert status == 0 and "stale" in err
    assert shop.run("get", "word", "b")[0] == 1


def test_invalidate_fails_when_redis_does_not_take_it(shop):
    shop.run("warm", "product", 1)
    shop.redis.admin.execute_command("ACL", "SETUSER", "default", "-publish")
    status, out, err = shop.run("invalidate", "product", 1)
    assert (status, out) == (1, "") and "did not take" in err
    shop.redis.kill()
    status, out, err = shop.run("invalidate", "product", "--all")
    assert (status, out) == (1, "") and "Redis" in err


def test_a_wrong_command_line_names_its_fault_and_drops_nothing(shop):
    shop.run("warm", "product", 1)
    for words, told in [
        (["invalidate", "product"], "needs a key of (id)"),
        (["invalidate", "product", 1, "x"], "key field 'id'"),
        (["invalidate", "product", 1, "--all"], "give CACHE KEY"),
        (["invalidate", "product", "--tag", "product:1"], "give CACHE KEY"),
        (["invalidate", "product", "--all", "--within", "soon"], "soon"),
        (["get", "prodcut", 1], "product"),
        (["warm"], "--event"),
        (["warm", "word"], "keeps no keys"),
        (["warm", "--event", "sale"], "no event 'sale'"),
    ]:
        status, _, err = shop.run(*words)
        assert status == 2 and told in err, words
    assert shop.lookup("product", 1).source == "redis"


def test_each_command_says_that_the_private_redis_is_not_running(shop):
    shop.edit(f"redis: {shop.redis.url}", "")
    for words in (["warm", "product"], ["invalidate", "product", 1], ["check", "--connect"]):
        status, _, err = shop.run(*words)
        assert status == 1 and "warmer up" in err, words
    status, out, err = shop.run("get", "product", 1)
    assert status == 0 and "tea" in out and "warmer up" in err
