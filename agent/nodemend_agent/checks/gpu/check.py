"""Asks nvidia-smi about every GPU, and remembers which GPUs the node has."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from nodemend.config import AgentConfig
from nodemend.text import printable
from nodemend.v1 import fault_pb2 as pb
from nodemend_agent import boot, programs
from nodemend_agent.checks.base import CannotRun, Check, NoSource, NotNeeded, NotReady, Result, state
from nodemend_agent.checks.gpu import fabric, identity, smi
from nodemend_agent.checks.gpu.host import Host, read_host
from nodemend_agent.checks.gpu.identity import Gpu
from nodemend_agent.checks.gpu.tool import HangCounter, Tool
from nodemend_agent.checks.ledger import Sighting
from nodemend_agent.threads import in_thread

T = TypeVar("T")
PATIENCE = 30.0  # seconds for each call; without persistence mode, one on eight GPUs takes over ten
AFTER_LINK_RESET = 15.0  # seconds; in the middle of the reset, any GPU would seem lost
# nvidia-smi's exit codes.
PRINTED = (0, 14)  # 14 is a bad InfoROM, which does not stop it
UNSUPPORTED = (2, 3)  # the driver or the GPU lacks an option
NO_GPU = (6, 9)  # none was found, or there is no driver
_NOT_INSTALLED = 127  # from a wrapper script that does not find it
_NO_DEVICES = "No devices were found"
_LIFELONG = {"remap-failed", "sram-threshold"}
# A reset, a driver upgrade or a hot moment shows these too.
_PASSING = {"missing", "slowdown", "driver-not-loaded", "driver-mismatch", "wrong-driver", "fabric-stuck"}


class _NotFoundByWrapper(NoSource):
    """Someone has given the agent a way to nvidia-smi, and it leads nowhere."""


async def ask(tool: Tool, arguments: Sequence[str], parse: Callable[[str], T]) -> T | None:
    """nvidia-smi's answer, or None when it has no such option or stopped at a lost GPU."""
    output = await tool.run(arguments, PATIENCE)
    if output.status in UNSUPPORTED or (output.status not in PRINTED and smi.lost(output.stdout + output.stderr)):
        return None
    if output.status in NO_GPU or _NO_DEVICES in output.stdout.splitlines():
        raise NoSource(output.complaint("nvidia-smi"))
    try:
        if output.status in PRINTED:
            return parse(output.stdout)
    except ValueError as error:
        raise CannotRun(f"nvidia-smi {arguments[0].partition('=')[0]} printed something new: {error}") from None
    raise CannotRun(output.complaint("nvidia-smi"))


