"""The scheduler and the machine adapter of a replay. The nodes have no jobs, and no call fails."""

import asyncio
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from nodemend.adapters import Cordon, Job, Standing, Target
from nodemend.config import AggregatorConfig
from nodemend.kinds import NODED_KINDS
from nodemend.v1.cluster_pb2 import Node
from nodemend.v1.fault_pb2 import REMEDY_REPLACE, REMEDY_RESTART
from nodemend_aggregator.fleet import Fleet
from nodemend_aggregator.recovery.values import Remedy
from nodemend_aggregator.replay.agents import Agents
from nodemend_aggregator.replay.tally import Tally


class _Relay(NamedTuple):
    kinds: Collection[str] = NODED_KINDS
    told: Collection[str] = NODED_KINDS


class Cluster:
    publishers = ()
    membership = None
    unreadable = ""
    patience = 1e12

    def __init__(self, config: AggregatorConfig, fleet: Fleet, agents: Agents, tally: Tally) -> None:
        self.relay: Any = _Relay() if config.noded else None
        self._remedies = _remedies(config)
        self._fleet, self._agents, self._tally = fleet, agents, tally
        self._standings: dict[str, Standing | None] = {}
        self._changed: Callable[[str | None], None] = lambda _: None

    def problems(self) -> list[str]:
        return []

    def standing(self, name: str) -> Standing | None:
        if name not in self._standings:
            self._standings[name] = Standing(name, name)
        return self._standings[name]

    async def run(self, changed: Callable[[str | None], None]) -> None:
        self._changed = changed
        changed(None)

    async def look(self, node: Standing) -> Sequence[Job]:
        return ()

    def created_since(self, time: float) -> Sequence[Standing]:
        return ()  # a replacement always gives its name

    def notify_owners(self, node: Standing, jobs: Sequence[Job], why: str) -> None:
        return  # these jobs have no owners

    async def evict(self, node: Standing, jobs: Sequence[Job], why: str) -> Sequence[str]:
        return ()

    async def cordon(self, node: Standing, why: str) -> None:
        self._tally.taken_out(node.name)
        self._set(node.name, dataclasses.replace(node, cordon=Cordon.OURS, marked=True))

    async def uncordon(self, node: Standing) -> None:
        self._tally.put_back(node.name)
        self._set(node.name, dataclasses.replace(node, cordon=Cordon.NONE, marked=False))

    async def remove(self, node: Standing) -> None:
        self._set(node.name, None)

    def remedies(self, node: Node) -> Collection[Remedy]:
        return self._remedies

    async def stop(self, target: Target) -> None:
        """It takes as long as the record says. A fault that outlived its repair would get the next remedy."""
        self._tally.repair_begun(target.node, self._fleet.records[target.node].recovery.remedy)
        await self._agents.mended(target.node)

    async def start(self, target: Target) -> None:
        self._agents.boot(target.node)

    async def replace(self, target: Target) -> str:
        def arrive() -> None:
            self._set(target.node, Standing(target.node, target.key))
            self._agents.boot(target.node, replaced=True)

        self._tally.put_back(target.node)
        asyncio.get_running_loop().call_later(1e-4, arrive)  # once its predecessor's recovery has ended
        return target.node

    def _set(self, name: str, standing: Standing | None) -> None:
        self._standings[name] = standing
        self._changed(name)


def _remedies(config: AggregatorConfig) -> list[Remedy]:
    machines = config.machines
    if machines and machines.command:
        commands = {REMEDY_RESTART: machines.command.start, REMEDY_REPLACE: machines.command.replace}
        return [remedy for remedy, command in commands.items() if command]
    return [] if machines is None else [REMEDY_RESTART, REMEDY_REPLACE] if machines.other else [REMEDY_RESTART]
