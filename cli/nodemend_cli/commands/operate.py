"""The commands that change something. Each order is recorded with who gave it, and why."""

import click

from nodemend.config import NodeName
from nodemend.policy import serious, title
from nodemend.text import printable, span
from nodemend.v1.cluster_pb2 import Node
from nodemend.v1.fault_pb2 import REMEDY_REPLACE, REMEDY_RESTART
from nodemend.values import Seconds
from nodemend_cli import options, orders

_nodes = click.argument("nodes", nargs=-1, required=True, type=options.Parsed(NodeName, "NODE"), metavar="NODE...")


@click.command()
@_nodes
@click.option("--reason", required=True, type=printable, metavar="TEXT", help="Why, for the record.")
@options.aggregator
def hold(nodes: list[str], reason: str, address: str) -> None:
    """Keep nodes out of service until they are released. Their work and their power are left alone."""
    with orders.client(address) as client:
        client.hold(*nodes, reason=reason)
    click.echo(f"Holding {', '.join(nodes)}.")


@click.command()
@_nodes
@click.option("--for", "duration", required=True, type=options.Parsed(Seconds, "DURATION"), help="Such as 2h.")
@orders.options
def maintain(nodes: list[str], duration: Seconds, reason: str, address: str) -> None:
    """Record these nodes' faults, but touch nothing."""
    with orders.client(address) as client:
        client.maintain(*nodes, duration=duration.delta, reason=reason)
    click.echo(f"Leaving {', '.join(nodes)} alone for {span(duration)}.")


@click.command()
@_nodes
@orders.yes
@orders.options
def release(nodes: list[str], yes: bool, reason: str, address: str) -> None:
    """End a hold or a maintenance. With neither, end the recovery and accept the present faults."""
    with orders.client(address) as client:
        before = [client.node(name) for name in dict.fromkeys(nodes)]
        if waived := [f"{node.name} with {faults}" for node in before if (faults := _waived(node))]:
            orders.confirm(f"Leave {'; '.join(waived)} in service?", yes)
        client.release(*nodes, reason=reason)
    for node in before:
        marks = {"the hold": node.HasField("hold"), "the maintenance": node.HasField("maintenance_end_time")}
        done = [f"ended {mark}" for mark, present in marks.items() if present]
        done = done or (["ending the recovery"] if node.recovery.phase else [])
        done += [f"waived {faults}"] if (faults := _waived(node)) else []
        click.echo(printable(f"{node.name}: {', and '.join(done) or 'there was nothing to release'}."))


def _waived(node: Node) -> str:
    in_hand = node.HasField("hold") or node.HasField("maintenance_end_time")
    return "" if in_hand else ", ".join(map(title, serious(node.faults)))


@click.command()
@_nodes
@click.option("--fault", "ids", multiple=True, metavar="ID", help="Only this fault, as `nodemend faults` names it.")
@click.option("--pardon", is_flag=True, help="Also stop counting their failures so far, as after a part is swapped.")
@orders.options
def clear(nodes: list[str], ids: list[str], pardon: bool, reason: str, address: str) -> None:
    """End faults that you have dealt with. One that occurs again comes back."""
    with orders.client(address) as client:
        count = client.clear(*nodes, ids=list(map(printable, ids)), reason=reason, pardon=pardon)
    click.echo(f"Cleared {count} fault{'' if count == 1 else 's'}." + " Earlier failures no longer count." * pardon)


@click.command()
@_nodes
@click.option("--check", "checks", multiple=True, metavar="NAME", help="Only this check.")
@options.aggregator
def recheck(nodes: list[str], checks: list[str], address: str) -> None:
    """Have agents run their checks now."""
    with orders.client(address) as client:
        client.run_checks(*nodes, checks=list(map(printable, checks)))
    click.echo("The checks have started.")


@click.command()
@_nodes
@click.option("--replace", is_flag=True, help="Replace the machines, instead of restarting them.")
@click.option("--now", is_flag=True, help="Do not wait for jobs to end.")
@orders.yes
@orders.options
def recover(nodes: list[str], replace: bool, now: bool, yes: bool, reason: str, address: str) -> None:
    """Drain and restart nodes, in any mode and outside the budget."""
    what = f"{'replace' if replace else 'restart'} {', '.join(nodes)}"
    when = "without waiting for jobs" if now else "once jobs have ended"
    orders.confirm(f"Drain and {what}, {when}?", yes)
    with orders.client(address) as client:
        client.recover(*nodes, remedy=REMEDY_REPLACE if replace else REMEDY_RESTART, urgent=now, reason=reason)
    click.echo(f"Going to {what}, {when}.")


@click.command()
@_nodes
@orders.options
def forget(nodes: list[str], reason: str, address: str) -> None:
    """Drop nodes that have left the cluster. Their history stays, and so does a cordon."""
    with orders.client(address) as client:
        client.forget(*nodes, reason=reason)
    click.echo(f"Forgot {', '.join(nodes)}.")


@click.command()
@orders.options
def pause(reason: str, address: str) -> None:
    """Halt every recovery where it stands."""
    with orders.client(address) as client:
        client.pause(reason=reason)
    click.echo("Recovery is paused. A machine that was stopped for a restart still gets its start.")


@click.command()
@orders.options
def resume(reason: str, address: str) -> None:
    """End a pause."""
    with orders.client(address) as client:
        client.resume(reason=reason)
    click.echo("Recovery goes on.")
