"""Judges ports against what they have been. Pure."""

import msgspec

from nodemend.v1 import fault_pb2 as pb
from nodemend_agent.checks.base import state
from nodemend_agent.checks.infiniband.ports import GROWTH, Port
from nodemend_agent.checks.ledger import Sighting

FLAPS = 3
FLAP_SECONDS = 3600


class Best(msgspec.Struct):
    """A port that has been active, and the highest rate that it had."""

    name: str
    rate: float
    awaited: bool = False  # from an earlier boot, and not yet seen in this one


class PortHistory:
    def __init__(self, baseline: dict[str, Best]) -> None:
        self.baseline = baseline
        self._counters: dict[str, dict[str, int]] = {}
        self._flaps: dict[str, list[float]] = {}

    def learn(self, ports: dict[str, Port]) -> None:
        """A port that never was active is uncabled, for all we know."""
        for key, port in ports.items():
            if port.active and key not in self.baseline:
                # Over a boot, a virtual machine's addresses can move, and a card can go to another slot.
                moved = [
                    k for k, b in self.baseline.items() if b.awaited and k not in ports and b.rate <= (port.rate or 0)
                ]
                self.baseline[key] = self.baseline.pop(moved[0]) if moved else Best(port.name, 0)
            if best := self.baseline.get(key):
                best.awaited = False
                if port.active:
                    best.name, best.rate = port.name, max(best.rate, port.rate or 0)

    def states(self, ports: dict[str, Port], expected: int) -> list[pb.Finding]:
        active = {key for key, port in ports.items() if port.active}
        found = []
        for key, best in self.baseline.items():
            if key not in ports:
                found.append(state("infiniband", "card-vanished", best.name, f"{best.name} ({key}) is gone from sysfs"))
            elif key not in active:
                found.append(
                    state("infiniband", "port-down", best.name, f"{best.name} was active, and is {ports[key].state}")
                )
            elif (rate := ports[key].rate) and rate < best.rate:
                message = f"{best.name} runs at {rate:g} Gb/s, and has run at {best.rate:g}"
                found.append(state("infiniband", "rate-lowered", best.name, message))
        if len(self.baseline.keys() | active) < expected:
            message = f"{len(active)} ports are active, and {expected} are expected"
            found.append(state("infiniband", "too-few-ports", "", message))
        return found

    def events(self, ports: dict[str, Port], now: float) -> list[Sighting]:
        """Counters are totals that can be reset or stick at their maximum, so only growth counts."""
        sightings = []
        for key, port in ports.items():
            before = self._counters.get(key, {})
            growth = {name: count - before.get(name, count) for name, count in port.counters.items()}
            self._counters[key] = before | port.counters
            if grown := [name for name, least in GROWTH.items() if growth.get(name, 0) >= least]:
                sightings.append(Sighting("infiniband", f"{', '.join(grown)} grew on {port.name}", "errors", port.name))
            if (downs := growth.get("link_downed", 0)) > 0:
                flaps = self._flaps[key] = [*self._flaps.get(key, ()), *[now] * min(downs, FLAPS)][-FLAPS:]
                if len(flaps) == FLAPS and now - flaps[0] <= FLAP_SECONDS:
                    message = f"{port.name} went down {FLAPS} times within an hour"
                    sightings.append(Sighting("infiniband", message, "flapping", port.name))
        return sightings

    def accept(self, name: str) -> None:
        """The port's present state is its new baseline."""
        self.baseline = {key: best for key, best in self.baseline.items() if best.name != name}
