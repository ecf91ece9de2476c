"""`nodes`, `faults`, `watch`, `explain` and `history`, which only read."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click
import grpc

from nodemend import explanation
from nodemend.client import ClientError
from nodemend.config import NodeName
from nodemend.export import write as export_line
from nodemend.text import printable, word
from nodemend.v1 import cluster_pb2 as pb
from nodemend.v1.fault_pb2 import Verdict
from nodemend.values import Kind, Seconds
from nodemend_cli import options, orders, tables
from nodemend_cli.output import emit

_HEALTH = ["healthy", "degraded", "unhealthy", "unknown"]
_kinds = click.option(
    "--kind", "kinds", multiple=True, type=options.Parsed(Kind, "KIND"), help="Only this kind of fault."
)


def _filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    wanted: list[Callable[..., Any]] = [
        click.argument("names", nargs=-1, metavar="[PATTERN]..."),
        click.option("--attention", is_flag=True, help="Only nodes that need a person."),
        click.option(
            "--health", multiple=True, type=click.Choice(_HEALTH, case_sensitive=False), help="Only such nodes."
        ),
        click.option("-l", "--label", "labels", multiple=True, metavar="KEY=VALUE", help="Only nodes with this label."),
        _kinds,
        options.aggregator,
        options.output,
    ]
    for option in wanted:
        command = option(command)
    return command


def _filter(names: list[str], attention: bool, health: list[str], labels: list[str], kinds: list[str]) -> pb.NodeFilter:
    if bad := [label for label in labels if "=" not in label]:
        raise click.BadParameter(f"{bad[0]!r} is not KEY=VALUE", param_hint="--label")
    return pb.NodeFilter(
        names=map(printable, names),
        attention=attention,
        health=[pb.Health.Value(f"HEALTH_{name.upper()}") for name in health],
        labels=dict(printable(label).split("=", 1) for label in labels),
        kinds=kinds,
    )


def _warn(cluster: pb.GetClusterResponse) -> None:
    for warning in explanation.warnings(cluster, time.time()):
        click.echo(f"warning: {warning}", err=True)


@click.command()
@_filter_options
def nodes(address: str, output: str, **filters: Any) -> None:
    """List nodes and their health."""
    with orders.client(address) as client:
        listed = list(client.nodes(_filter(**filters)))
        _warn(client.cluster())
    if output == "table":
        tables.show(tables.nodes(listed) if listed else "No nodes.")
    else:
        emit(pb.ListNodesResponse(nodes=listed), output, only="nodes")


@click.command()
@_filter_options
def faults(address: str, output: str, **filters: Any) -> None:
    """List present faults, worst first."""
    where = _filter(**filters)
    with orders.client(address) as client:
        found = list(client.nodes(where))
    listed = [fault for node in found for fault in node.faults if not where.kinds or fault.kind in where.kinds]
    listed.sort(key=lambda fault: -fault.level)
    if output == "table":
        tables.show(tables.faults(listed, {node.name: tables.name(node) for node in found}) if listed else "No faults.")
    else:
        emit(Verdict(faults=listed), output, only="faults")


@click.command()
@_filter_options
def watch(address: str, output: str, **filters: Any) -> None:
    """Print each node, and then each change as it happens."""
    shown: dict[str, str] = {}
    with orders.client(address) as client:
        for step in client.watch(_filter(**filters)):
            if output != "table":
                emit(step, output, streaming=True)
            elif not step.synced:
                node = step.node
                name = step.removed or node.name
                remarks = explanation.remarks(node, time.time())
                state = f"{word(node, 'health'):9}  {word(node, 'agent_state'):12}  {remarks}"
                line = f"{name}  removed" if step.removed else f"{tables.name(node)}  {state}"
                if shown.get(name) != line:  # a repeat of a fault changes only its count
                    shown[name] = line
                    click.echo(f"{time.strftime('%H:%M:%S')}  {printable(line, 2000)}")


@click.command()
@click.argument("node", type=options.Parsed(NodeName, "NODE"))
@options.aggregator
@options.output
def explain(node: str, address: str, output: str) -> None:
    """Say what is wrong with a node, what happens next, and what is in the way."""
    with orders.client(address) as client:
        try:
            found = client.node(node)
        except ClientError as error:
            past = client.recoveries(node) if error.code == grpc.StatusCode.NOT_FOUND and output == "table" else ()
            if not (own := [recovery for recovery in past if recovery.node == node]):
                raise
            click.echo(tables.explained(*explanation.of_departed(own[-1], time.time())))
            return
        _warn(client.cluster())
    if output == "table":
        click.echo(tables.explained(*explanation.of_node(found, time.time())))
    else:
        emit(found, output)


@click.command()
@click.argument("node", required=False, default="")
@click.option(
    "--since", type=options.Parsed(Seconds, "DURATION"), help="Only what was present within this time, such as 7d."
)
@_kinds
@click.option("--export", is_flag=True, help="One fault a line, for `nodemend replay`.")
@options.aggregator
@options.output
def history(node: str, since: Seconds | None, kinds: list[str], export: bool, address: str, output: str) -> None:
    """List past and present faults, recoveries and orders, oldest first."""
    node, start = printable(node), datetime.now(UTC) - since.delta if since else None
    with orders.client(address) as client:
        listed = client.history(node, since=start, kinds=kinds)
        if export:
            labels = {
                each.name: {**each.labels, **each.scheduler_labels}
                for each in client.nodes(pb.NodeFilter(names=[node] * bool(node)))
            }
            for fault in listed:
                click.echo(export_line(fault, labels.get(fault.node, {})))
            return
        past = pb.History(faults=listed)
        if not kinds:
            past.recoveries.extend(client.recoveries(node, since=start))
            past.orders.extend(client.orders(node, since=start))
        if output != "table":
            emit(past, output)
            return
        if node and not past.ListFields():
            client.node(node)  # a mistyped name must not pass for a clean record
    tables.show(tables.history(past.faults) if past.faults else "No faults are recorded.")
    if past.recoveries:
        tables.show("", tables.recoveries(past.recoveries))
    if past.orders:
        tables.show("", tables.orders(past.orders))
