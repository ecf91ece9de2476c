"""The engineer on call. A recovery that a mishap made give up its stop waits for a person, and rightly so."""

import contextlib

from benchmarks.chaos.aggregators import NO_ROOM
from benchmarks.chaos.lab import Lab
from benchmarks.chaos.nodes import Node
from benchmarks.chaos.witness import Witness
from nodemend.client import Client, ClientError
from nodemend.v1 import cluster_pb2
from nodemend.v1.recovery_pb2 import PHASE_HELD, REASON_STOP_ABANDONED

ORDER_SECONDS = 30.0  # longer than any freeze, so that no order is still on its way when it is given again


def answer_calls(lab: Lab, witness: Witness) -> None:
    """Asks for the repair again. A node that is held for anything else, or that is off, is left to the judges."""
    while not lab.over.wait(1):
        for node in lab.present_nodes():
            if not _has_called(node, witness.view(node)):
                continue
            client = Client(lab.site.address, timeout=ORDER_SECONDS, tls_dir=lab.site.tls_dir)
            with contextlib.suppress(ClientError), client:
                if _has_called(node, client.node(node.name)):
                    client.recover(node.name)
                    witness.calls.append(node.name)


def _has_called(node: Node, view: cluster_pb2.Node) -> bool:
    failure = view.recovery.failure
    explained = failure.reason == REASON_STOP_ABANDONED or NO_ROOM.search(failure.text)
    held = view.recovery.phase == PHASE_HELD and explained and not view.HasField("repair")
    return bool(held and node.up and node.has_fault() and view.boot_id == node.boot())
