"""Gathers the evidence: from both aggregators all along, and at the end from the machines and the API server."""

import contextlib
import json
import threading
from collections.abc import Iterable

from benchmarks.chaos.evidence import Blow, Ending, Evidence, Fault, Write
from benchmarks.chaos.lab import Lab
from benchmarks.chaos.nodes import Node
from nodemend.client import Client, ClientError
from nodemend.text import word
from nodemend.v1 import cluster_pb2, fault_pb2
from tests.support.pair import Member

POLL_SECONDS = 0.2


class Witness:
    """It reaches the aggregators past the proxies, and so also hears a leader that is cut off."""

    def __init__(self, lab: Lab) -> None:
        self.roles = dict.fromkeys(lab.pair.members, "")
        self._lab = lab
        self._seen: set[Fault] = set()
        self._leaders: dict[int, str] = {}

    def follow(self, member: Member, over: threading.Event) -> None:
        while not over.wait(POLL_SECONDS):
            with Client(member.address, timeout=2, tls_dir=self._lab.pair.tls_dir) as client:
                while self._ask(member, client) and not over.wait(POLL_SECONDS):
                    pass

    def _ask(self, member: Member, client: Client) -> str:
        try:
            self._leaders[client.cluster().epoch] = member.name
            self._seen.update(_xids(fault for node in client.nodes() for fault in node.faults))
            self.roles[member] = "leader"
        except ClientError as error:
            self.roles[member] = "standby" if "is a standby" in str(error) else ""
        return self.roles[member]

    def evidence(self, wanted: int, blows: list[Blow], healthy: list[Node]) -> Evidence:
        """Raises ClientError while no aggregator leads."""
        lab, nodes = self._lab, list(self._lab.nodes)
        seen = self._seen.copy()  # first, so that the history cannot be older
        views = {node.name: node for node in lab.pair.ask(lambda client: list(client.nodes()))}
        return Evidence(
            wanted=wanted,
            blows=blows,
            injections=[injection for node in nodes for injection in node.injections],
            seen=seen,
            history=_xids(lab.pair.ask(lambda client: list(client.history()))),
            commands=[command for node in nodes for command in node.ledger()],
            writes=audited((lab.cluster.folder / "audit.log").read_text(errors="replace").splitlines()),
            endings={node.name: _ending(node, views.get(node.name), node in healthy) for node in nodes},
            healthy={node.name for node in healthy},
            leaders=self._leaders.copy(),
            crashes=[crash for victim in lab.victims() for crash in victim.crashes],
        )


def audited(lines: Iterable[str]) -> list[Write]:
    """A pod is named NODE.ROLE."""
    writes = []
    for line in lines:
        with contextlib.suppress(json.JSONDecodeError):  # the server was killed in mid-line
            about = json.loads(line).get("objectRef", {})
            if about.get("resource") == "nodes" and "subresource" not in about:
                writes.append(Write(about["name"], "patch"))
            elif about.get("subresource") == "eviction":
                writes.append(Write(about["name"].partition(".")[0], "eviction"))
    return writes


def complaint(view: cluster_pb2.Node | None) -> str:
    if view is None:
        return "the leader does not know it"
    if view.HasField("recovery"):
        return f"its recovery is {word(view.recovery, 'phase')}: {view.plan.text}"
    if view.health != cluster_pb2.HEALTH_HEALTHY or view.agent_state != cluster_pb2.AGENT_STATE_CONNECTED:
        return f"it is {word(view, 'health')}, and its agent is {word(view, 'agent_state')}: {view.plan.text}"
    # Its third fault rightly flags it, and it stays in service.
    reasons = [each for each in view.attention if each != cluster_pb2.ATTENTION_REPEAT_OFFENDER]
    return f"it needs a person for {cluster_pb2.Attention.Name(reasons[0])}: {view.plan.text}" if reasons else ""


def _ending(node: Node, view: cluster_pb2.Node | None, healthy: bool) -> Ending:
    listed = node.node()
    marked = "nodemend/cordon" in listed["metadata"].get("annotations", {})
    unheard = "" if view and view.boot_id == node.boot() else "the leader has not heard of its present boot"
    unmended = "it still has its fault" if any(i.boot == node.boot() for i in node.injections) else ""
    return Ending(
        powered=node.up,
        cordoned=marked or listed["spec"].get("unschedulable", False),
        cordons=node.cordons,
        kept_pod=not healthy or node.running() == ["work"],  # nothing would make it again
        complaint=complaint(view) or unheard or unmended,
    )


def _xids(faults: Iterable[fault_pb2.Fault]) -> list[Fault]:
    return [Fault(f.node, f.device, f.start_time.ToNanoseconds()) for f in faults if f.kind == "xid"]
