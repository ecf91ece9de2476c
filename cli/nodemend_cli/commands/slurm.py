"""`slurm create`, `delete`, `doctor` and `slurmd-args`."""

import shlex
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from nodemend.config import AgentConfig
from nodemend.hostlist import HostList
from nodemend.text import printable
from nodemend.v1.slurm_pb2 import FIT_ERROR, CreateSlurmNodesResponse, DeleteSlurmNodesResponse
from nodemend_cli import options, orders
from nodemend_cli.output import emit

PATIENCE = 300.0  # seconds; a frozen controller takes several of Slurm's time-outs to give up on
_nodes = click.argument("nodes", type=options.Parsed(HostList, "HOSTLIST"), metavar="HOSTLIST")


@click.group()
def slurm() -> None:
    """Work with Slurm's dynamic nodes."""


@slurm.command()
@_nodes
@click.argument("settings", nargs=-1, metavar="[KEY=VALUE]...")
@orders.options
@options.output
def create(nodes: str, settings: Sequence[str], reason: str, address: str, output: str) -> None:
    """Create nodes, such as 'd[1-100]' CPUs=16 RealMemory=64000 Features=ib."""
    definition: dict[str, str] = {}
    for key, sign, value in (printable(setting, 1 << 19).partition("=") for setting in settings):
        if not sign or key in definition:
            raise click.BadParameter(f"{key!r} is repeated, or is not KEY=VALUE", param_hint="KEY=VALUE")
        definition[key] = value
    with orders.client(address, PATIENCE) as client:
        answer = client.create_slurm_nodes(nodes, definition, reason=reason)
    _report(answer, answer.created and f"Created {answer.created}. `scontrol -F show node` shows them.", output)


@slurm.command()
@_nodes
@orders.yes
@orders.options
@options.output
def delete(nodes: str, yes: bool, reason: str, address: str, output: str) -> None:
    """Delete nodes. One that has jobs, is in a reservation or is static is refused."""
    orders.confirm(f"Delete {nodes} from Slurm?", yes)
    with orders.client(address, PATIENCE) as client:
        answer = client.delete_slurm_nodes(nodes, reason=reason)
    _report(answer, answer.deleted and f"Deleted {answer.deleted}.", output)


def _report(answer: CreateSlurmNodesResponse | DeleteSlurmNodesResponse, done: str, output: str) -> None:
    if output != "table":
        emit(answer, output)
    elif done:
        click.echo(done)
    for failure in answer.failures:
        click.echo(f"nodemend: {printable(failure.nodes, 10_000)}: {printable(failure.reason)}", err=True)
    sys.exit(2 if answer.failures else 0)


@slurm.command()
@options.aggregator
@options.output
def doctor(address: str, output: str) -> None:
    """Check Slurm's live configuration, and say what to change. Exits 1 when something cannot work."""
    from nodemend_cli import tables

    with orders.client(address, PATIENCE) as client:
        answer = client.diagnose_slurm()
    if output == "table":
        tables.show(tables.advice(answer.advice))
    else:
        emit(answer, output)
    sys.exit(any(advice.fit == FIT_ERROR for advice in answer.advice))


@slurm.command("slurmd-args")
@options.config
@options.node
@click.option("--host-root", type=options.PATH, metavar="DIR", help="Where /proc and /sys are found [/].")
def slurmd_args(config_file: Path | None, **flags: object) -> None:
    """Print the arguments with which slurmd registers this machine. Give it the agent's configuration."""
    from nodemend_adapters.slurm import definitions
    from nodemend_agent import capacity, identity

    config = options.configure(AgentConfig, config_file, **flags)
    name, definition = identity.name(config), definitions.of_capacity(capacity.measure(config))
    named = [] if name == socket.gethostname().partition(".")[0] else ["-N", name]
    click.echo(shlex.join(["-Z", *named, "--conf", " ".join(f"{key}={value}" for key, value in definition.items())]))
