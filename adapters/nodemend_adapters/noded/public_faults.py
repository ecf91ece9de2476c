"""Which DPC faults ClusterD has yet to accept. Pure. Times are seconds since 1970."""

import dataclasses
import hashlib
import math
import uuid
from collections.abc import Sequence

from nodemend.policy import serious, waived
from nodemend.v1 import fault_pb2 as pb
from nodemend.v1.cluster_pb2 import AGENT_STATE_CONNECTED, MANDATE_PUBLISH, MANDATE_UNSPECIFIED, MANDATE_WITHDRAW, Node
from nodemend.v1.clusterd_pb2 import PublicFault, PublicFaultInfluence, PublicFaultRequest

SEEDS = {"110001020": "DPC_PROCESS", "110001021": "DPC_MEMORY"}  # in the order in which they are sent
MAX_FAULTS = 100
LAST_TRIES = 10  # for a node that has left, which ClusterD may refuse for ever


@dataclasses.dataclass(slots=True)
class _Entry:
    since: float | None  # None while the fault is absent
    devices: Sequence[int]
    accepted: bool | None = None  # whether it is present, as ClusterD has it. None while we cannot know
    accepted_at: float = -math.inf
    news: bool = False  # a change, and not only what a new aggregator says of every node
    invalid: int = 0  # refusals in a row
    left: bool = False
    withheld: bool = False  # it may not be sent as it is now
    tried: bool = False


class PublicFaults:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._sent: dict[tuple[str, str], bool] = {}

    def update(self, name: str, node: Node | None) -> None:
        """Faults begin only where the planner lets us publish, and end only on the agent's word."""
        faults = {fault.code: fault for fault in serious(node.faults) if fault.kind == "dpc"} if node else {}
        checked = node and any(check.name == "dpc" and check.state == pb.CHECK_STATE_OK for check in node.checks)
        first = node and checked and node.agent_state == AGENT_STATE_CONNECTED and node.mandate > MANDATE_WITHDRAW
        devices = [number for number in sorted(set(node.machine.npus)) if number < 32] if node else []
        for code in SEEDS:
            entry, fault = self._entries.get((name, code)), faults.get(code)
            if node is None:
                if entry and entry.tried and entry.accepted is not False:
                    entry.since, entry.news, entry.left, entry.withheld = None, True, True, False
                else:
                    self._entries.pop((name, code), None)
            elif fault or entry or first:
                entry = self._entries.setdefault((name, code), _Entry(None, ()))
                since = fault.start_time.ToMilliseconds() / 1000 if fault else None
                entry.news = entry.news or since != entry.since
                entry.since, entry.devices, entry.left = since, devices or entry.devices or [0], False
                may_begin = fault and node.mandate >= MANDATE_PUBLISH and not waived(node, fault)
                may_end = not fault and node.mandate > (MANDATE_UNSPECIFIED if entry.tried else MANDATE_WITHDRAW)
                entry.withheld = not (may_begin or may_end)

    def request(self, now: float, refresh: float) -> PublicFaultRequest | None:
        """Follow it with `answered`. A present fault is sent again at each refresh, in case ClusterD has lost it."""
        due = [
            (entry.invalid, not entry.news, key)
            for key, entry in self._entries.items()
            if not entry.withheld
            if entry.accepted != (entry.since is not None) or (entry.accepted and now >= entry.accepted_at + refresh)
        ]
        if not due:
            return None
        due.sort()
        # One bad member spoils a call. So those that were refused go last, and in halves until it is alone.
        keys = [key for invalid, _, key in due[: max(1, MAX_FAULTS >> min(due[0][0], 8))] if invalid == due[0][0]]
        self._sent = {key: self._entries[key].since is not None for key in keys}
        faults = [self._fault(*key, now) for key in sorted(keys)]
        return PublicFaultRequest(
            id=str(uuid.uuid4()), timestamp=int(now * 1000), version="1.0", resource="dpcStorage", faults=faults
        )

    def answered(self, now: float, *, accepted: bool, invalid: bool = False) -> None:
        for key, present in self._sent.items():
            if (entry := self._entries.get(key)) is None:
                continue
            # With no answer it may have arrived, so the opposite has to be sent too if that is true by then.
            entry.accepted, entry.accepted_at = present if accepted else None, now
            entry.tried = True
            entry.invalid = 0 if accepted else entry.invalid + invalid
            entry.news = entry.news and entry.accepted != (entry.since is not None)
            if entry.left and (entry.accepted is False or entry.invalid >= LAST_TRIES):
                del self._entries[key]

    def _fault(self, name: str, code: str, now: float) -> PublicFault:
        entry = self._entries[name, code]
        return PublicFault(
            fault_id=hashlib.sha256(f"{name}/{SEEDS[code]}".encode()).hexdigest(),
            fault_type="Node",
            fault_code=code,
            fault_time=int(1000 * (now if entry.since is None else entry.since)),
            assertion="recover" if entry.since is None else "occur",
            influence=[PublicFaultInfluence(node_name=name, device_ids=entry.devices)],
        )
