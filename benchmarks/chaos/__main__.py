"""Kills, freezes and cuts off agents, two aggregators, PostgreSQL and the API server while nodes are being repaired.

It then mends everything, and fails if a fault was lost, a healthy node touched, an action doubled or a node stranded.
It needs `make lab`. Run it from the repository: .venv/bin/python -m benchmarks.chaos
"""

import argparse
import contextlib
import logging
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import NoReturn

from benchmarks.chaos import deck, judges, summary
from benchmarks.chaos.run import Run

ENDING_SIGNALS = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="picks the mishaps and their lengths (%(default)s)")
    parser.add_argument("--mishaps", type=int, default=12 * len(deck.ROUND), help="how many (%(default)s)")
    parser.add_argument("--pace", type=float, default=2.6, help="mean seconds between two (%(default)s)")
    parser.add_argument("--longest", type=float, default=8, help="seconds that one may last (%(default)s)")
    parser.add_argument("--limit", type=int, default=1200, help="seconds after which the run fails (%(default)s)")
    given = parser.parse_args()
    if given.mishaps < len(deck.ROUND):
        parser.error(f"it takes {len(deck.ROUND)} mishaps to have one of each kind")
    if given.pace < 0 or given.limit < 1 or given.longest < 1.25 * deck.LEASE:
        parser.error(f"--pace is at least 0, --limit 1, and --longest {1.25 * deck.LEASE:g}")
    return given


def give_up(number: int, _: object) -> NoReturn:
    ignore_signals()
    sys.exit("FAILED: " + ("the run has reached --limit" if number == signal.SIGALRM else "the run was interrupted"))


def ignore_signals() -> None:
    """The clearing up is not to be interrupted."""
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda *_: None)


def main() -> None:
    given, began = options(), time.monotonic()
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # or it tells of each connection that a mishap ends
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    logging.basicConfig(filename=folder / "mishaps.log", format="%(asctime)s %(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    for number in ENDING_SIGNALS:
        signal.signal(number, give_up)
    signal.alarm(given.limit)
    print(f"Seed {given.seed}. The logs are in {folder}, and stay there if the run fails.", flush=True)
    with contextlib.ExitStack() as stack:
        run = Run(folder, given.seed, stack)
        stack.callback(ignore_signals)
        evidence = run.play(deck.deal(given.seed, given.mishaps, given.pace, given.longest))
        violations = judges.judge(evidence)
        print(*summary.verdicts(violations), sep="\n")
        recoveries = run.recoveries()
        print(*summary.happenings(evidence, recoveries), sep="\n")
        (folder / "evidence.txt").write_text("\n".join(map(str, [evidence, *recoveries])))
        failed = any(violations.values())
    print(f"It took {time.monotonic() - began:.0f} s, and {run.mended_in:.0f} s of them from the last mishap to rest.")
    if not failed:
        shutil.rmtree(folder)
    sys.exit(failed)


if __name__ == "__main__":
    main()
