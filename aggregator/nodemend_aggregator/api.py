"""ClusterService."""

import asyncio
import bisect
import collections
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from nodemend import __version__
from nodemend.text import printable
from nodemend.v1 import cluster_pb2 as pb
from nodemend.v1.agent_pb2 import Command, RunChecksCommand
from nodemend.v1.cluster_pb2_grpc import ClusterServiceServicer
from nodemend_aggregator import records, views
from nodemend_aggregator.fleet import Edit, Fleet
from nodemend_aggregator.intake import Intake
from nodemend_aggregator.refusal import Refusal, invalid
from nodemend_aggregator.store.store import Store, StoreError

DEFAULT_PAGE = 500
MAX_PAGE = 1000
PAGE_BYTES = 2 << 20  # gRPC clients refuse more than 4 MiB unless told otherwise
MAX_PATTERNS = 1000
MAX_MAINTENANCE_SECONDS = 366 * 86400

Request = TypeVar("Request")
Response = TypeVar("Response")
Item = TypeVar("Item", bound=Message)
Key = TypeVar("Key")
Context = grpc.aio.ServicerContext[Any, Any]


def _rpc(
    method: Callable[["ClusterApi", Request], Awaitable[Response]],
) -> Callable[["ClusterApi", Request, Context], Coroutine[Any, Any, Response]]:
    async def call(self: "ClusterApi", request: Request, context: Context) -> Response:
        try:
            return await method(self, request)
        except Refusal as refusal:
            await context.abort(refusal.code, str(refusal))
        except StoreError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

    return call


