"""`scan`, which judges a saved kernel log."""

import sys
from pathlib import Path

import click

from nodemend.config import load_policy
from nodemend.errors import NodemendError
from nodemend.policy import serious
from nodemend.v1.fault_pb2 import Verdict
from nodemend_cli import options
from nodemend_cli.help import examples
from nodemend_cli.verdicts import show


@click.command(
    epilog=examples(
        "dmesg | nodemend scan -",
        "journalctl -k -b -1 | nodemend scan - # The boot before this one",
        "nodemend scan /var/log/kern.log -o json",
    )
)
@click.argument("file", type=options.INPUT, metavar="FILE|-")
@options.policy
@options.output
def scan(file: str, policy_file: Path | None, output: str) -> None:
    """Judge a saved dmesg, journal, syslog or /dev/kmsg dump.

    Exits 0 when nothing is above a notice, 1 when something is, and 2 when the log cannot be read.
    """
    from nodemend_agent.checks.kernel_log.scan import scan as scan_log

    policy = load_policy(policy_file)
    if file in ("/dev/kmsg", "/proc/kmsg"):
        raise NodemendError(f"{file} never ends; `nodemend check` reads it")
    try:
        with click.open_file(file, "rb") as log:
            result = scan_log(log, policy)
    except OSError as error:
        raise NodemendError(f"cannot read {file}: {error.strerror}") from None
    if not result.lines:
        click.echo("warning: the log is empty, which proves nothing; dmesg and journalctl -k may need root", err=True)
    if result.doubtful:
        click.echo(
            f"warning: {result.doubtful} lines quote an Xid but are not the kernel's, or in no known format", err=True
        )
    verdict = Verdict(faults=policy.judge_all(result.findings))
    show(verdict, output, f"No faults found in {result.lines} lines.")
    sys.exit(1 if serious(verdict.faults) else 0)
