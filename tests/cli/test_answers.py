import json

import warmer
from tests.cli.shop import shop as shop


def read(shop, cache, *keys):
    with warmer.Reader(shop.path.parent) as reader:
        for key in keys:
            reader.cache(cache).get(key)


def test_top_lists_keys_as_text_and_as_json(shop):
    assert shop.run("top", "product")[:2] == (0, "No reads of product have been counted lately.\n")
    read(shop, "product", 1, 4, 4)
    assert shop.run("top", "product")[1].splitlines()[:3] == ["Reads  Key", "    2  4", "    1  1"]
    found = json.loads(shop.run("top", "product", "--by", "bytes", "-n", 1, "--json")[1])
    assert (found["by"], len(found["keys"]), found["estimated"]) == ("bytes", 1, False)


def test_a_key_can_neither_steer_the_terminal_nor_forge_a_line(shop):
    with warmer.Reader(shop.path.parent) as reader:

        @reader.cached(ttl="1h", name="echo")
        def echo(text: str) -> str:
            return text

        echo("\x1b[2J\u202e\u2028\n 999  admin\x9b")
    for options in (), ("--json",):
        status, output, _ = shop.run("top", "echo", *options)
        assert status == 0 and "admin" in output and output.replace("\n", "").isprintable()
    assert len(shop.run("top", "echo")[1].splitlines()) == 4


def test_an_unknown_cache_or_measure_is_a_usage_error(shop):
    for command in "top", "report":
        status, _, error = shop.run(command, "prodcut")
        assert status == 2 and "'product'" in error
    assert shop.run("top", "product", "--by", "colour")[0] == 2


def test_report_marks_its_estimates_and_says_whether_warming_pays(shop):
    for _ in range(2):
        assert shop.run("warm", "product")[0] == 0
    read(shop, "product", 1, 1, 2, 4)
    status, output, _ = shop.run("report")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert status == 0 and lines[1:6] == [
        "Reads 4 1 waited",
        "Waits saved ~2 against cache-aside",
        "Reloads 6 in 2 origin calls",
        "that nobody read ~4 66.7%",
        "that found no change 3 50.0%",
    ]
    assert lines[7] == "Warming pays: 2 origin calls saved about 2 waits, 67% of cache-aside's."
    assert "Nothing was read or reloaded." in lines
    (found,) = json.loads(shop.run("report", "product", "--json")[1])["caches"]
    assert (found["waits_saved"], found["pays"]) == (2, True) and "waits_saved" in found["estimated"]
