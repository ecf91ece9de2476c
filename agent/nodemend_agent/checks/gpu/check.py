"""Asks nvidia-smi about every GPU, and remembers which GPUs the node has."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from nodemend.config import AgentConfig
from nodemend.text import printable
from nodemend.v1 import fault_pb2 as pb
from nodemend_agent import boot, programs
from nodemend_agent.checks.base import CannotRun, Check, NoSource, NotReady, Result, state
from nodemend_agent.checks.gpu import identity, smi
from nodemend_agent.checks.gpu.identity import Gpu
from nodemend_agent.threads import in_thread

T = TypeVar("T")
PATIENCE = 30.0  # seconds for each call; without persistence mode, one on eight GPUs takes over ten
# nvidia-smi's exit codes.
PRINTED = (0, 14)  # 14 is a bad InfoROM, which does not stop it
UNSUPPORTED = (2, 3)  # the driver or the GPU lacks an option
NO_GPU = (6, 9)  # none was found, or there is no driver
_LIFELONG = {"remap-failed", "sram-threshold"}
# A reset, a driver upgrade or a hot moment shows these too.
_PASSING = {"missing", "slowdown", "driver-not-loaded", "driver-mismatch"}


async def ask(arguments: Sequence[str], parse: Callable[[str], T]) -> T | None:
    """nvidia-smi's answer, or None when it has no such option or stopped at a lost GPU."""
    output = await programs.run(["nvidia-smi", *arguments], PATIENCE)
    if output.status in UNSUPPORTED or (output.status not in PRINTED and smi.lost(output.stdout + output.stderr)):
        return None
    if output.status in NO_GPU:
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
        self._known: dict[str, Gpu] = {}  # also those that are gone, so that their faults still carry their names
        self._had_gpus = False
        self._rebooted = False

    def restore(self, saved: Result, *, same_boot: bool) -> Result:
        self._known = {gpu.address: gpu for gpu in msgspec.json.decode(saved.cursor or "[]", type=list[Gpu])}
        self._had_gpus, self._rebooted = True, not same_boot
        return saved

    def clear(self, finding: pb.Finding) -> None:
        if finding.code in ("missing", "lost"):
            self._known.pop(finding.device, None)
        elif finding.code == "driver-not-loaded":
            self._known.clear()

    def annotate(self, findings: Sequence[pb.Finding]) -> None:
        if self._known:
            identity.identify(findings, self._known.values())

    async def run(self) -> Result:
        output, fields = await self._query()
        bus = await in_thread(lambda: identity.on_the_bus(self._config.host_root))
        for at in [at for at in self._known if bus.get(at, "") not in ("", "nvidia")]:
            del self._known[at]  # handed to a virtual machine
        said = output.stdout + output.stderr
        expected = bool(self._known or self._config.expect.gpus or {"", "nvidia"} & set(bus.values()))
        self._had_gpus = self._had_gpus or expected
        if not expected and (output.status == 9 or "No devices were found" in said):
            if self._had_gpus:
                return Result(cursor="[]")  # they were handed on, or an operator accepted their loss
            raise NoSource("nvidia-smi is installed, but this node has no NVIDIA GPU")
        if output.status == 9 or "Driver/library version mismatch" in said:
            code = "driver-not-loaded" if output.status == 9 else "driver-mismatch"
            why = said.strip().partition("\n")[0] or "the driver does not answer"
            return dataclasses.replace(self._result({("", code): why}), problem=why)

        survey = self._survey(output, fields)
        self._count(survey, bus)
        running: Counter[str] | None = None
        problem = ""
        try:
            if survey.rows:
                csv = "--format=csv,noheader"
                remaps = await ask([f"--query-remapped-rows={','.join(smi.REMAP_FIELDS)}", csv], smi.remaps)
                smi.merge(survey.verdicts, remaps or {})
                running = await ask(["--query-compute-apps=gpu_uuid,pid", csv], smi.processes)
                smi.merge(survey.verdicts, await ask(["-q", "-x"], smi.details) or {})
        except CannotRun as error:
            problem = str(error)
        readings = [_reading(gpu, row, running) for gpu, row in survey.rows.items()]
        result = dataclasses.replace(self._result(survey.verdicts), readings=readings, problem=problem)
        self._rebooted = self._rebooted and bool(problem)
        return result

    async def _query(self) -> tuple[programs.Output, list[str]]:
        fields = list(smi.FIELDS)
        while True:
            command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
            output = await programs.run(command, PATIENCE)
            unknown = smi.invalid_field(output.stdout + output.stderr)
            if unknown not in fields[3:]:
                return output, fields
            fields.remove(unknown)  # an older driver refuses the whole query for one field

    def _survey(self, output: programs.Output, fields: list[str]) -> smi.Survey:
        lost = smi.lost(output.stdout + output.stderr)
        if "No devices were found" in output.stdout + output.stderr:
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

    def _count(self, survey: smi.Survey, bus: dict[str, str]) -> None:
        """Compares the GPUs that answered with those that should have."""
        listed = {gpu.address: gpu for gpu in survey.rows}
        lost = {at for at, code in survey.verdicts if code == "lost"}
        # A virtual machine's addresses can move, so each new one stands for one that is gone.
        gone, new = self._known.keys() - listed.keys() - lost, listed.keys() - self._known.keys()
        for at in sorted(gone)[: len(new)]:
            del self._known[at]
        self._known |= listed
        survey.verdicts |= {(at, "lost"): "" for at in listed}
        if lost and not listed:
            return  # an older nvidia-smi stops at the lost GPU, and says nothing of the others
        absent = (self._known.keys() | {at for at, driver in bus.items() if driver == "nvidia"}) - listed.keys() - lost
        survey.verdicts |= {(at, "missing"): "" for at in (*listed, *lost, "")}
        survey.verdicts |= {(at, "missing"): "nvidia-smi does not list this GPU" for at in absent}
        wanted = max(self._config.expect.gpus, 1)
        if len(listed) + len(lost) + len(absent) < wanted:
            survey.verdicts["", "missing"] = f"nvidia-smi lists {len(listed)} GPUs, and at least {wanted} are expected"

    def _result(self, verdicts: smi.Verdicts) -> Result:
        found = [state("gpu", code, at, message) for (at, code), message in verdicts.items() if message]
        suspects = [finding for finding in found if finding.code in _PASSING]
        findings = [finding for finding in found if finding.code not in _PASSING]
        if suspects and boot.is_young(self._config):
            if not findings:
                raise NotReady(f"the node has just booted: {suspects[0].message}")
            suspects = []

        rebooted = self._rebooted

        def undecided(finding: pb.Finding) -> bool:
            if (finding.device, finding.code) in verdicts or finding.code.startswith("driver-"):
                return False
            if finding.code == "missing":
                return ("", "missing") not in verdicts  # the GPUs could not be counted
            return not rebooted or (finding.code in _LIFELONG and finding.device in self._known)  # the rest starts anew

        cursor = msgspec.json.encode(list(self._known.values())).decode()
        return Result(findings, cursor=cursor, suspects=suspects, undecided=undecided)


def _reading(gpu: Gpu, row: dict[str, str], running: Counter[str] | None) -> pb.Reading:
    return pb.Reading(
        gpu=pb.GpuReading(
            gpu=gpu.message(),
            model=printable(row.get("name", "")),
            driver=printable(row.get("driver_version", "")),
            temperature=smi.number(row.get("temperature.gpu")),
            processes=None if running is None or not gpu.uuid else running[gpu.uuid],
        )
    )
