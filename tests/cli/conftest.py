import sys

import pytest

from warmer import cli


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `warmer ARGUMENTS` in this process, in an empty folder. Gives the exit status and the output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["warmer", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        output = capsys.readouterr()
        return ending.value.code or 0, output.out + output.err

    return run
