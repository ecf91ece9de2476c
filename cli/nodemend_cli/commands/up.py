"""`up`: everything in one process, to try nodemend on one machine."""

import asyncio
import logging
import signal
import tempfile
from datetime import timedelta
from pathlib import Path

import click

from nodemend.config import AgentConfig, AggregatorConfig
from nodemend.v1.access_pb2 import ROLE_NODE
from nodemend_cli import logs, options

MAX_SIMULATED = 400  # each takes two of the process's file descriptors, of which there are often only 1,024


@click.command()
@click.option("--simulate", type=click.IntRange(0, MAX_SIMULATED), default=0, metavar="N", help="Add N made-up nodes.")
@click.option("--listen", type=options.ADDRESS, help="Where the aggregator listens [127.0.0.1:7440].")
@click.option("--state-dir", type=options.PATH, metavar="DIR", help="Keep the state here, instead of discarding it.")
@options.tls_dir
@options.sources
@options.insecure
def up(
    simulate: int, listen: str | None, state_dir: Path | None, tls_dir: Path | None, insecure: bool, **sources: object
) -> None:
    """Watch this machine: an aggregator, an agent and a live table."""
    if tls_dir:
        logs.hear_handshakes()
    from nodemend_agent import agent, identity, simulation
    from nodemend_aggregator.aggregator import start
    from nodemend_cli import dashboard
    from nodemend_cli.process import serve

    async def main(folder: Path, scratch: Path) -> None:
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGHUP, signal.raise_signal, signal.SIGTERM
        )  # a closed terminal
        names = [identity.name(AgentConfig()), *map(simulation.name, range(1, simulate + 1))]
        own, *keys = _certify(tls_dir, names, scratch) if tls_dir else [None] * (1 + len(names))
        config = options.configure(AggregatorConfig, None, listen=listen, state_dir=folder, tls_dir=own)
        async with start(config, insecure=insecure) as running, asyncio.TaskGroup() as tasks:
            address = running.address
            near = f"localhost:{address.port}" if tls_dir and address.host in ("0.0.0.0", "::") else address
            here = options.configure(AgentConfig, None, aggregator=near, state_dir=folder, tls_dir=keys[0], **sources)
            tasks.create_task(agent.run(here))
            for number in range(1, simulate + 1):
                tasks.create_task(simulation.run(near, number, keys[number]))
            await dashboard.show(address, lambda: list(filter(None, map(running.fleet.view, running.fleet.records))))

    with tempfile.TemporaryDirectory(prefix="nodemend-") as scratch:
        serve(lambda: main(state_dir or Path(scratch), Path(scratch)), logging.ERROR)


def _certify(tls_dir: Path, nodes: list[str], scratch: Path) -> list[Path]:
    """TLS directories for the aggregator and then for its own agents, whose CA lasts as long as the process."""
    from nodemend import certificates, tls

    given, lifetime = tls.Bundle.read(tls_dir), timedelta(days=3650)
    authority = certificates.Authority.create(scratch / "ca", lifetime)
    own, folders = scratch / "aggregator", [scratch / "agents" / node for node in nodes]
    for folder in (own, *folders):
        tls.write(folder / tls.CA, given.trusted + b"\n" + authority.chain)
    for name in (tls.CHAIN, tls.KEY):
        (own / name).symlink_to(tls_dir.absolute() / name)
    for node, folder in zip(nodes, folders, strict=True):
        certificates.issue(authority, ROLE_NODE, node, lifetime, folder)
    return [own, *folders]
