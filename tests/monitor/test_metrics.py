import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest

import warmer
from tests.monitor.rig import at, cache, need
from tests.monitor.shop import Shop
from tests.support import wait_until
from tests.support.fleet import ROOT
from warmer.monitor.metrics import ReaderCollector, SnapshotCollector
from warmer.monitor.snapshot import ProblemKind

RULES = ROOT / "deploy" / "alerts.yml"
CASES = Path(__file__).with_name("alert_cases.yml")


def promtool(*arguments, given=None):
    need(shutil.which("promtool"), "promtool")
    done = subprocess.run(["promtool", *arguments], input=given, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def exposed(make_rig, tmp_path):
    event = {"at": at(100), "lead": "5m", "warm": {"item": {"keys": ["a"]}}}
    shop = Shop(tmp_path)
    origins, caches = {"db": {}, **shop.origins}, {"item": cache(["a", "bad-key"]), **shop.caches}
    rig = make_rig(namespace="shop", origins=origins, caches=caches, events={"sale": event})
    shop.install(rig.schedule)
    rig.warm()
    wait_until(lambda: rig.look().feeds[0].lag is not None)
    return generate_latest(SnapshotCollector(rig.look(after=2 * 3600))).decode()


def test_the_fleets_metrics_are_well_formed_and_hold_no_key_or_error(exposed):
    assert 'warmer_cache_kept_keys{cache="item",fleet="shop"} 2.0' in exposed
    assert 'warmer_problem{fleet="shop",kind="overdue",name="item"} 1.0' in exposed
    assert exposed.count('kind="overdue",name="item"') == 1  # though both keys and a key set are
    assert "bad-key" not in exposed
    promtool("check", "metrics", given=exposed)


def test_alerts_and_docs_name_only_metrics_that_exist(exposed):
    names = set(re.findall(r"^warmer_\w+", exposed, re.MULTILINE))
    assert set(re.findall(r"warmer_\w+", RULES.read_text())) <= names
    kinds = "|".join(re.findall(r'kind=~?"(.+?)"', RULES.read_text())).split("|")
    by_other_metrics = {"redis_unreachable", "no_worker", "no_beat", "reads_failing"}
    assert set(kinds) == set(ProblemKind) - by_other_metrics
    documented = set(re.findall(r"warmer_(?!reader)\w+", (ROOT / "docs" / "monitoring.md").read_text()))
    assert documented == names


def test_every_alert_rule_is_valid_and_fires_for_its_cause():
    promtool("check", "rules", "--lint-fatal", RULES)
    promtool("test", "rules", CASES)
    tested = re.findall(r"alertname: (\w+)\n +exp_alerts", CASES.read_text())
    assert set(tested) == set(re.findall(r"alert: (\w+)", RULES.read_text()))


def test_a_readers_collector_goes_on_counting_when_redis_is_down(make_rig, redis_server):
    registry = CollectorRegistry()
    with warmer.Reader(make_rig(caches={"item": cache()}, fleet=1).path) as reader:
        registry.register(ReaderCollector(reader))
        redis_server.kill()
        for key in "aaab":
            reader.cache("item").get(key)
        with pytest.raises(warmer.Unavailable):
            reader.cache("item").get("bad")
        counts = [
            registry.get_sample_value(
                "warmer_reader_reads_total", {"fleet": "warmer", "cache": "item", "source": source}
            )
            for source in ("local", "origin", "unavailable")
        ]
        exposed = generate_latest(registry).decode()
    assert counts == [2, 2, 1]
    promtool("check", "metrics", given=exposed)
