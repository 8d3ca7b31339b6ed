import json
import logging

from warmer.cli.common import console, printable
from warmer.cli.logs import JsonFormatter, TextFormatter


def record(name, message, **extra):
    return logging.makeLogRecord({"name": name, "levelname": "WARNING", "msg": message} | extra)


def test_text_cannot_steer_the_terminal(capsys):
    console().print(printable("[red]北京[/x] :smile: \x1b[2J\r"))
    assert capsys.readouterr().out == "[red]北京[/x] :smile: \\x1b[2J\\r\n"


def test_a_line_break_in_a_message_starts_no_record():
    assert TextFormatter().format(record("warmer", "one\ntwo")).endswith("WARNING one\n    two")


def test_json_lines_carry_warmers_fields_and_no_librarys():
    def entry(name):
        return json.loads(JsonFormatter("beat").format(record(name, "a\nb", event="open", origin="db")))

    wanted = {"level": "warning", "part": "beat", "message": "a\nb", "event": "open", "origin": "db"}
    assert entry("warmer").items() >= wanted.items()
    assert "origin" not in entry("celery.app")
