"""The services' event loop, against the installed gRPC, whose reader it has to recognize."""

import subprocess
import sys

from tests.support import busy_server
from tests.support.processes import REPOSITORY


def test_a_busy_service_takes_many_messages_in_one_turn():
    turns = subprocess.check_output([sys.executable, "-m", busy_server.__name__], cwd=REPOSITORY, timeout=120)
    assert int(turns) < busy_server.MOST_TURNS  # one operation a turn needs four times as many
