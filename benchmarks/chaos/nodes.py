"""Stand-in workers that keep their own records, and the faults that the sick ones get."""

import contextlib
import math
import random
import threading
import time
from collections.abc import Callable
from typing import Any

import httpx2

from benchmarks.chaos.evidence import Command, Injection
from benchmarks.chaos.victims import Victim
from tests.support.kubernetes import Kubernetes
from tests.support.pair import Pair
from tests.support.power import Powered
from tests.support.processes import NODEMEND
from tests.support.proxy import Proxy
from tests.support.worker import PODS, RESOURCES, Worker

FAULTS = 7  # for one node. Each doubles its settle time, so a fresh node then takes its turn
XIDS = (79, 48, 62, 64, 74, 95, 119, 120)  # one for each node in turn, since five nodes with the same are an outage
GRACE_SECONDS = 10.0
BOOT_ID = "proc/sys/kernel/random/boot_id"
# Takes FOLDER and VERB. The power changes halfway through.
CLOUD = f"""cd "$1" || exit
echo "began $$ $(date +%s.%N) $2 $NODEMEND_IDEMPOTENCY_KEY $(cat {BOOT_ID})" >> ledger
sleep "$(cat "$2.half")"
echo "$2" >> power
sleep "$(cat "$2.half")"
echo "ended $$ $(date +%s.%N)" >> ledger
"""


class Closing(Exception):
    """The run is over."""


class Node(Worker):
    """Its kubelet has a thread of its own, so that the power does not wait for a frozen API server."""

    def __init__(self, cluster: Kubernetes, name: str, pair: Pair, tls_dir: object) -> None:
        super().__init__(cluster, name, pair)
        self.injections: list[Injection] = []
        self.cordons, self.looks_cordoned = 0, False
        self.wires = [Proxy(int(member.address.rpartition(":")[2])) for member in pair.members]
        for file, text in {"cloud": CLOUD, "ledger": "", "stop.half": "0", "start.half": "0"}.items():
            self.machine.write(file, text)
        flags = ["--aggregator", ",".join(f"127.0.0.1:{wire.port}" for wire in self.wires), "--tls-dir", tls_dir]
        flags += ["--node", name, "--state-dir", pair.folder / name]
        flags += ["--host-root", self.folder, "--kernel-log", self.machine.log]
        self.victim = Victim(name, pair.spawn(name, [*NODEMEND, "agent", *flags]), lambda: self.wires)
        self._kubelet = threading.Thread(target=self._keep_ticking)
        self._kubelet.start()
        Powered.__enter__(self)

    def close(self) -> None:
        Powered.__exit__(self)
        self._kubelet.join()
        for wire in self.wires:
            wire.close()

    def register(self) -> None:
        lease = {"metadata": {"name": self.name}, "spec": {"holderIdentity": self.name}}
        self._insist("POST", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases", lease)
        status = {"capacity": RESOURCES, "allocatable": RESOURCES}
        self._insist("POST", "/api/v1/nodes", {"metadata": {"name": self.name}, "status": status})

    def add_pod(self, role: str, resource: str | None = None) -> None:
        pod = self.template(role, resource, nodeName=self.name)
        pod["metadata"]["name"] = f"{self.name}.{role}"
        self._insist("POST", PODS, pod)

    def fall_ill(self, number: int, dice: random.Random, calm: threading.Event) -> None:
        """Again and again, until `calm`. A fault comes only in a new boot, so each is owed exactly one restart."""
        relapse = False
        for turn in range(FAULTS):
            lull, job, stop, start = (dice.uniform(0.3, most) for most in (3, 3, 1.5, 1.5))
            if not relapse:
                self.add_pod(f"web-{turn}")
                self.add_pod(f"job-{turn}", "nvidia.com/gpu")
                calm.wait(lull)
            if not calm.is_set():
                self.machine.write("stop.half", f"{stop:.2f}")
                self.machine.write("start.half", f"{start:.2f}")
                self._inject(XIDS[number % len(XIDS)], f"0000:{0x10 + turn:02x}:00")
            calm.wait(job)
            self._insist("DELETE", f"{PODS}/{self.name}.job-{turn}", {"gracePeriodSeconds": 0})
            relapse = dice.random() < 0.2  # before its release
            self._until(lambda: calm.is_set() or (self.up and self.boot() != self.injections[-1].boot))
            self._until(lambda relapse=relapse: calm.is_set() or relapse or not self.looks_cordoned)
            if calm.is_set():
                return

    def boot(self) -> str:
        return (self.folder / BOOT_ID).read_text().strip()

    def ledger(self) -> list[Command]:
        commands: list[Command] = []
        places = {}
        for event, pid, moment, *rest in map(str.split, (self.folder / "ledger").read_text().splitlines()):
            if event == "began":
                verb, key, boot = [*rest, ""][:3]  # no boot id in the instant of a reboot
                places[pid] = len(commands)
                commands.append(Command(self.name, verb, key, boot, float(moment)))
            else:
                commands[places[pid]] = commands[places[pid]]._replace(ended=float(moment))
        return commands

    def is_being_stopped(self) -> bool:
        return any(command.verb == "stop" and command.ended == math.inf for command in self.ledger())

    def go_down(self) -> None:
        self.victim.power(False)

    def come_up(self) -> None:
        self.victim.power(True)

    def tick(self) -> None:
        """The kubelet is not on the power's thread."""

    def _keep_ticking(self) -> None:
        """It also stands in for the node controller, which gives up on a machine that stays off."""
        unknown = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        lapses = math.inf
        while not self._closing.wait(0.7):
            if self.up:
                super().tick()
                lapses = time.monotonic() + GRACE_SECONDS
            elif time.monotonic() > lapses:
                with contextlib.suppress(httpx2.HTTPError):
                    self.cluster.call("PATCH", f"{self.path}/status", unknown)
                    lapses = math.inf

    def _be_a_kubelet(self, node: dict[str, Any]) -> None:
        cordoned = node["spec"].get("unschedulable", False)
        self.cordons += cordoned and not self.looks_cordoned
        self.looks_cordoned = cordoned
        super()._be_a_kubelet(node)

    def _inject(self, xid: int, device: str) -> None:
        self.injections.append(Injection(self.name, device, self.boot(), time.time()))
        self.machine.print(f"NVRM: Xid (PCI:{device}): {xid}, pid='<unknown>', name=<unknown>, injected")

    def _insist(self, method: str, path: str, body: object) -> None:
        def done() -> bool:
            with contextlib.suppress(httpx2.TransportError):
                try:
                    return self.cluster.call(method, path, body) is not None or method == "DELETE"
                except httpx2.HTTPStatusError as error:
                    return error.response.status_code == 409 and method == "POST"  # only its answer was lost
            return False

        self._until(done)

    def _until(self, probe: Callable[[], bool]) -> None:
        while not probe():
            if self._closing.wait(0.3):
                raise Closing
