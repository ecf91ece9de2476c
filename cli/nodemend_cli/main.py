"""The entry point. It imports a subcommand's module only when that subcommand runs, or for help."""

import importlib
import io
import os
import sys

import click

from nodemend import __version__
from nodemend.errors import NodemendError

# The module of each command, in the order that help lists them.
COMMANDS = {
    "up": "up",
    "aggregator": "services",
    "agent": "services",
    "check": "local",
    "scan": "local",
    "replay": "replay",
    "config": "config",
    "nodes": "inspect",
    "faults": "inspect",
    "watch": "inspect",
    "explain": "inspect",
    "history": "inspect",
    "report": "report",
    "hold": "operate",
    "maintain": "operate",
    "release": "operate",
    "clear": "operate",
    "recheck": "operate",
    "recover": "operate",
    "forget": "operate",
    "pause": "operate",
    "resume": "operate",
    "slurm": "slurm",
    "certs": "access",
    "token": "access",
    "enrol": "access",
    "store": "store",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"nodemend_cli.commands.{COMMANDS[cmd_name]}"), cmd_name
        )
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nodemend")
def cli() -> None:
    """Find broken nodes in a GPU or HPC cluster, and repair them."""


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own log repeats our errors, less clearly
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may lack a chart's blocks, or a node's text
    try:
        cli(prog_name="nodemend")
    except (NodemendError, OSError) as error:
        click.echo(f"nodemend: {error}", err=True)
        sys.exit(2)  # 1 is how `check` and `scan` say that they found a fault