class Gpus(Check):
    name = "gpu"
    deadline = 4 * PATIENCE + 10

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._smi = Tool("nvidia-smi")
        self._hangs = HangCounter(self._smi)
        self._fabric_grace = fabric.RestartGrace(config)
        self._known: dict[str, Gpu] = {}  # also those that are gone, so that their faults still carry their names
        self._rebooted = False
        self._renumbered = False  # nvidia-smi counts only the GPUs that it is shown
        self._wake: Callable[[], None] = lambda: None
        self._recheck: asyncio.TimerHandle | None = None

    def hear(self, sighting: Sighting, uptime: float | None, age: float) -> None:
        """The kernel can recover a PCIe link and still leave its GPU unusable, so that does not wait for the period."""
        if sighting.kind == "pcie-aer" and sighting.symptom == "fatal":
            self.close()
            self._recheck = asyncio.get_running_loop().call_later(AFTER_LINK_RESET, lambda: self._wake())

    def arm(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def close(self) -> None:
        if self._recheck:
            self._recheck.cancel()

    def restore(self, saved: Result, *, same_boot: bool) -> Result:
        self._known = {gpu.address: gpu for gpu in msgspec.json.decode(saved.cursor or "[]", type=list[Gpu])}
        self._rebooted = not same_boot
        self._hangs.restore(saved)
        return saved

    def clear(self, finding: pb.Finding) -> None:
        self._hangs.clear(finding)
        if finding.code in ("missing", "lost", "wrong-driver"):
            self._known.pop(finding.device, None)
        elif finding.code == "driver-not-loaded":
            self._known.clear()

    def annotate(self, findings: Sequence[pb.Finding]) -> None:
        if self._renumbered:  # DCGM's host engine sees every GPU, so its ids are not these indexes
            findings = [finding for finding in findings if not finding.kind.startswith("dcgm")]
        if self._known:
            identity.identify(findings, self._known.values())

    async def run(self) -> Result:
        return await self._hangs.count(self._run, lambda: Result(cursor=self._cursor()))

    async def _run(self) -> Result:
        host = await read_host(self._config.host_root)
        for at in host.passed_through:
            self._known.pop(at, None)
        wrong = self._wrong_driver(host)
        try:
            return await self._with_tool(host, wrong)
        except (NotNeeded, NotReady):
            raise
        except NoSource as error:
            return self._without_tool(host, wrong, wrapped=isinstance(error, _NotFoundByWrapper))
        except CannotRun as error:
            if not wrong:
                raise
            return self._result(wrong, str(error))

    async def _with_tool(self, host: Host, wrong: smi.Verdicts) -> Result:
        output, fields = await self._query()
        said = output.stdout + output.stderr
        no_driver = output.status == 9
        expected = self._known or self._config.expect.gpus or host.bound_to("", "nvidia")
        if wrong and (no_driver or (_NO_DEVICES in said and not host.bound_to("nvidia"))):
            raise CannotRun(output.complaint("nvidia-smi"))
        if not expected and (no_driver or _NO_DEVICES in said):
            # If it had GPUs, they were passed through, or an operator accepted their loss.
            raise NotNeeded("nvidia-smi is installed, but this node has no NVIDIA GPU", Result(cursor="[]"))
        if no_driver or "Driver/library version mismatch" in said:
            self._fabric_grace.driver_is_away()
            why = said.strip().partition("\n")[0] or "the driver does not answer"
            return self._result(wrong | {("", "driver-not-loaded" if no_driver else "driver-mismatch"): why}, why)
        survey = self._survey(output, fields)
        self._count(survey, host, {at for at, _ in wrong})
        survey.verdicts |= wrong
        if self._renumbered and not survey.rows and not host.in_job:
            advice = "allow it /dev/nvidia* in its container or device cgroup"
            return self._result(survey.verdicts, problem=f"this process has no access to any GPU; {advice}")
        return await self._inspect(survey)

    async def _inspect(self, survey: smi.Survey) -> Result:
        """Asks for the details of the GPUs that are listed."""
        running: Counter[str] | None = None
        problem = ""
        try:
            if survey.rows:
                csv = "--format=csv,noheader"
                remaps = await ask(self._smi, [f"--query-remapped-rows={','.join(smi.REMAP_FIELDS)}", csv], smi.remaps)
                smi.merge(survey.verdicts, remaps or {})
                apps = ["--query-compute-apps=gpu_uuid,pid", csv]
                running = await ask(self._smi, apps, lambda text: smi.processes(text, survey.prose))
                smi.merge(survey.verdicts, await ask(self._smi, ["-q", "-x"], smi.details) or {})
        except CannotRun as error:
            problem = str(error)
        result = self._result(survey.verdicts, problem, fabric_starts=await self._excuse_fabric(survey))
        self._rebooted = self._rebooted and bool(problem)
        return dataclasses.replace(result, readings=[_reading(gpu, row, running) for gpu, row in survey.rows.items()])

    async def _query(self) -> tuple[programs.Output, list[str]]:
        fields = list(smi.FIELDS)
        while True:
            output = await self._smi.run([f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"], PATIENCE)
            if output.status == _NOT_INSTALLED:
                raise _NotFoundByWrapper(output.complaint("nvidia-smi"))
            unknown = smi.invalid_field(output.stdout + output.stderr)
            if unknown not in fields[3:]:
                return output, fields
            fields.remove(unknown)  # an older driver refuses the whole query for one field

    def _wrong_driver(self, host: Host) -> smi.Verdicts:
        """A display card may well be on nouveau, unless nvidia-smi has listed it or the node is short of GPUs."""
        short = len(host.bound_to("", "nvidia") | host.data_centre) < self._config.expect.gpus
        advice = "blacklist that module and install NVIDIA's driver"
        return {
            (at, "wrong-driver"): f"the GPU is bound to {host.drivers[at]}, which cannot run CUDA; {advice}"
            for at in sorted(host.on_open_driver)
            if at in host.data_centre or at in self._known or short
        }

    def _without_tool(self, host: Host, wrong: smi.Verdicts, *, wrapped: bool) -> Result:
        """Without nvidia-smi, the PCI bus alone has to tell a missing driver from a wrong PATH."""
        bound, unbound, wanted = host.bound_to("nvidia"), host.bound_to(""), self._config.expect.gpus
        verdicts = dict(wrong)
        if bound:
            problem = "nvidia-smi is not installed, or not on the agent's PATH; install it, or add its folder to PATH"
            count = len(bound) + len(wrong)
            too_few = f"the driver has {count} GPUs on the PCI bus, and at least {wanted} are expected"
            verdicts |= {("", "driver-not-loaded"): "", ("", "missing"): too_few if count < wanted else ""}
        else:
            problem = "nvidia-smi is not installed; install NVIDIA's driver, or add gpu to checks.disabled on this node"
            if not wrong and (wanted or unbound & self._known.keys()):
                self._fabric_grace.driver_is_away()
                why = "this node should have GPUs, but has no nvidia-smi and no GPU on NVIDIA's driver"
                verdicts["", "driver-not-loaded"] = f"{why}; install the driver, or correct expect.gpus"
        if not (wrong or wanted or self._known or host.data_centre & unbound or (wrapped and bound)):
            raise NotNeeded("nvidia-smi is not installed", Result(cursor="[]"))
        return self._result(verdicts, problem)

    def _survey(self, output: programs.Output, fields: list[str]) -> smi.Survey:
        lost = smi.lost(output.stdout + output.stderr)
        if _NO_DEVICES in output.stdout + output.stderr:
            return smi.Survey(verdicts=lost)
        if output.status not in PRINTED and not lost:
            raise CannotRun(output.complaint("nvidia-smi"))
        try:
            survey = smi.query(output.stdout, fields)
        except ValueError as error:
            raise CannotRun(f"nvidia-smi printed something new: {error}") from None
        if not (survey.rows or survey.verdicts or lost):
            raise CannotRun(output.complaint("nvidia-smi"))
        survey.verdicts |= lost
        return survey

    def _count(self, survey: smi.Survey, host: Host, on_wrong_driver: set[str]) -> None:
        """Compares the GPUs that answered with those that should have."""
        listed = {gpu.address: gpu for gpu in survey.rows}
        lost = {at for at, code in survey.verdicts if code == "lost"}
        seen = listed.keys() | lost | on_wrong_driver
        # A virtual machine's addresses can move, so each new one stands for one that is gone.
        gone, new = self._known.keys() - seen, listed.keys() - self._known.keys()
        for at in sorted(gone)[: len(new)]:
            del self._known[at]
        self._known |= listed
        survey.verdicts |= {(at, "lost"): "" for at in listed}
        if lost and not listed:
            return  # an older nvidia-smi stops at the lost GPU, and says nothing of the others
        unlisted = host.bound_to("nvidia") - seen
        self._renumbered = bool(unlisted and host.hidden)
        absent = (self._known.keys() - seen) | unlisted
        survey.verdicts |= {(at, "missing"): "" for at in (*seen, "")}
        survey.verdicts |= {(at, "missing"): "nvidia-smi does not list this GPU" for at in absent}
        wanted = max(self._config.expect.gpus, 1)
        if len(seen) + len(absent) < wanted:
            source = f"the PCI bus has {len(seen | absent)}" if self._renumbered else f"nvidia-smi lists {len(listed)}"
            survey.verdicts["", "missing"] = f"{source} GPUs, and at least {wanted} are expected"
        if self._renumbered:
            for at in unlisted:
                del survey.verdicts[at, "missing"]
            if len(unlisted) > host.hidden:
                why = f"nvidia-smi does not list {len(unlisted)} GPUs, and this process is denied only {host.hidden}"
                survey.verdicts["", "missing"] = why

    async def _excuse_fabric(self, survey: smi.Survey) -> bool:
        """Drops the fabric's verdicts that do not hold for this node. Tells whether the fabric is still starting."""
        for gpu, row in survey.rows.items():
            if fabric.NO_FABRIC.search(row.get("name", "")):
                survey.verdicts |= {(gpu.address, "fabric-stuck"): "", (gpu.address, "fabric-failed"): ""}
        judged = {key: message for key, message in survey.verdicts.items() if key[1] == "fabric-stuck"}
        if not any(judged.values()):
            if judged:
                self._fabric_grace.registered()
            return False
        if await in_thread(lambda: fabric.registers_on_demand(self._config.host_root)):
            survey.verdicts |= dict.fromkeys(judged, "")
            return False
        if boot.is_young(self._config) or not await in_thread(self._fabric_grace.applies):
            return False
        for key in filter(judged.get, judged):
            del survey.verdicts[key]
        return True

    def _result(self, verdicts: smi.Verdicts, problem: str = "", *, fabric_starts: bool = False) -> Result:
        found = [state("gpu", code, at, message) for (at, code), message in verdicts.items() if message]
        suspects = [finding for finding in found if finding.code in _PASSING]
        findings = [finding for finding in found if finding.code not in _PASSING]
        if fabric_starts and not found:
            raise NotReady("the driver or Fabric Manager has just started, and the GPUs are still registering")
        if suspects and boot.is_young(self._config):
            if not findings:
                raise NotReady(f"the node has just booted: {suspects[0].message}")
            suspects = []

        rebooted, renumbered = self._rebooted, self._renumbered

        def undecided(finding: pb.Finding) -> bool:
            if (finding.device, finding.code) in verdicts or finding.code.startswith("driver-"):
                return False
            if finding.code == "missing":
                return renumbered or ("", "missing") not in verdicts  # the GPUs could not be counted
            return not rebooted or (finding.code in _LIFELONG and finding.device in self._known)  # the rest starts anew

        def disproved(finding: pb.Finding) -> bool:
            """The PCI bus shows which driver a GPU has, whatever nvidia-smi does."""
            message = verdicts.get((finding.device, finding.code))
            if finding.code == "wrong-driver":
                return not message
            return finding.code == "driver-not-loaded" and message == ""

        return Result(
            findings,
            cursor=self._cursor(),
            suspects=suspects,
            problem=problem,
            undecided=undecided,
            disproved=disproved,
        )

    def _cursor(self) -> str:
        return msgspec.json.encode(list(self._known.values())).decode()


def _reading(gpu: Gpu, row: dict[str, str], running: Counter[str] | None) -> pb.Reading:
    return pb.Reading(
        gpu=pb.GpuReading(
            gpu=gpu.message(),
            model=printable(row.get("name", "")),
            driver=printable(row.get("driver_version", "")),
            temperature=smi.temperature(row.get("temperature.gpu", "")),
            processes=None if running is None or not gpu.uuid else running[gpu.uuid],
        )
    )
