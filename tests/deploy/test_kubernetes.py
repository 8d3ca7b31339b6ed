"""The Kubernetes example has not been run. Its commands are at least ones that warmer takes."""

import typer
from ruamel.yaml import YAML

from tests.support.fleet import ROOT
from warmer import cli


def test_the_commands_and_options_of_the_example_exist():
    items = YAML(typ="safe").load(ROOT / "deploy/kubernetes.yaml")["items"]
    containers = [each for item in items for each in item["spec"]["template"]["spec"]["containers"]]
    probes = [each["livenessProbe"]["exec"] for each in containers if each["livenessProbe"]]
    commands = [each["command"] for each in containers + probes]
    assert [name for _, name, *_ in commands] == ["worker", "beat", "wait", "health", "health"]
    for _, name, *words in commands:
        typer.main.get_command(cli.app).commands[name].make_context(name, words)
