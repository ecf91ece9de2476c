"""The live table of `up`."""

import asyncio
from collections.abc import Callable

from rich.console import Group, RenderableType
from rich.live import Live

from nodemend.explanation import remarks
from nodemend.text import printable
from nodemend.v1.cluster_pb2 import Node
from nodemend.v1.fault_pb2 import CHECK_STATE_OK
from nodemend.values import DEFAULT_ADDRESS
from nodemend_cli import tables

FRAME_SECONDS = 0.5


async def show(address: str, fleet: Callable[[], list[Node]]) -> None:
    """Redraws on a terminal. Anywhere else, prints the table again whenever a node's state changes."""
    console = tables.console()
    flag = "" if address == DEFAULT_ADDRESS else f" --aggregator {address}"
    tables.show(f"nodemend is listening on {address}. Try `nodemend faults{flag}` beside it. Ctrl-C stops it.", "")
    if console.is_terminal and not console.is_dumb_terminal:
        with Live(console=console, auto_refresh=False) as live:
            while True:
                live.update(_frame(fleet(), rows=max(3, console.height - 20)), refresh=True)
                await asyncio.sleep(FRAME_SECONDS)
    printed: object = []
    while True:
        nodes = fleet()
        state = [(node.name, node.health, node.agent_state, remarks(node, 0), bool(node.readings)) for node in nodes]
        if state != printed:
            tables.show(_frame(nodes, rows=len(nodes)), "")
            printed = state
        await asyncio.sleep(FRAME_SECONDS)


def _frame(nodes: list[Node], rows: int) -> RenderableType:
    nodes.sort(key=lambda node: (node.simulated, not node.attention, not node.faults, node.name))
    parts: list[RenderableType] = [tables.nodes(nodes[:rows])]
    if len(nodes) > rows:
        parts.append(f"and {len(nodes) - rows} more simulated nodes")
    for node in nodes:
        if not node.simulated:
            running = [check.name for check in node.checks if check.state == CHECK_STATE_OK]
            parts += ["", printable(f"Checks that run on {node.name}: {', '.join(running) or 'none'}. The others:")]
            parts.append(tables.checks(check for check in node.checks if check.state != CHECK_STATE_OK))
    return Group(*parts)
