"""DCGM's health watches and its diagnostic, in versions 3 and 4."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from nodemend.config import AgentConfig
from nodemend.v1 import fault_pb2 as pb
from nodemend_agent import boot, programs
from nodemend_agent.checks.base import CannotRun, Check, NoSource, NotReady, Result, state
from nodemend_agent.checks.gpu import identity

HEALTH_PATIENCE = 30.0
DIAG_PATIENCE = 300.0
_ISOLATE, _NO_ENGINE = 205, 235  # dcgmi's exit codes
_SEVERITIES = {1: "monitor", 2: "isolate", 4: "triage", 5: "configuration", 6: "reset"}


class _Branch(msgspec.Struct):
    value: str = ""
    overflow: list[str] = []
    children: dict[str, "_Branch"] = {}


class _Health(msgspec.Struct):
    body: dict[str, _Branch]


class _Warning(msgspec.Struct):
    warning: str = ""
    warnings: str = ""  # DCGM 3.3 spells it so for deployment tests
    error_id: int | None = None
    error_severity: int | None = None


class _Outcome(msgspec.Struct):
    status: str = ""
    warnings: list[_Warning] | str = []
    entity_group: str = "GPU"
    entity_id: int | None = None
    gpu_id: int | str | None = None
    gpu_ids: str = ""


class _Test(msgspec.Struct):
    name: str
    results: list[_Outcome | None] | None = None
    test_summary: _Outcome | None = None


class _Category(msgspec.Struct):
    tests: list[_Test]


class _Diagnostic(msgspec.Struct):
    test_categories: list[_Category] = []
    runtime_error: str = ""


def parse_health(text: str) -> list[pb.Finding]:
    body = msgspec.json.decode(text, type=_Health).body
    overall = body.get("Overall Health", _Branch()).value
    if overall not in ("Healthy", "Warning", "Failure"):
        raise ValueError(f"the overall health is {overall!r}")
    findings = []
    for group, entities in body.items():
        for entity, branch in entities.children.items():
            device, details = _device(group, entity)
            for system, incident in branch.children.get("Errors", _Branch()).children.items():
                if incident.value in ("Warning", "Failure"):
                    code, message = _slug(system.removesuffix(" system")), " ".join(incident.overflow)
                    findings.append(
                        state("dcgm", code, device, message, symptom=incident.value.lower(), details=details)
                    )
    if overall != "Healthy" and not any(finding.symptom == overall.lower() for finding in findings):
        raise ValueError(f"the overall health is {overall}, but no incident says why")
    return findings


def parse_diagnostic(text: str, status: int) -> Result:
    document = msgspec.json.decode(text, type=dict[str, Any])
    root = msgspec.convert(document.get("DCGM Diagnostic") or document.get("DCGM GPU Diagnostic"), _Diagnostic)
    tests = [test for category in root.test_categories for test in category.tests]
    if root.runtime_error:
        raise CannotRun(f"the diagnostic did not run: {root.runtime_error.strip()}")
    findings = [finding for test in tests for finding in _failures(test, status)]
    outcomes = [outcome for test in tests for outcome in test.results or () if outcome]
    passed, skipped = ({_subject(o)[0] for o in outcomes if o.status == word} for word in ("Pass", "Skip"))
    if not findings and (status or not passed):
        raise ValueError("it names neither a failure nor a pass")
    return Result(findings, undecided=lambda finding: finding.device in skipped - passed)


def _subject(outcome: _Outcome) -> tuple[str, pb.Details | None]:
    entity = next((str(n) for n in (outcome.entity_id, outcome.gpu_id) if n is not None), outcome.gpu_ids)
    return _device(outcome.entity_group, entity) if entity else ("", None)


def _failures(test: _Test, status: int) -> Iterator[pb.Finding]:
    summary = [test.test_summary] if test.test_summary and test.test_summary.warnings else []
    for outcome in filter(None, [*(test.results or ()), *summary]):
        if outcome.status not in ("Fail", "Warn"):
            continue
        device, details = _subject(outcome)
        warnings = [_Warning(outcome.warnings)] if isinstance(outcome.warnings, str) else outcome.warnings
        for warning in warnings or [_Warning("failed")]:
            # DCGM 3.1 gives no severity, and DCGM 4 says Fail even for a setting.
            unrated = (
                "isolate"
                if warning.error_severity is None and (status, outcome.status) == (_ISOLATE, "Fail")
                else "unrated"
            )
            symptom = _SEVERITIES.get(warning.error_severity or 0, unrated)
            code = _slug(test.name) if warning.error_id is None else str(warning.error_id)
            message = f"{test.name}: {warning.warning or warning.warnings}"
            yield state("dcgm-diag", code, device, message, symptom=symptom, details=details)


def _device(group: str, entity: str) -> tuple[str, pb.Details | None]:
    if group == "GPU" and re.fullmatch(r"[0-9]{1,3}", entity):
        return identity.by_index(int(entity))
    return _slug(f"{group} {entity}"), None


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))


class DcgmHealth(Check):
    name = "dcgm"
    deadline = 2 * HEALTH_PATIENCE + 10

    def __init__(self, config: AgentConfig) -> None:
        self._config = config

    async def run(self) -> Result:
        output = await programs.run(["dcgmi", "health", "--check", "--json"], HEALTH_PATIENCE)
        if "watches not enabled" in output.stdout:  # as after every start of the host engine
            setting = await programs.run(["dcgmi", "health", "--set", "a"], HEALTH_PATIENCE)
            if setting.status:
                raise CannotRun(setting.complaint("dcgmi health --set"))
            raise NotReady("DCGM's health watches were off, and have just been set")
        if output.status:  # it is 0 even for a failure
            raise (NoSource if output.status == _NO_ENGINE else CannotRun)(output.complaint("dcgmi"))
        try:
            found = parse_health(output.stdout)
        except (ValueError, RecursionError) as error:
            raise CannotRun(f"dcgmi printed something new: {error}") from None
        links = [finding for finding in found if finding.code == "nvlink"]
        if links and boot.is_young(self._config):
            raise NotReady("the node has just booted, and NVLinks may still be training")
        return Result([finding for finding in found if finding not in links], suspects=links)


class DcgmDiag(Check):
    name = "dcgm-diag"
    deadline = DIAG_PATIENCE + 10
    on_request = True

    async def run(self) -> Result:
        # Level 1 does not load the GPUs, so it is safe beside a job.
        output = await programs.run(["dcgmi", "diag", "-r", "1", "-j"], DIAG_PATIENCE)
        try:
            return parse_diagnostic(output.stdout, output.status)
        except (ValueError, RecursionError) as error:
            raise CannotRun(f"{output.complaint('dcgmi diag')} ({error})") from None
