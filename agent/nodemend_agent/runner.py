"""Runs a node's checks, and holds the whole of what they know."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from nodemend import limits
from nodemend.config import CheckPeriods
from nodemend.errors import NodemendError
from nodemend.policy import covers
from nodemend.v1 import fault_pb2 as pb
from nodemend.v1.agent_pb2 import Welcome
from nodemend_agent.checks.base import Check
from nodemend_agent.slot import Slot


class Runner:
    def __init__(self, checks: Sequence[Check], disabled: Collection[str] = ()) -> None:
        """`disabled` is the node's own list. The aggregator can add to it, but not take from it."""
        self._disabled = disabled
        self._periods = CheckPeriods().by_name()
        self._listeners: list[Callable[[], None]] = []
        self.slots = {check.name: Slot(check, self._periods[check.name], self._changed) for check in checks}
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

    async def run_once(self) -> None:
        await asyncio.gather(*(slot.run_once() for slot in self._enabled()))
        self._close()

    async def first_results(self, patience: float) -> None:
        """Waits until every check has been tried, but not for a slow one."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for slot in self.slots.values():
                    await slot.tried.wait()

    def configure(self, welcome: Welcome) -> None:
        for name, slot in self.slots.items():
            period = welcome.check_periods[name].ToMilliseconds() / 1000 if name in welcome.check_periods else 0
            enabled = name not in self._disabled and name not in welcome.disabled_checks
            slot.configure(period or self._periods[name], enabled=enabled)

    def run_now(self, names: Collection[str]) -> None:
        enabled = {slot.check.name: slot for slot in self._enabled()}
        if unknown := [name for name in names if name not in enabled]:
            raise NodemendError(f"no enabled check is named {unknown[0]}; there are: {', '.join(enabled) or 'none'}")
        for name in names or enabled:
            enabled[name].run_now()

    def clear(self, clearances: Iterable[pb.Clearance]) -> None:
        for clearance in clearances:
            for slot in self.slots.values():
                kept = [finding for finding in slot.result.findings if not covers(clearance, finding)]
                if len(kept) < len(slot.result.findings):
                    slot.check.clear(clearance)
                    slot.result = dataclasses.replace(slot.result, findings=kept)
                    slot.run_now()
                    self._changed()

    def statuses(self) -> list[pb.CheckStatus]:
        return [slot.status() for slot in self.slots.values()]

    def findings(self) -> list[pb.Finding]:
        return [finding for slot in self._enabled() for finding in slot.result.findings][: limits.FINDINGS]

    def readings(self) -> list[pb.Reading]:
        return [reading for slot in self._enabled() for reading in slot.result.readings][: limits.READINGS]

    def _enabled(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.enabled]

    def _changed(self) -> None:
        for listener in self._listeners:
            listener()

    def _close(self) -> None:
        for slot in self.slots.values():
            slot.check.close()
