"""Stops, starts and replaces machines with the operator's own commands."""

import asyncio
import fcntl
import json
import re
import subprocess
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from nodemend import limits
from nodemend.adapters import AdapterError, Machines, Target
from nodemend.config import AggregatorConfig
from nodemend.ipmi import environment_without_password
from nodemend.recovery_config import PLACEHOLDER, Commands
from nodemend.v1.cluster_pb2 import Node
from nodemend.v1.fault_pb2 import REMEDY_REPLACE, REMEDY_RESTART, Remedy
from nodemend_adapters.machines.supervisor import LAUNCH_SECONDS, OVERTAKEN

if TYPE_CHECKING:
    from nodemend_adapters.machines.receipts import Receipts

POLL_SECONDS = 0.05
# A node can choose its provider id, so it must not pass for an option, or for a shell's syntax.
_PLAIN = re.compile(r"[A-Za-z0-9][\w.:/@=+-]*", re.ASCII)


def create(config: AggregatorConfig) -> Machines:
    assert config.machines
    assert config.machines.command
    shared = None
    if config.database:
        from nodemend_adapters.machines.receipts import Receipts

        shared = Receipts(config.database)
    return CommandMachines(config.machines.command, config.state_dir / "machines", shared)


class CommandMachines:
    """Each node has a file that is locked while a command runs for it, and then holds that command's receipt.

    Both outlive the aggregator. So after a crash a command that succeeded is not run again, and a start waits for
    a stop that is still under way. `shared` does the same for a command that another host began.
    """

    def __init__(self, commands: Commands, receipts: Path, shared: "Receipts | None" = None) -> None:
        self._commands = commands
        self._receipts = receipts
        self._shared = shared
        self._longest = commands.timeout + LAUNCH_SECONDS
        self.patience = 2 * self._longest

    def remedies(self, node: Node) -> Collection[Remedy.ValueType]:
        commands = {REMEDY_RESTART: self._commands.start, REMEDY_REPLACE: self._commands.replace}
        return [remedy for remedy, command in commands.items() if command]

    async def stop(self, target: Target) -> None:
        for template in (self._commands.start, self._commands.replace):
            _expand(template, target)  # this has to fail while the machine is still on
        await self._run("stop", self._commands.stop, target)

    async def start(self, target: Target) -> None:
        await self._run("start", self._commands.start, target)

    async def replace(self, target: Target) -> str:
        name = await self._run("replace", self._commands.replace, target)
        return name if limits.is_node_name(name) and name != target.node else ""

    async def _run(self, verb: str, template: Sequence[str], target: Target) -> str:
        """Gives the last line that the command printed."""
        if not template:
            raise AdapterError(f"machines.command.{verb} is not configured")
        command = _expand(template, target)
        try:
            self._receipts.mkdir(exist_ok=True)
            with (self._receipts / target.node).open("a+") as file:
                began = time.monotonic()
                while not _lock(file):  # noqa: ASYNC110 (another process holds it)
                    await asyncio.sleep(POLL_SECONDS)
                receipt = _read(file)
                if receipt.get("key") != target.key:
                    if verb == "stop" and time.monotonic() - began > 1:
                        raise AdapterError(OVERTAKEN)
                    receipt = await self._claim_and_run(verb, command, target, file)
                if receipt.get("error"):
                    file.truncate(0)  # a failure is told once, and the next call tries again
        except OSError as error:
            raise AdapterError(f"cannot use {self._receipts}: {error.strerror}") from None
        if problem := receipt.get("error", f"{command[0]} left no receipt, so its outcome is unknown"):
            raise AdapterError(problem)
        return receipt["answer"]

    async def _claim_and_run(self, verb: str, command: list[str], target: Target, file: IO[str]) -> dict[str, str]:
        """Gives the receipt, which may be another host's."""
        environment = environment_without_password()
        environment |= {
            "NODEMEND_ACTION": verb,
            "NODEMEND_NODE": target.node,
            "NODEMEND_PROVIDER_ID": target.provider_id if _PLAIN.fullmatch(target.provider_id) else "",
            "NODEMEND_IDEMPOTENCY_KEY": target.key,
        }
        if self._shared:
            claim = await self._shared.claim(target.node, target.key, verb, self._longest)
            if isinstance(claim, dict):
                return claim
            environment |= {"NODEMEND_RECEIPTS": self._shared.url, "NODEMEND_DUE": repr(claim)}
        program = [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))]
        file.truncate(0)
        supervisor = subprocess.Popen(  # noqa: ASYNC220 (asyncio would kill it when we shut down)
            [*program, target.key, f"{self._commands.timeout:g}", *command],
            stdin=subprocess.DEVNULL,
            stdout=file,  # and with it the lock
            env=environment,
            start_new_session=True,
        )
        while supervisor.poll() is None:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        return _read(file)


def _expand(template: Sequence[str], target: Target) -> list[str]:
    return [PLACEHOLDER.sub(lambda match: _value(match[1], target), argument) for argument in template]


def _value(placeholder: str, target: Target) -> str:
    value = target.provider_id.rpartition("/")[2] if placeholder == "instance_id" else getattr(target, placeholder)
    if not _PLAIN.fullmatch(value):
        raise AdapterError(f"the command needs {{{placeholder}}}, but the provider id is {target.provider_id!r}")
    return str(value)


def _lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(file: IO[str]) -> dict[str, str]:
    file.seek(0)
    try:
        return dict(json.load(file))
    except ValueError:  # it is new, or its supervisor was killed
        return {}
