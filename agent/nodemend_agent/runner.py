"""Runs a node's checks, and holds the whole of what they know."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from nodemend import limits
from nodemend.config import CheckPeriods
from nodemend.errors import NodemendError
from nodemend.kinds import among, family
from nodemend.policy import Policy
from nodemend.v1 import fault_pb2 as pb
from nodemend.v1.agent_pb2 import Welcome
from nodemend_agent.checks.base import Check
from nodemend_agent.slot import Slot

STUCK_SECONDS = 60.0


class Runner:
    def __init__(self, checks: Sequence[Check], disabled: Collection[str] = ()) -> None:
        """`disabled` is the node's own list. The aggregator can add to it, but not take from it."""
        self._disabled = disabled
        self._periods = CheckPeriods().by_name()
        self._listeners: list[Callable[[], None]] = []
        self.slots = {check.name: Slot(check, self._changed) for check in checks}
        self.configure(Welcome())

    @contextlib.contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        """An event that is set whenever a finding, a reading, a cursor or a check's state changes."""
        event = asyncio.Event()
        self._listeners.append(event.set)
        try:
            yield event
        finally:
            self._listeners.remove(event.set)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for slot in self.slots.values():
                    tasks.create_task(slot.keep_running())
        finally:
            self._close()

    async def run_once(self, names: Collection[str] = ()) -> None:
        chosen = self._chosen(names)
        for first in (True, False):
            await asyncio.gather(*(slot.run_once() for slot in chosen if slot.check.feeds_others == first))
        self._close()

    async def first_results(self, patience: float) -> None:
        """Waits until every check has been tried, but not for a slow one."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for slot in self.slots.values():
                    await slot.tried.wait()

    def configure(self, welcome: Welcome) -> None:
        periods = self._periods | {name: p.ToMilliseconds() / 1000 for name, p in welcome.check_periods.items()}
        for name, slot in self.slots.items():
            enabled = not among(name, [*self._disabled, *welcome.disabled_checks])
            slot.configure(periods.get(family(name)) or slot.check.period, enabled=enabled)

    def run_now(self, names: Collection[str]) -> None:
        for slot in self._chosen(names):
            slot.run_now()

    async def run_afresh(self, names: Collection[str]) -> None:
        """Returns when each has finished a run that began after this call."""
        await asyncio.gather(*(slot.run_afresh() for slot in self._chosen(names)))

    def clear(self, clearances: Iterable[pb.Clearance]) -> None:
        for clearance in clearances:
            for slot in self.slots.values():
                slot.clear(clearance)

    def is_working(self, now: float) -> bool:
        """A check that hangs is the node's trouble, and is reported. When all do, it may be the agent's."""
        lateness = [slot.overdue(now) for slot in self._enabled() if not slot.check.on_request]
        return min(lateness, default=0) < STUCK_SECONDS

    def statuses(self) -> list[pb.CheckStatus]:
        return [slot.status() for slot in self.slots.values()]

    def findings(self) -> list[pb.Finding]:
        slots = self._enabled()
        findings = list({finding.id: finding for slot in slots for finding in slot.result.findings}.values())
        if len(findings) > limits.FINDINGS:
            judge = Policy().judge
            findings = sorted(findings, key=lambda finding: -judge(finding).level)[: limits.FINDINGS]
        for slot in slots:
            slot.check.annotate(findings)
        return findings

    def readings(self) -> list[pb.Reading]:
        return [reading for slot in self._enabled() for reading in slot.result.readings][: limits.READINGS]

    def _enabled(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.enabled]

    def _chosen(self, names: Collection[str]) -> list[Slot]:
        """By name or family, or all. A check that runs only on request has to be named itself."""
        enabled = self._enabled()
        for name in names:
            if not any(among(slot.check.name, [name]) for slot in enabled):
                known = ", ".join(slot.check.name for slot in enabled) or "none"
                raise NodemendError(f"no enabled check is named {name}; there are: {known}")
        return [
            slot
            for slot in enabled
            if (slot.check.name in names if slot.check.on_request else not names or among(slot.check.name, names))
        ]

    def _changed(self) -> None:
        for listener in self._listeners:
            listener()

    def _close(self) -> None:
        for slot in self.slots.values():
            slot.check.close()
