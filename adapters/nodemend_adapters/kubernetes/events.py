"""The Events that tell how a node changed. Pure."""

import hashlib
from typing import NamedTuple

from nodemend.policy import title
from nodemend.v1 import fault_pb2 as pb
from nodemend.v1.cluster_pb2 import AGENT_STATE_SILENT, Node
from nodemend_adapters.kubernetes import conditions

PER_CHANGE = 10  # the history has the rest
_NOTE_BYTES = 1024  # the API server's limit


class Event(NamedTuple):
    name: str
    warning: bool
    reason: str
    note: str


def between(before: Node, after: Node) -> list[Event]:
    """Worst first. A name follows from what happened, so the API server refuses an Event that is sent twice."""
    earlier = {_episode(fault): fault for fault in before.faults}
    present = {_episode(fault): fault for fault in after.faults}
    events = [
        _event(
            after,
            f"{key} {fault.level}",
            fault.level > pb.LEVEL_NOTICE,
            conditions.reason(fault),
            conditions.describe(fault),
        )
        for key, fault in present.items()
        if key not in earlier or earlier[key].level != fault.level
    ]
    events += [
        _event(after, f"{key} ended", False, "FaultEnded", f"{title(fault)} has ended")
        for key, fault in earlier.items()
        if key not in present and fault.level > pb.LEVEL_NOTICE
    ]
    silent = after.agent_state == AGENT_STATE_SILENT
    if silent and before.agent_state != AGENT_STATE_SILENT:
        heard = after.last_heard_time.ToJsonString()
        events.append(_event(after, f"silent {heard}", True, "AgentSilent", "the agent has missed three heartbeats"))
    elif not silent and before.agent_state == AGENT_STATE_SILENT:
        heard = before.last_heard_time.ToJsonString()
        events.append(_event(after, f"heard {heard}", False, "AgentHeard", "the agent is reporting again"))
    return sorted(events, key=lambda event: not event.warning)[:PER_CHANGE]


def _episode(fault: pb.Fault) -> str:
    return f"{fault.id} {fault.start_time.ToNanoseconds()}"


def _event(node: Node, what: str, warning: bool, reason: str, note: str) -> Event:
    digest = hashlib.sha256(f"{node.name} {what}".encode()).hexdigest()[:24]
    return Event(f"nodemend.{digest}", warning, reason, note.encode()[:_NOTE_BYTES].decode(errors="ignore"))
