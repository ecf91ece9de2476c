"""`up`: everything in one process, to try nodemend on one machine."""

import asyncio
import logging
import signal
import tempfile
from pathlib import Path

import click

from nodemend.config import AgentConfig, AggregatorConfig
from nodemend_cli import options

MAX_SIMULATED = 400  # each takes two of the process's file descriptors, of which there are often only 1,024


@click.command()
@click.option("--simulate", type=click.IntRange(0, MAX_SIMULATED), default=0, metavar="N", help="Add N made-up nodes.")
@click.option("--listen", type=options.ADDRESS, help="Where the aggregator listens [127.0.0.1:7440].")
@click.option("--state-dir", type=options.PATH, metavar="DIR", help="Keep the state here, instead of discarding it.")
@options.sources
@options.insecure
def up(simulate: int, listen: str | None, state_dir: Path | None, insecure: bool, **sources: object) -> None:
    """Watch this machine: an aggregator, an agent and a live table."""
    from nodemend_agent import agent, simulation
    from nodemend_aggregator.aggregator import start
    from nodemend_cli import dashboard
    from nodemend_cli.process import serve

    async def main(folder: Path) -> None:
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGHUP, signal.raise_signal, signal.SIGTERM
        )  # a closed terminal
        config = options.configure(AggregatorConfig, None, listen=listen, state_dir=folder)
        async with start(config, insecure=insecure) as running, asyncio.TaskGroup() as tasks:
            address = running.address
            tasks.create_task(
                agent.run(options.configure(AgentConfig, None, aggregator=address, state_dir=folder, **sources))
            )
            for number in range(1, simulate + 1):
                tasks.create_task(simulation.run(address, number))
            await dashboard.show(address, lambda: list(filter(None, map(running.fleet.view, running.fleet.records))))

    with tempfile.TemporaryDirectory(prefix="nodemend-") as scratch:
        serve(lambda: main(state_dir or Path(scratch)), logging.ERROR)
