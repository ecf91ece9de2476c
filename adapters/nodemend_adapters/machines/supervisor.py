"""Runs one machine command and prints its receipt. It is a process of its own, so that it outlives the aggregator.

Usage: supervisor.py KEY SECONDS COMMAND...

With NODEMEND_RECEIPTS set to a URL, it also keeps the receipt in that database, under the claim NODEMEND_DUE.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from typing import IO

TAIL_BYTES = 4096
LAUNCH_SECONDS = 10.0  # from our claim on a command until it runs, at most
# For a stop that had to wait, perhaps for minutes: the planner has to look again.
OVERTAKEN = "an earlier command for this machine was still running"


def run(command: list[str], patience: float) -> tuple[str, str]:
    """Gives what went wrong, and the last line of the output."""
    # Files, since a pipe stays open for as long as something that the command left behind, such as ssh's master.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            environment = {name: value for name, value in os.environ.items() if name != "PGPASSWORD"}
            child = subprocess.Popen(command, stdout=stdout, stderr=stderr, env=environment, start_new_session=True)
        except OSError as error:
            return f"cannot run {command[0]}: {error.strerror}", ""
        try:
            status = child.wait(patience)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            return f"{command[0]} did not finish within {patience:g} s, and was killed", ""
        if status:
            said = " ".join(_tail(stderr) or _tail(stdout))[-400:]
            return f"{command[0]} exited with {status} and said: {said or 'nothing'}", ""
        return "", "".join(_tail(stdout)[-1:])


def _tail(file: IO[bytes]) -> list[str]:
    file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
    return [line.strip() for line in file.read().decode(errors="replace").splitlines() if line.strip()]


def main(key: str, seconds: str, *command: str) -> None:
    url, due = os.environ.pop("NODEMEND_RECEIPTS", ""), os.environ.pop("NODEMEND_DUE", "")
    error, answer = run(list(command), float(seconds))
    print(json.dumps({"key": key, "error": error, "answer": answer}), flush=True)
    os.fsync(sys.stdout)
    if url:
        from nodemend_adapters.machines.receipts import Receipts

        Receipts(url).finish(os.environ["NODEMEND_NODE"], key, float(due), error, answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
