"""One check's schedule, and the outcome of its last run."""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable

from nodemend.text import printable
from nodemend.v1 import fault_pb2 as pb
from nodemend_agent.checks.base import CannotRun, Check, NoSource, Result

log = logging.getLogger(__name__)
FIRST_RUN_SPREAD = 0.25  # seconds


class Slot:
    def __init__(self, check: Check, period: float, on_change: Callable[[], None]) -> None:
        self.check = check
        self.result = Result()
        self.has_run = False  # at any time on this node, which tells a lost source from one that never was
        self.tried = asyncio.Event()
        self._period = period
        self.enabled = True
        self._state = pb.CHECK_STATE_PENDING
        self._message = ""
        self._on_change = on_change
        self._due: float | None = None
        self._again = False  # asked for during a run, whose result may be too old for the asker
        self._wake = asyncio.Event()

    def status(self) -> pb.CheckStatus:
        status = pb.CheckStatus(name=self.check.name, state=pb.CHECK_STATE_DISABLED)
        if self.enabled:
            status.state, status.message = self._state, self._message
        status.period.FromMilliseconds(round(self._period * 1000))
        return status

    def overdue(self, now: float) -> float:
        return max(0.0, now - self._due) if self.enabled and self._due is not None else 0.0

    def configure(self, period: float, *, enabled: bool) -> None:
        if (period, enabled) == (self._period, self.enabled):
            return
        now = asyncio.get_running_loop().time()
        if self._due is not None:
            # The whole fleet hears of a new period at the same moment.
            self._due = min(self._due, now + random.uniform(0, period)) if self.enabled else now
        self._period, self.enabled = period, enabled
        if not enabled:
            self.tried.set()
        self._wake.set()
        self._on_change()

    def run_now(self) -> None:
        now = asyncio.get_running_loop().time()
        self._due = now if self._due is None else min(self._due, now)
        self._again = True
        self._wake.set()

    async def keep_running(self) -> None:
        loop = asyncio.get_running_loop()
        self._due = loop.time() + random.uniform(0, FIRST_RUN_SPREAD)
        share = random.random()  # of the first period, so that nodes which booted together do not stay in step
        while True:
            with contextlib.suppress(TimeoutError):
                while not self.enabled or loop.time() < self._due:
                    self._wake.clear()
                    async with asyncio.timeout_at(self._due if self.enabled else None):
                        await self._wake.wait()
            self._again = False
            await self.run_once(outwait=True)
            self._due = loop.time() + (0 if self._again else self._period * share)
            share = 1
            self.check.arm(self.run_now)

    async def run_once(self, *, outwait: bool = False) -> None:
        """A run past its deadline fails. With `outwait` it is still awaited, so that no second one starts beside it."""
        run = asyncio.create_task(self.check.run())
        try:
            await asyncio.wait([run], timeout=self.check.deadline)
            if not run.done():
                self._set(pb.CHECK_STATE_FAILING, f"no result after {self.check.deadline:g} s")
                if not outwait:
                    return
            result = await run
        except CannotRun as error:
            never_had_it = isinstance(error, NoSource) and not self.has_run
            self._set(pb.CHECK_STATE_UNSUPPORTED if never_had_it else pb.CHECK_STATE_FAILING, str(error))
        except Exception as error:  # a bug in one check must not take the others, or the stream, with it
            self._set(pb.CHECK_STATE_FAILING, f"internal error: {error!r}", error)
        else:
            self._record(result)
        finally:
            run.cancel()

    def _record(self, result: Result) -> None:
        if result != self.result:
            earlier = {finding.id: finding for finding in self.result.findings}
            for finding in result.findings:
                if not finding.HasField("last_seen"):  # a state, which a check reports without times
                    finding.last_seen.GetCurrentTime()
                    finding.first_seen.CopyFrom(
                        earlier[finding.id].first_seen if finding.id in earlier else finding.last_seen
                    )
            self.result = result
            self._on_change()
        self.has_run = True
        self._set(pb.CHECK_STATE_OK, "")

    def _set(self, state: pb.CheckState.ValueType, message: str, bug: Exception | None = None) -> None:
        message = printable(message)
        if (state, message) != (self._state, self._message):
            if state != pb.CHECK_STATE_OK:
                log.warning("check %s cannot run: %s", self.check.name, message, exc_info=bug)
            elif self._state != pb.CHECK_STATE_PENDING:
                log.info("check %s runs again", self.check.name)
            self._state, self._message = state, message
            self._on_change()
        self.tried.set()
