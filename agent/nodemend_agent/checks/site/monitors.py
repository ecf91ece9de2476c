"""node-problem-detector's log monitors: kmsg, journald and filelog."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import msgspec

from nodemend.policy import Policy
from nodemend.text import printable
from nodemend_agent import boot, tools
from nodemend_agent.checks.base import CannotRun, NoSource, NotReady, Result
from nodemend_agent.checks.kernel_log.check import KernelLog
from nodemend_agent.checks.kernel_log.lines import Splitter
from nodemend_agent.checks.ledger import Recording, Sighting
from nodemend_agent.checks.site import npd, patterns
from nodemend_agent.logfile import Source
from nodemend_agent.threads import in_thread


class _LogMonitor(Recording):
    def __init__(self, monitor: npd.Monitor, host_root: Path, policy: Policy) -> None:
        super().__init__(policy)
        self.name = printable(f"site/{monitor.source}", 200)
        self.conditions = monitor.declared(monitor.rules)
        self._monitor = monitor
        self._host_root = host_root
        self._patterns = patterns.Patterns(monitor)
        self._path = host_root / monitor.logpath.lstrip("/")
        now, uptime = time.time(), boot.uptime(host_root)
        self._settled = 0.0 if uptime is None else now - uptime + npd.seconds(monitor.delay, "delay")
        self._since = max(self._settled, now - npd.seconds(monitor.lookback, "lookback"))

    def restore(self, saved: Result, *, same_boot: bool) -> Result:
        self._since = self._settled  # with a cursor, nothing that was logged while we were away is skipped
        return super().restore(saved, same_boot=same_boot)

    def _keep(self, sightings: list[Sighting], logged: float | None) -> None:
        if logged is None or logged < self._since:
            return
        for sighting in sightings:
            self.record(sighting)


class Kmsg(_LogMonitor):
    def __init__(self, monitor: npd.Monitor, host_root: Path, policy: Policy, kernel_log: KernelLog) -> None:
        super().__init__(monitor, host_root, policy)
        self.period = 5.0
        self._kernel_log = kernel_log
        self._wake: Callable[[], None] = lambda: None
        kernel_log.line_listeners.append(self._hear)

    def arm(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def _hear(self, text: str, age: float) -> None:
        if text and (sightings := self._patterns.match(text)):
            self._keep(sightings, time.time() - age)
            self._wake()

    async def run(self) -> Result:
        if self._kernel_log.readable is None:
            raise NotReady("it reads through the kernel-log check, which has not run")
        return Result(self.recorded(), problem="" if self._kernel_log.readable else "the kernel log cannot be read")


class _Entry(msgspec.Struct, rename={"message": "MESSAGE", "cursor": "__CURSOR", "time": "__REALTIME_TIMESTAMP"}):
    cursor: str
    time: int
    message: str | list[int | str] | None = None


class Journald(_LogMonitor):
    deadline = 40.0

    def __init__(self, monitor: npd.Monitor, host_root: Path, policy: Policy) -> None:
        super().__init__(monitor, host_root, policy)
        if not monitor.pluginconfig.source:
            raise ValueError("pluginConfig.source: missing")
        self.period = 5.0
        self._cursor = ""

    def restore(self, saved: Result, *, same_boot: bool) -> Result:
        self._cursor = saved.cursor if same_boot else ""
        return Result(super().restore(saved, same_boot=same_boot).findings, cursor=self._cursor)

    async def run(self) -> Result:
        command = ["journalctl", "--no-pager", "--quiet", "--all", "--output=json", "--output-fields=MESSAGE"]
        command.append(f"--identifier={self._monitor.pluginconfig.source}")
        command.append(f"--after-cursor={self._cursor}" if self._cursor else f"--since=@{int(self._since)}")
        exists = await in_thread(self._path.is_dir)
        if self._monitor.logpath and exists:
            command.append(f"--directory={self._path}")
        elif self._host_root != Path("/"):
            command.append(f"--root={self._host_root}")
        try:
            output, more = await tools.run(command, 30), False
        except tools.Flood as flood:  # a long backlog is read in pieces
            output, more = tools.Output(0, flood.stdout.rpartition("\n")[0], ""), True
            if not output.stdout:
                raise
        if output.status:
            raise CannotRun(output.complaint("journalctl"))
        await self._take_entries(output.stdout)
        return Result(self.recorded(), cursor=self._cursor, again_in=0 if more else None)

    async def _take_entries(self, text: str) -> None:
        try:
            entries = msgspec.json.Decoder(_Entry, strict=False).decode_lines(text)
        except (ValueError, RecursionError) as error:
            raise CannotRun(f"journalctl printed something new: {error}") from None
        for number, entry in enumerate(entries):
            self._keep(self._patterns.match(_text(entry.message)), entry.time / 1e6)
            self._cursor = entry.cursor
            if number % 500 == 499:
                await asyncio.sleep(0)


def _text(message: str | list[int | str] | None) -> str:
    """The journal gives bytes as numbers when they are not text, and a list when the field is repeated."""
    if isinstance(message, list):
        parts = (bytes([part % 256]) if isinstance(part, int) else part.encode() for part in message)
        message = b"".join(parts).decode(errors="replace")
    return (message or "").strip()


class FileLog(_LogMonitor):
    def __init__(self, monitor: npd.Monitor, host_root: Path, policy: Policy) -> None:
        super().__init__(monitor, host_root, policy)
        options = monitor.pluginconfig
        if not (monitor.logpath and options.timestamp and options.message and options.timestampformat):
            raise ValueError("a filelog needs logPath, and timestamp, message and timestampFormat in pluginConfig")
        self.period = 2.0
        self._timestamp = patterns.compile_pattern(options.timestamp, "pluginConfig.timestamp")
        self._message = patterns.compile_pattern(options.message, "pluginConfig.message")
        self._splitter = Splitter()
        self._source: Source | None = None
        self._position = (0, 0)
        self._caught_up = False

    def restore(self, saved: Result, *, same_boot: bool) -> Result:
        self._position = msgspec.json.decode(saved.cursor or "[0, 0]", type=tuple[int, int])
        return super().restore(saved, same_boot=same_boot)

    def close(self) -> None:
        if self._source:
            self._source.close()
        self._source = None

    async def run(self) -> Result:
        until = time.monotonic() + self.deadline / 4
        try:
            while (chunk := await in_thread(self._read)) is not None:
                for line in self._splitter.feed(chunk):
                    self._take_line(line.rstrip("\r"))
                if time.monotonic() > until:
                    break
        except OSError as error:
            self.close()
            absent = isinstance(error, FileNotFoundError)
            raise (NoSource if absent else CannotRun)(f"cannot read {self._path}: {error.strerror}") from None
        self._caught_up = self._caught_up or chunk is None
        cursor = msgspec.json.encode(self._position).decode()
        return Result(self.recorded(), cursor=cursor, again_in=None if chunk is None else 0)

    def _read(self) -> bytes | None:
        """None at the end."""
        offset, checksum = self._position
        source = self._source = self._source or Source(self._path, follow=True, offset=offset, checksum=checksum)
        chunk = source.read()
        self._position = source.offset, source.checksum
        if not chunk and source.replaced():
            self.close()
            return b""
        return chunk or None

    def _take_line(self, line: str) -> None:
        message = patterns.last_group(self._message, line)
        if message is None or any(skip in line for skip in self._monitor.skiplist):
            return
        if sightings := self._patterns.match(message):
            stamp, layout = patterns.last_group(self._timestamp, line) or "", self._monitor.pluginconfig.timestampformat
            # A line that arrives while we watch is new, whatever zone its writer uses.
            self._keep(
                sightings, time.time() if self._caught_up else patterns.parse_time(stamp, layout, datetime.now())
            )
