"""A small blocking client for ClusterService.

with Client("127.0.0.1:7440") as client:
    for node in client.nodes(NodeFilter(attention=True)):
        print(node.name, [fault.message for fault in node.faults])
"""

import contextlib
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Self

import grpc

from nodemend.errors import NodemendError
from nodemend.transport import CLIENT_OPTIONS
from nodemend.v1 import cluster_pb2 as pb
from nodemend.v1.cluster_pb2_grpc import ClusterServiceStub
from nodemend.v1.fault_pb2 import Fault
from nodemend.values import DEFAULT_ADDRESS


class ClientError(NodemendError):
    """A call failed or was refused. `code` is its gRPC status."""

    def __init__(self, message: str, code: grpc.StatusCode) -> None:
        super().__init__(message)
        self.code = code


class Client:
    def __init__(self, address: str = DEFAULT_ADDRESS, *, timeout: float = 10.0) -> None:
        """`timeout` is in seconds, for each call or page."""
        self._address = address
        self._timeout = timeout
        self._channel = grpc.insecure_channel(address, CLIENT_OPTIONS)
        self._stub = ClusterServiceStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def cluster(self) -> pb.GetClusterResponse:
        with self._errors():
            return self._stub.GetCluster(pb.GetClusterRequest(), self._timeout)

    def nodes(self, where: pb.NodeFilter | None = None) -> Iterator[pb.Node]:
        """Every matching node, over as many pages as it takes."""
        request = pb.ListNodesRequest(filter=where)
        while True:
            with self._errors():
                page = self._stub.ListNodes(request, self._timeout)
            yield from page.nodes
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def node(self, name: str) -> pb.Node:
        with self._errors():
            return self._stub.GetNode(pb.GetNodeRequest(name=name), self._timeout).node

    def watch(self, where: pb.NodeFilter | None = None) -> Iterator[pb.WatchNodesResponse]:
        """Every matching node, then `synced`, then each change, until the client is closed."""
        with self._errors():
            yield from self._stub.WatchNodes(pb.WatchNodesRequest(filter=where))

    def history(self, node: str = "", *, since: datetime | None = None, kinds: Sequence[str] = ()) -> Iterator[Fault]:
        """Past and present faults, oldest first."""
        request = pb.ListHistoryRequest(node=node, kinds=kinds)
        if since is not None:
            request.since.FromDatetime(since)
        while True:
            with self._errors():
                page = self._stub.ListHistory(request, self._timeout)
            yield from page.faults
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def clear(self, *nodes: str, ids: Sequence[str] = ()) -> int:
        """Ends the nodes' faults, or those with these ids, and says how many there were."""
        with self._errors():
            return self._stub.ClearFaults(pb.ClearFaultsRequest(nodes=nodes, ids=ids), self._timeout).cleared

    def run_checks(self, *nodes: str, checks: Sequence[str] = ()) -> None:
        with self._errors():
            self._stub.RunChecks(pb.RunChecksRequest(nodes=nodes, checks=checks), self._timeout)

    def forget(self, *nodes: str) -> None:
        with self._errors():
            self._stub.ForgetNodes(pb.ForgetNodesRequest(nodes=nodes), self._timeout)

    def hold(self, *nodes: str, reason: str) -> None:
        with self._errors():
            self._stub.HoldNodes(pb.HoldNodesRequest(nodes=nodes, reason=reason), self._timeout)

    def maintain(self, *nodes: str, duration: timedelta) -> None:
        request = pb.MaintainNodesRequest(nodes=nodes)
        request.duration.FromTimedelta(duration)
        with self._errors():
            self._stub.MaintainNodes(request, self._timeout)

    def release(self, *nodes: str) -> None:
        with self._errors():
            self._stub.ReleaseNodes(pb.ReleaseNodesRequest(nodes=nodes), self._timeout)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise ClientError(describe(error, self._address), error.code()) from None


def describe(error: grpc.RpcError, address: str) -> str:
    """A failed call in one line."""
    details = error.details() or error.code().name
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        # gRPC wraps the cause in several layers of "what failed: why".
        return f"the aggregator at {address} is unavailable: {details.rpartition(': ')[2]}"
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return f"the aggregator at {address} did not answer in time"
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return f"the server at {address} is not a nodemend aggregator that knows this call"
    return details
