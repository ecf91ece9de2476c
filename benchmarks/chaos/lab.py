"""Everything that a run consists of, on loopback. Each way between two parts has a proxy of its own."""

import contextlib
import functools
import io
import json
import os
import signal
import threading
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.chaos.deck import LEASE
from benchmarks.chaos.nodes import Closing, Node
from benchmarks.chaos.victims import Database, Server, Victim, pids
from tests.support.kubernetes import Kubernetes
from tests.support.pair import Member, Pair
from tests.support.pki import Pki
from tests.support.postgres import Postgres
from tests.support.power import commands
from tests.support.proxy import Proxy

# A command that a lost leader had claimed but not begun is waited for this long. That has to fit in the time to mend.
COMMAND_TIMEOUT = "45s"
SETTINGS = {
    "mode": "enforce",
    "lease": f"{LEASE:g}s",
    "intervals": {"heartbeat": "1s", "report": "200ms"},
    "checks": {"disabled": ["gpu", "bmc", "infiniband", "boot-disk", "dpc", "services"]},  # whatever this machine has
    "recovery": {"max_unavailable": "100%", "max_restarts": 10, "settle": "100ms"},  # no budget shields a healthy node
}


class Lab:
    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        """`stack` ends it all, however far it got."""
        self.nodes: list[Node] = []
        self._lock, self._closed = threading.Lock(), False
        (folder / "kubernetes").mkdir()
        self.cluster = Kubernetes(folder / "kubernetes")
        stack.callback(self.cluster.stop)
        postgres = Postgres()
        stack.callback(postgres.close)
        self.cluster.wait()
        self.cluster.allow_recovery()
        # No controllers. Their watches lag after each kill of the API server, so with the tests' short grace period
        # they call every node unreachable. That is an outage, after which no node is drained for ten minutes.
        self.cluster.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
        self.pair, self._pki = Pair(folder, postgres), Pki(folder / "pki")
        self.pair.tls_dir = self._pki.issue("viewer")
        self._to_api = {member: Proxy(self.cluster.port) for member in self.pair.members}
        stack.callback(self._close)
        for member in self.pair.members:
            member.start(self._settings(member))
        self.aggregators = {m: Victim(m.name, m.process, functools.partial(self._wires, m)) for m in self.pair.members}
        wires = [member.wire for member in self.pair.members]
        self.database = Database("postgres", postgres.server, lambda: wires, postgres.answers)
        self.apiserver = Server("apiserver", self.cluster.apiserver, lambda: [*self._to_api.values()], self._is_ready)

    def add_node(self, name: str) -> Node:
        with self._lock:
            if self._closed:
                raise Closing
            node = Node(self.cluster, name, self.pair, self._pki.issue("node", name))
            self.nodes.append(node)
        node.register()
        return node

    def victims(self) -> list[Victim]:
        return [self.database, self.apiserver, *self.aggregators.values(), *(node.victim for node in self.nodes)]

    def _settings(self, member: Member) -> dict[str, Any]:
        kubeconfig = json.loads(self.cluster.kubeconfig.read_text())
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self._to_api[member].port}"
        (path := self.pair.folder / f"{member.name}.kubeconfig").write_text(json.dumps(kubeconfig))
        return SETTINGS | {
            "tls_dir": str(self._pki.issue("aggregator", member.name)),
            "kubernetes": {"kubeconfig": str(path)},
            "machines": commands(f"{self.cluster.folder}/{{node}}", timeout=COMMAND_TIMEOUT),
        }

    def _wires(self, member: Member) -> list[Proxy]:
        """The first is the one to the database."""
        place = self.pair.members.index(member)
        return [member.wire, self._to_api[member], *(node.wires[place] for node in self.nodes)]

    def _is_ready(self) -> bool:
        with contextlib.suppress(httpx2.HTTPError):
            return bool(self.cluster.call("GET", "/api/v1/namespaces/default"))
        return False

    def _close(self) -> None:
        with self._lock:
            self._closed = True
        for node in self.nodes:
            node.close()
        with contextlib.redirect_stdout(io.StringIO()):
            self.pair.close()
        for wire in self._to_api.values():
            wire.close()
        self._end_commands()

    def _end_commands(self) -> None:
        """A command's supervisor outlives its aggregator, and would wait ten minutes for the database."""
        ours = {bytes(node.folder / "cloud") for node in self.nodes}
        for pid in pids():
            with contextlib.suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
                if ours.intersection(words) and b"sh" in words and os.getpgid(pid) == pid:
                    os.killpg(pid, signal.SIGKILL)
