"""The few Kubernetes calls that the publisher makes. lightkube's types and errors stay behind this file."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import lightkube
from lightkube.models.core_v1 import ObjectReference
from lightkube.models.meta_v1 import ObjectMeta
from lightkube.resources import core_v1, events_v1
from lightkube.types import PatchType

from nodemend.errors import ConfigError
from nodemend.text import printable
from nodemend_adapters.kubernetes.conditions import Condition
from nodemend_adapters.kubernetes.events import Event

EVENT_NAMESPACE = "default"  # where kubectl looks for a Node's Events
WATCH_SECONDS = 300  # a watch has no read time-out, so one whose connection died unnoticed is replaced this often


class KubeError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(printable(message))
        self.status = status  # 0 when there was no answer


class KubeNode(NamedTuple):
    name: str
    uid: str
    version: int
    created: datetime
    conditions: dict[str, Condition]


class Api:
    def __init__(self, kubeconfig: Path | None) -> None:
        """Without a kubeconfig, the pod's service account. Nothing is contacted yet."""
        try:
            config = (
                lightkube.KubeConfig.from_file(kubeconfig)
                if kubeconfig
                else lightkube.KubeConfig.from_service_account()
            )
            self._client = lightkube.AsyncClient(config, field_manager="nodemend")
        except Exception as error:  # lightkube lets out whatever a malformed file happens to cause
            source = f"kubernetes.kubeconfig: cannot use {kubeconfig}" if kubeconfig else "kubernetes: not in a pod"
            raise ConfigError(printable(f"{source}: {' '.join(str(error).split())}")) from None

    async def close(self) -> None:
        await self._client.close()

    async def list_nodes(self) -> tuple[list[KubeNode], str]:
        """All of them, and the version to watch from."""
        with _errors():
            listing = self._client.list(core_v1.Node, chunk_size=200)
            return [_node(node) async for node in listing], listing.resourceVersion

    async def watch_nodes(self, version: str) -> AsyncIterator[tuple[KubeNode, bool]]:
        """Each changed Node, and whether it was deleted. It ends only by raising."""
        loop = asyncio.get_running_loop()
        with _errors():
            while True:
                until = loop.time() + WATCH_SECONDS
                changes = aiter(self._client.watch(core_v1.Node, resource_version=version))
                while True:
                    try:
                        async with asyncio.timeout_at(until):
                            action, raw = await anext(changes)
                    except TimeoutError:
                        break
                    node = _node(raw)
                    version = str(node.version)
                    yield node, action == "DELETED"

    async def patch_conditions(self, node: KubeNode, items: list[dict[str, str]]) -> KubeNode:
        # A strategic merge goes by `type` and leaves the other conditions alone; a JSON merge would erase them.
        # The UID makes the server refuse the patch if another Node has taken the name.
        body = {"metadata": {"uid": node.uid}, "status": {"conditions": items}}
        with _errors():
            return _node(await self._client.patch(core_v1.Node.Status, node.name, body, patch_type=PatchType.STRATEGIC))

    async def create_event(self, node: KubeNode, event: Event, when: datetime) -> None:
        with _errors():
            await self._client.create(
                events_v1.Event(
                    metadata=ObjectMeta(name=event.name, namespace=EVENT_NAMESPACE),
                    # The server wants six fractional digits, and a whole second is sent with none.
                    eventTime=when.replace(microsecond=when.microsecond or 1),
                    type="Warning" if event.warning else "Normal",
                    action="Report",
                    reason=event.reason,
                    note=event.note,
                    regarding=ObjectReference(apiVersion="v1", kind="Node", name=node.name, uid=node.uid),
                    reportingController="nodemend",
                    reportingInstance=socket.gethostname(),
                )
            )


def _node(raw: Any) -> KubeNode:
    conditions = (raw.status and raw.status.conditions) or ()
    return KubeNode(
        raw.metadata.name,
        raw.metadata.uid,
        int(raw.metadata.resourceVersion),
        raw.metadata.creationTimestamp.astimezone(UTC),
        {c.type: Condition(c.status, c.reason or "", c.message or "") for c in conditions},
    )


@contextlib.contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except lightkube.ApiError as error:
        raise KubeError(f"{error.status.code} {error.status.message}", error.status.code or 0) from None
    except httpx2.HTTPStatusError as error:
        raise KubeError(
            f"{error.response.status_code} {error.response.reason_phrase}", error.response.status_code
        ) from None
    except Exception as error:  # a credential plugin, or a proxy that answers in the server's place, can cause any
        raise KubeError(str(error) or type(error).__name__) from None
