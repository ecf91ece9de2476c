"""The parts of the server's objects that nodemend reads. The rest of each is skipped, and never built."""

import functools
import sys
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import field

from nodemend_adapters.kubernetes import conditions, configmaps
from nodemend_adapters.kubernetes.nodes import ANNOTATIONS, KubeNode


class _Part(msgspec.Struct, rename="camel"):
    pass


class Cause(_Part):
    reason: str = ""
    message: str = ""


class Details(_Part):
    kind: str = ""
    causes: list[Cause] = []


class Status(_Part):
    code: int = 0
    message: str = ""
    details: Details = field(default_factory=Details)


class Fields(_Part):
    spec: dict[str, msgspec.Raw] = field(name="f:spec", default={})
    data: dict[str, msgspec.Raw] = field(name="f:data", default={})


class Manager(_Part):
    manager: str = ""
    fields_v1: Fields = field(default_factory=Fields)


class Owner(_Part):
    kind: str
    name: str
    uid: str


class Metadata(_Part):
    name: str
    uid: str
    resource_version: str
    creation_timestamp: datetime
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Owner] = []
    managed_fields: list[Manager] = []


class Condition(_Part):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class NodeSpec(_Part):
    unschedulable: bool = False
    taints: list[dict[str, Any]] = []
    provider_id: str = field(name="providerID", default="")


class NodeInfo(_Part):
    boot_id: str = field(name="bootID", default="")
    system_uuid: str = field(name="systemUUID", default="")


class NodeStatus(_Part):
    conditions: list[Condition] = []
    node_info: NodeInfo = field(default_factory=NodeInfo)


class Node(_Part):
    metadata: Metadata
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class ConfigMap(_Part):
    metadata: Metadata
    data: dict[str, str] = {}


class Position(_Part):
    resource_version: str
    next: str = field(name="continue", default="")


class Page(_Part):
    metadata: Position
    items: list[msgspec.Raw] | None = None


class Change(_Part):
    type: str
    object: msgspec.Raw


_shared = functools.lru_cache(1024)(conditions.Condition)  # most Nodes of a fleet say the same, as do their labels
_NOBODY: frozenset[str] = frozenset()


def node(text: bytes | msgspec.Raw) -> KubeNode:
    raw = msgspec.json.decode(text, type=Node)
    metadata, spec, said = raw.metadata, raw.spec, raw.status.conditions
    cordoners = frozenset(each.manager for each in metadata.managed_fields if "f:unschedulable" in each.fields_v1.spec)
    return KubeNode(
        metadata.name,
        metadata.uid,
        int(metadata.resource_version),
        metadata.creation_timestamp.astimezone(UTC),
        {sys.intern(each.type): _shared(each.status, each.reason, each.message) for each in said},
        labels={sys.intern(key): sys.intern(value) for key, value in metadata.labels.items()},
        annotations={key: value for key, value in metadata.annotations.items() if key in ANNOTATIONS},
        unschedulable=spec.unschedulable,
        cordon_managers=cordoners or _NOBODY,
        taints=spec.taints,
        ready_transition=next((str(each.last_transition_time) for each in said if each.type == "Ready"), ""),
        boot_id=raw.status.node_info.boot_id,
        provider_id=spec.provider_id,
        system_uuid=raw.status.node_info.system_uuid,
    )


def configmap(text: bytes | msgspec.Raw) -> configmaps.ConfigMap:
    raw = msgspec.json.decode(text, type=ConfigMap)
    metadata = raw.metadata
    return configmaps.ConfigMap(
        metadata.name,
        metadata.uid,
        int(metadata.resource_version),
        raw.data,
        metadata.labels,
        metadata.annotations,
        tuple((owner.kind, owner.name, owner.uid) for owner in metadata.owner_references),
        {key.removeprefix("f:"): each.manager for each in metadata.managed_fields for key in each.fields_v1.data},
    )
