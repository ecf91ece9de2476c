"""Made-up nodes for `nodemend up --simulate`. Only their kernel is fake: rules, stream and policy are the real ones."""

import asyncio
import random
import uuid
from pathlib import Path

from nodemend import __version__
from nodemend.policy import Policy
from nodemend.v1.agent_pb2 import Hello
from nodemend_agent import stream
from nodemend_agent.checks.base import Result
from nodemend_agent.checks.kernel_log import lines
from nodemend_agent.checks.kernel_log.rules import Matcher
from nodemend_agent.checks.ledger import Recording
from nodemend_agent.keys import Keys
from nodemend_agent.runner import Runner

MISHAPS = [
    "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.",
    "NVRM: Xid (PCI:0000:5e:00): 13, pid=4711, name=python, Graphics Exception: Out Of Range Address",
    "EDAC MC0: 1 CE memory read error on CPU_SrcID#0_MC#0_Chan#2_DIMM#0 (channel:2 slot:0)",
    "NVRM: Xid (PCI:0000:86:00): 48, An uncorrectable double bit error (DBE) has been detected on GPU",
    "mlx5_core 0000:af:00.0: poll_health:825:(pid 0): device's health compromised - reached miss count",
    "Memory cgroup out of memory: Killed process 9120 (train) total-vm:81234560kB, anon-rss:66060288kB",
]


class _MadeUpKernel(Recording):
    name = "kernel-log"

    def print(self, line: str) -> None:
        if sighting := Matcher().match(lines.parse(line)):
            self.record(sighting)

    async def run(self) -> Result:
        return Result(self.recorded())


def name(number: int) -> str:
    return f"sim-{number:03}"


async def run(address: str, number: int, tls_dir: Path | None = None) -> None:
    """Works for a while, has a mishap, reboots, and so on. Node 1 loses a GPU at once, so there is something to see."""
    mishap, calm = (MISHAPS[0], 1.0) if number == 1 else _fate()
    keys = Keys(tls_dir) if tls_dir else None
    while True:
        kernel = _MadeUpKernel(Policy())
        runner = Runner([kernel])
        hello = Hello(
            node=name(number),
            boot_id=str(uuid.uuid4()),
            labels={"nodemend/simulated": "true"},
            version=__version__,
            instance_id=uuid.uuid4().hex,
            simulated=True,
        )
        async with asyncio.TaskGroup() as tasks:
            boot = list(
                map(tasks.create_task, [runner.run(), stream.stay_connected(address, hello, runner, keys=keys)])
            )
            await asyncio.sleep(calm)
            kernel.print(mishap)
            runner.run_now([])
            await asyncio.sleep(random.uniform(30, 60))
            for task in boot:
                task.cancel()
        await asyncio.sleep(random.uniform(2, 8))
        mishap, calm = _fate()


def _fate() -> tuple[str, float]:
    return random.choice(MISHAPS), random.expovariate(1 / 180)
