"""`clear`, `recheck` and `forget`, which change something."""

import click

from nodemend.client import Client
from nodemend.config import NodeName
from nodemend.text import printable
from nodemend_cli import options

_nodes = click.argument("nodes", nargs=-1, required=True, type=options.Parsed(NodeName, "NODE"), metavar="NODE...")


@click.command()
@_nodes
@click.option("--fault", "ids", multiple=True, metavar="ID", help="Only this fault, as `nodemend faults` names it.")
@options.aggregator
def clear(nodes: list[str], ids: list[str], address: str) -> None:
    """End faults that you have dealt with. One that occurs again comes back."""
    with Client(address) as client:
        count = client.clear(*nodes, ids=list(map(printable, ids)))
    click.echo(f"Cleared {count} fault{'' if count == 1 else 's'}.")


@click.command()
@_nodes
@click.option("--check", "checks", multiple=True, metavar="NAME", help="Only this check.")
@options.aggregator
def recheck(nodes: list[str], checks: list[str], address: str) -> None:
    """Have agents run their checks now."""
    with Client(address) as client:
        client.run_checks(*nodes, checks=list(map(printable, checks)))
    click.echo("The checks have started.")


@click.command()
@_nodes
@options.aggregator
def forget(nodes: list[str], address: str) -> None:
    """Drop nodes that have left the cluster. Their history stays."""
    with Client(address) as client:
        client.forget(*nodes)
    click.echo(f"Forgot {', '.join(nodes)}.")
