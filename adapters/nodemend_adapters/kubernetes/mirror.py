"""A copy of the cluster's Nodes that a watch keeps current."""

import asyncio
import logging
import random
from collections.abc import Callable

from nodemend_adapters.kubernetes.api import Api, KubeError, KubeNode

log = logging.getLogger(__name__)


def retry_delay(failures: int, longest: float) -> float:
    return random.uniform(0.5, 1) * min(longest, 0.25 * 2.0 ** min(failures, 10))


class Mirror:
    def __init__(self, api: Api, on_change: Callable[[str], None]) -> None:
        self._api = api
        self._on_change = on_change
        self.nodes: dict[str, KubeNode] = {}
        self.current = asyncio.Event()  # nothing is written while this is clear
        self.problem = ""

    def update(self, node: KubeNode) -> None:
        """From the watch or from the answer to a patch, which can overtake each other."""
        known = self.nodes.get(node.name)
        if known is None or known.version < node.version:
            self.nodes[node.name] = node
            if known is None or (known.uid, known.conditions) != (node.uid, node.conditions):
                self._on_change(node.name)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        failures = 0
        while True:
            started = loop.time()
            try:
                await self._list_and_watch()
            except KubeError as error:
                self.current.clear()
                problem = "" if error.status == 410 else f"cannot read Nodes from Kubernetes: {error}"
                if problem and not self.problem:
                    log.warning("%s; retrying", problem)
                self.problem = problem
            failures = 0 if loop.time() - started > 30 else failures + 1
            await asyncio.sleep(retry_delay(failures, longest=5))

    async def _list_and_watch(self) -> None:
        nodes, version = await self._api.list_nodes()
        self.nodes = {node.name: node for node in nodes}
        if self.problem:
            log.info("Kubernetes answers again")
        self.problem = ""
        self.current.set()
        for name in self.nodes:
            self._on_change(name)
        async for node, deleted in self._api.watch_nodes(version):
            if deleted:
                self.nodes.pop(node.name, None)
            else:
                self.update(node)