class ClusterApi(ClusterServiceServicer):
    def __init__(self, fleet: Fleet, intake: Intake, store: Store, problems: Callable[[], list[str]]) -> None:
        self._fleet = fleet
        self._intake = intake
        self._store = store
        self._problems = problems

    @_rpc
    async def GetCluster(self, request: pb.GetClusterRequest) -> pb.GetClusterResponse:
        count = collections.Counter([node.health async for node in self._matching(pb.NodeFilter())])
        return pb.GetClusterResponse(
            version=__version__,
            nodes=count.total(),
            healthy=count[pb.HEALTH_HEALTHY],
            degraded=count[pb.HEALTH_DEGRADED],
            unhealthy=count[pb.HEALTH_UNHEALTHY],
            unknown=count[pb.HEALTH_UNKNOWN],
            problems=self._problems(),
        )

    @_rpc
    async def ListNodes(self, request: pb.ListNodesRequest) -> pb.ListNodesResponse:
        _admit(request.filter)
        if request.page_token and not request.page_token.startswith("after:"):
            raise invalid("page_token is not one that ListNodes gave out")
        size, nodes = _page_size(request.page_size), []
        async for node in self._matching(request.filter, after=request.page_token.removeprefix("after:")):
            nodes.append((node.name, node))
            if len(nodes) > size:
                break
        page, token = _page(nodes, size)
        return pb.ListNodesResponse(nodes=page, next_page_token=token)

    @_rpc
    async def GetNode(self, request: pb.GetNodeRequest) -> pb.GetNodeResponse:
        return pb.GetNodeResponse(node=self._fleet.view(self._known([request.name])[0]))

    async def WatchNodes(self, request: pb.WatchNodesRequest, context: Context) -> AsyncIterator[pb.WatchNodesResponse]:
        try:
            _admit(request.filter)
        except Refusal as refusal:
            await context.abort(refusal.code, str(refusal))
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

    @_rpc
    async def ListHistory(self, request: pb.ListHistoryRequest) -> pb.ListHistoryResponse:
        position = request.page_token.removeprefix("after:") if request.page_token else "0"
        if not (position.isascii() and position.isdigit() and len(position) < 19):
            raise invalid("page_token is not one that ListHistory gave out")
        if len(request.kinds) > MAX_PATTERNS or not 0 <= request.since.seconds < 2**38:
            raise invalid(f"give at most {MAX_PATTERNS} kinds, and a time since 1970")
        size = _page_size(request.page_size)
        rows = await self._store.history(request, after=int(position), limit=size + 1)
        page, token = _page(rows, size)
        return pb.ListHistoryResponse(faults=page, next_page_token=token)

    @_rpc
    async def ClearFaults(self, request: pb.ClearFaultsRequest) -> pb.ClearFaultsResponse:
        names, ids = self._known(request.nodes), set(request.ids)
        if missing := ids - {fault.id for name in names for fault in self._fleet.records[name].faults}:
            raise Refusal(grpc.StatusCode.NOT_FOUND, f"no such fault there: {printable(min(missing))}")
        outcomes = await self._edit(names, functools.partial(records.clear, ids=ids, now=datetime.now(UTC)))
        for outcome in outcomes:
            if outcome.record and outcome.ended:
                self._intake.push_clearances(outcome.record)
        return pb.ClearFaultsResponse(cleared=sum(len(outcome.ended) for outcome in outcomes))

    @_rpc
    async def RunChecks(self, request: pb.RunChecksRequest) -> pb.RunChecksResponse:
        names, links = self._known(request.nodes), self._intake.links
        if away := [name for name in names if name not in links]:
            raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, f"{away[0]}: its agent is not connected")
        command = Command(run_checks=RunChecksCommand(checks=request.checks))
        await asyncio.gather(*(links[name].ask(command) for name in names))
        return pb.RunChecksResponse()

    @_rpc
    async def ForgetNodes(self, request: pb.ForgetNodesRequest) -> pb.ForgetNodesResponse:
        names = self._known(request.nodes)
        for name in names:
            presence = self._fleet.presence[name]
            if presence.connected and not presence.silent:
                message = f"{name}: its agent is connected and would bring it back; stop the agent first"
                raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, message)
        for name in self._intake.links.keys() & names:
            self._intake.links[name].hang_up()
        await self._edit(names, functools.partial(records.forget, now=datetime.now(UTC)))
        return pb.ForgetNodesResponse()

    @_rpc
    async def HoldNodes(self, request: pb.HoldNodesRequest) -> pb.HoldNodesResponse:
        if not (reason := printable(request.reason.strip())):
            raise invalid("a hold needs a reason")
        await self._edit(
            self._known(request.nodes), functools.partial(records.hold, reason=reason, now=datetime.now(UTC))
        )
        return pb.HoldNodesResponse()

    @_rpc
    async def MaintainNodes(self, request: pb.MaintainNodesRequest) -> pb.MaintainNodesResponse:
        if not 0 < request.duration.ToNanoseconds() <= MAX_MAINTENANCE_SECONDS * 10**9:
            raise invalid("a maintenance needs a duration, of at most a year")
        until = datetime.now(UTC) + request.duration.ToTimedelta()
        await self._edit(self._known(request.nodes), functools.partial(records.maintain, until=until))
        return pb.MaintainNodesResponse()

    @_rpc
    async def ReleaseNodes(self, request: pb.ReleaseNodesRequest) -> pb.ReleaseNodesResponse:
        await self._edit(self._known(request.nodes), records.release)
        return pb.ReleaseNodesResponse()

    def _known(self, names: Sequence[str]) -> list[str]:
        if not names:
            raise invalid("name at least one node")
        for name in names:
            if name not in self._fleet.records:
                raise Refusal(grpc.StatusCode.NOT_FOUND, f"no node is named {printable(name)!r}")
        return list(dict.fromkeys(names))

    async def _edit(self, names: Iterable[str], edit: Edit) -> list[records.Outcome]:
        return await asyncio.gather(*(self._fleet.edit(name, edit) for name in names))

    async def _matching(self, where: pb.NodeFilter, after: str = "") -> AsyncIterator[pb.Node]:
        names = sorted(self._fleet.records)
        for index, name in enumerate(names[bisect.bisect(names, after) :], 1):
            if (node := self._fleet.view(name)) and views.matches(node, where):
                yield node
            if index % 200 == 0:
                await asyncio.sleep(0)  # a listing of a large fleet must not hold up a fault


def _admit(where: pb.NodeFilter) -> None:
    if max(len(where.names), len(where.kinds), len(where.labels), len(where.health)) > MAX_PATTERNS:
        raise invalid(f"a filter's lists hold at most {MAX_PATTERNS} items each")


def _page_size(asked: int) -> int:
    return min(asked or DEFAULT_PAGE, MAX_PAGE)


def _page(rows: Sequence[tuple[Key, Item]], size: int) -> tuple[list[Item], str]:
    """As many rows as fit, and the token for the rest."""
    page: list[Item] = []
    room = PAGE_BYTES
    for _, item in rows:
        room -= item.ByteSize()
        if len(page) == size or (page and room < 0):
            return page, f"after:{rows[len(page) - 1][0]}"
        page.append(item)
    return page, ""
