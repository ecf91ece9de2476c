"""`store backup`, `restore` and `move`."""

from collections.abc import Mapping
from pathlib import Path

import click

from nodemend.config import AggregatorConfig
from nodemend.v1.recovery_pb2 import VERB_PAUSE, Order
from nodemend_cli import options, orders

_file = click.argument("file", type=options.PATH)


@click.group()
def store() -> None:
    """Back up, restore and move the aggregator's store. Give these the aggregator's configuration."""


@store.command()
@_file
@options.config
@options.state_dir
def backup(file: Path, config_file: Path | None, **flags: object) -> None:
    """Write the whole store to a new FILE. The aggregator may be running."""
    from nodemend_aggregator.store import transfer

    counts = transfer.backup(options.configure(AggregatorConfig, config_file, **flags), file)
    click.echo(f"Wrote {file}: {_summary(counts)}.")


@store.command()
@_file
@options.config
@options.state_dir
def restore(file: Path, config_file: Path | None, **flags: object) -> None:
    """Fill an empty store from a backup, with recovery paused. Stop the aggregators first."""
    from nodemend_aggregator.store import transfer

    pause = Order(verb=VERB_PAUSE, by=orders.signer(), reason="the store was restored from a backup")
    pause.time.GetCurrentTime()
    counts = transfer.restore(options.configure(AggregatorConfig, config_file, **flags), file, pause)
    click.echo(f"Restored {_summary(counts)}.")
    click.echo("Recovery is paused. Give any later holds and revocations again, and then run `nodemend resume`.")


@store.command()
@options.config
@options.state_dir
def move(config_file: Path | None, **flags: object) -> None:
    """Copy the SQLite store in state_dir into the empty `database`. Stop the aggregator first."""
    from nodemend_aggregator.store import transfer

    counts = transfer.move(options.configure(AggregatorConfig, config_file, **flags))
    click.echo(f"Moved {_summary(counts)}. The SQLite file is left as it was.")


def _summary(counts: Mapping[str, int]) -> str:
    tables = {"nodes": "nodes", "history": "faults", "recoveries": "recoveries", "orders": "orders"}
    return ", ".join(f"{counts.get(table, 0)} {what}" for table, what in tables.items())
