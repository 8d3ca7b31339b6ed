import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from warmer.config import json_schema, table
from warmer.config.shapes import Record

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "schedule.md").read_text(encoding="utf-8")


def errors(text):
    """As an editor reads it: to YAML 1.2 a date is a string."""
    return list(Draft7Validator(json_schema()).iter_errors(YAML(typ="safe", pure=True).load(text)))


def test_the_schema_is_valid_and_accepts_a_full_schedule(shop):
    Draft7Validator.check_schema(json_schema())
    assert errors(shop.read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("origins:", "origin:"),
        ("hot: 5000", "hott: 5000"),
        ("ttl: 90s", "ttl: soon"),
        ("    ttl: 1d\n", ""),
        ("rows: many", "rows: several"),
        ("{store: str}", "{store: float}"),
        ("book: kept", "book: keep"),
        ("concurrency: 8", "concurrency: 0"),
    ],
)
def test_the_schema_and_the_parser_refuse_the_same_typos(shop, faults, right, wrong):
    text = shop.read_text(encoding="utf-8").replace(right, wrong)
    assert errors(text)
    assert faults(text)


@pytest.mark.parametrize("page", ["schedule.md", "http.md"])
def test_the_manuals_examples_load_and_validate(load, monkeypatch, page):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    for name in ("REDIS_URL", "DATABASE_URL"):
        monkeypatch.delenv(name, raising=False)
    for name in ("REDIS_PASSWORD", "CRM_TOKEN", "CRM_SECRET"):
        monkeypatch.setenv(name, "secret")
    assert len(examples) > 1
    Path("db-url").write_text("postgresql://db/shop")
    Path("api-token").write_text("secret")
    for example in examples:
        load(example.replace("/run/secrets/", ""))
        assert errors(example) == []


def test_the_manual_names_every_setting():
    names = {
        name for record in vars(table).values() if isinstance(record, Record) for name in record.settings
    }
    assert {name for name in names if f"`{name}`" not in MANUAL} == set()
