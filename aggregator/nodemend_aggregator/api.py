"""ClusterService: the calls that read. Those that change something are in the classes that it inherits."""

import asyncio
import bisect
import collections
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

from nodemend import yamlfile
from nodemend.config import AggregatorConfig
from nodemend.errors import ConfigError
from nodemend.text import printable
from nodemend.v1 import cluster_pb2 as pb
from nodemend.v1.cluster_pb2_grpc import ClusterServiceServicer
from nodemend.v1.trial_pb2 import PreviewConfigRequest, PreviewConfigResponse
from nodemend_aggregator import paging, views
from nodemend_aggregator.access.api import AccessApi
from nodemend_aggregator.access.issuer import Issuer
from nodemend_aggregator.access.registry import Registry
from nodemend_aggregator.fleet import Fleet
from nodemend_aggregator.intake import Intake
from nodemend_aggregator.operator_api import OperatorApi
from nodemend_aggregator.paging import Item
from nodemend_aggregator.recovery.controller import Controller
from nodemend_aggregator.refusal import Context, invalid, rpc
from nodemend_aggregator.slurm_api import SlurmApi
from nodemend_aggregator.store.store import Store

MAX_PATTERNS = 1000
SLICE = 200  # nodes that a listing looks at before it lets others go on


class ClusterApi(OperatorApi, SlurmApi, AccessApi, ClusterServiceServicer):
    def __init__(
        self,
        fleet: Fleet,
        intake: Intake,
        store: Store,
        controller: Controller,
        registry: Registry,
        issuer: Issuer,
        state: Callable[[], pb.GetClusterResponse],
    ) -> None:
        super().__init__(fleet, intake, store, controller)
        self._membership = controller.membership
        self._registry = registry
        self._issuer = issuer
        self._state = state
        self._turn = asyncio.Lock()
        self._previewing = asyncio.Lock()

    @rpc
    async def GetCluster(self, request: pb.GetClusterRequest) -> pb.GetClusterResponse:
        count = collections.Counter([node.health async for node in self._matching(pb.NodeFilter())])
        cluster = self._state()
        cluster.nodes, cluster.unknown = count.total(), count[pb.HEALTH_UNKNOWN]
        cluster.healthy, cluster.degraded = count[pb.HEALTH_HEALTHY], count[pb.HEALTH_DEGRADED]
        cluster.unhealthy = count[pb.HEALTH_UNHEALTHY]
        return cluster

    @rpc
    async def ListNodes(self, request: pb.ListNodesRequest) -> pb.ListNodesResponse:
        _admit(request.filter)
        size, nodes = paging.size(request.page_size), []
        async for node in self._matching(request.filter, after=paging.after(request.page_token)):
            nodes.append((node.name, node))
            if len(nodes) > size:
                break
        page, token = paging.page(nodes, size)
        return pb.ListNodesResponse(nodes=page, next_page_token=token)

    @rpc
    async def GetNode(self, request: pb.GetNodeRequest) -> pb.GetNodeResponse:
        return pb.GetNodeResponse(node=self._fleet.view(self._known([request.name])[0]))

    async def WatchNodes(self, request: pb.WatchNodesRequest, context: Context) -> AsyncIterator[pb.WatchNodesResponse]:
        _admit(request.filter)
        # Names queue, not states, so a slow reader costs bounded memory and always gets the present.
        pending: collections.OrderedDict[str, None] = collections.OrderedDict()
        news = asyncio.Event()
        shown: set[str] = set()

        def changed(name: str) -> None:
            pending[name] = None
            news.set()

        with self._fleet.listening(changed):
            async for first in self._matching(request.filter):
                shown.add(first.name)
                yield pb.WatchNodesResponse(node=first)
            yield pb.WatchNodesResponse(synced=True)
            while True:
                await news.wait()
                news.clear()
                while pending:
                    name, _ = pending.popitem(last=False)
                    node = self._fleet.view(name)
                    if node and views.matches(node, request.filter):
                        shown.add(name)
                        yield pb.WatchNodesResponse(node=node)
                    elif name in shown:
                        shown.remove(name)
                        yield pb.WatchNodesResponse(removed=name)

    @rpc
    async def ListHistory(self, request: pb.ListHistoryRequest) -> pb.ListHistoryResponse:
        if len(request.kinds) > MAX_PATTERNS:
            raise invalid(f"give at most {MAX_PATTERNS} kinds")
        page, token = await _stored_page(self._store.history, request)
        return pb.ListHistoryResponse(faults=page, next_page_token=token)

    @rpc
    async def ListRecoveries(self, request: pb.ListRecoveriesRequest) -> pb.ListRecoveriesResponse:
        page, token = await _stored_page(self._store.recoveries, request)
        return pb.ListRecoveriesResponse(recoveries=page, next_page_token=token)

    @rpc
    async def ListOrders(self, request: pb.ListOrdersRequest) -> pb.ListOrdersResponse:
        page, token = await _stored_page(self._store.orders, request)
        return pb.ListOrdersResponse(orders=page, next_page_token=token)

    @rpc
    async def PreviewConfig(self, request: PreviewConfigRequest) -> PreviewConfigResponse:
        def load() -> AggregatorConfig:
            name = Path("the configuration")
            return yamlfile.convert(yamlfile.parse(name, request.content), AggregatorConfig, name)

        async with self._previewing:
            try:
                return await self._controller.preview(await asyncio.to_thread(load))
            except ConfigError as error:
                raise invalid(str(error)) from None

    async def _matching(self, where: pb.NodeFilter, after: str = "") -> AsyncIterator[pb.Node]:
        names = sorted(self._fleet.records)
        step = max(1, SLICE // (1 + len(where.names) // 20))
        for index, name in enumerate(names[bisect.bisect(names, after) :], 1):
            if (node := self._fleet.view(name)) and views.matches(node, where):
                yield node
            if index % step == 0:
                async with self._turn:  # however many listings there are, a fault waits for one slice of one
                    await asyncio.sleep(0)


def _admit(where: pb.NodeFilter) -> None:
    if max(len(where.names), len(where.kinds), len(where.labels), len(where.health)) > MAX_PATTERNS:
        raise invalid(f"a filter's lists hold at most {MAX_PATTERNS} items each")


async def _stored_page(
    query: Callable[..., Awaitable[Sequence[tuple[int, Item]]]],
    request: pb.ListHistoryRequest | pb.ListRecoveriesRequest | pb.ListOrdersRequest,
) -> tuple[list[Item], str]:
    position = paging.after(request.page_token) if request.page_token else "0"
    if not (position.isascii() and position.isdigit() and len(position) < 19):
        raise invalid("page_token is not one that this call gave out")
    if not 0 <= request.since.seconds < 2**38:
        raise invalid("give a time since 1970")
    if request.node != printable(request.node):  # PostgreSQL fails on a NUL
        raise invalid(f"{printable(request.node)!r} is not a node's name")
    size = paging.size(request.page_size)
    return paging.page(await query(request, after=int(position), limit=size + 1), size)
