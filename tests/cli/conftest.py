import io
import logging
import sys

import pytest

from nodemend_cli.main import main


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["nodemend", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as done:
            main()
        logging.disable(logging.NOTSET)
        return done.value.code, *capsys.readouterr()

    return run
