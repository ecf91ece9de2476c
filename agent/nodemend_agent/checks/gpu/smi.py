"""Reads what nvidia-smi prints about GPUs. Pure.

Each parser gives verdicts: for a GPU's address and a code, the fault's message, or "" for "checked and fine". A cell
that says N/A gives no verdict at all. Output that is not understood raises ValueError.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from nodemend_agent.checks.gpu.identity import PCI, Gpu, address

Verdicts = dict[tuple[str, str], str]

FIELDS = (
    "index",
    "uuid",
    "pci.bus_id",
    "name",
    "driver_version",
    "temperature.gpu",
    "ecc.mode.current",
    "ecc.errors.corrected.volatile.total",
    "ecc.errors.uncorrected.volatile.total",
    "ecc.errors.uncorrected.aggregate.total",
    "clocks_throttle_reasons.active",
    "gpu_recovery_action",
)
REMAP_FIELDS = ("gpu_bus_id", *(f"remapped_rows.{f}" for f in ("correctable", "uncorrectable", "pending", "failure")))
UUID = r"GPU-[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"

_LOST = re.compile(rf"Unable to determine the device handle for (?i:gpu) ?(?:\d+: )?({PCI}): (.*)")
_HARDWARE_SLOWDOWN = 0x8 | 0x40 | 0x80  # general, thermal, power brake
_FLAGS = {"Yes": True, "1": True, "Active": True, "No": False, "0": False, "Not Active": False}
_ACTIONS = {"None": False, "Reset": True, "Reboot": True, "Drain P2P": True, "Drain and Reset": True}
_MESSAGES = {
    "ecc-uncorrected": "uncorrected ECC errors since the driver loaded",
    "remap-pending": "a row remap waits for a reset",
    "remap-failed": "a row could not be remapped",
    "sram-threshold": "SRAM errors have passed the threshold for replacement",
    "retirement-pending": "a page retirement waits for a reset",
    "repair-pending": "a channel or TPC repair waits for a reset",
    "reset-required": "the driver asks for a reset or a reboot",
    "slowdown": "the hardware is slowing its clocks, for heat or power",
}
_XML_FLAGS = {
    "remap-pending": ["remapped_rows/remapped_row_pending"],
    "remap-failed": ["remapped_rows/remapped_row_failure"],
    "sram-threshold": ["ecc_errors/aggregate/sram_threshold_exceeded"],
    "retirement-pending": ["retired_pages/pending_retirement"],
    "repair-pending": ["ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"],
    "reset-required": ["gpu_reset_status/reset_required", "gpu_reset_status/drain_and_reset_recommended"],
    "slowdown": [f"clocks_{name}_reasons/clocks_{name}_reason_hw_slowdown" for name in ("throttle", "event")],
}
# Full paths, because MIG devices have counters of the same names.
_XML_UNCORRECTED = [
    f"ecc_errors/volatile/{name}"
    for name in ("dram_uncorrectable", "sram_uncorrectable", "sram_uncorrectable_parity", "sram_uncorrectable_secded")
] + ["ecc_errors/volatile/double_bit/total"]


@dataclasses.dataclass
class Survey:
    rows: dict[Gpu, dict[str, str]] = dataclasses.field(default_factory=dict)
    verdicts: Verdicts = dataclasses.field(default_factory=dict)


def lost(text: str) -> Verdicts:
    return {(address(match[1]), "lost"): match[0].strip() for match in _LOST.finditer(text)}


def invalid_field(text: str) -> str | None:
    match = re.search(r'Field "([\w.]+)" is not a valid field', text)
    return match[1] if match else None


def number(cell: str | None) -> int | None:
    return int(cell) if cell and re.fullmatch(r"[0-9]{1,9}", cell) else None


def query(text: str, fields: Sequence[str]) -> Survey:
    survey = Survey(verdicts=lost(text))
    for row in _rows(text, fields):
        if not re.fullmatch(PCI, row["pci.bus_id"]):
            raise ValueError(f"{row['pci.bus_id']!r} is not a PCI address")
        at, index = address(row["pci.bus_id"]), number(row["index"])
        if "[GPU is lost]" in row.values():
            survey.verdicts[at, "lost"] = "GPU is lost"
            continue
        if index is None or not (re.fullmatch(UUID, row["uuid"]) or re.fullmatch(r"\[.+\]|N/A", row["uuid"])):
            raise ValueError(f"{row['index']!r} and {row['uuid']!r} are not an index and a UUID")
        survey.rows[Gpu(at, index, row["uuid"] if row["uuid"].startswith("GPU-") else "")] = row
        errors = number(row.get("ecc.errors.uncorrected.volatile.total"))
        mask = re.fullmatch(r"0x[0-9A-Fa-f]{16}", row.get("clocks_throttle_reasons.active", ""))
        wants_reset = "[GPU requires reset]" in row.values() or _ACTIONS.get(row.get("gpu_recovery_action", ""))
        _note(survey.verdicts, at, "ecc-uncorrected", [None if errors is None else errors > 0])
        _note(survey.verdicts, at, "slowdown", [bool(int(mask[0], 16) & _HARDWARE_SLOWDOWN) if mask else None])
        _note(survey.verdicts, at, "reset-required", [wants_reset])
    return survey


def remaps(text: str) -> Verdicts:
    verdicts: Verdicts = {}
    for row in _rows(text, REMAP_FIELDS):
        if not re.fullmatch(rf"{PCI}(,\d+){{2}}(,(Yes|No|0|1)){{2}}|{PCI},.*(N/A|\]).*", ",".join(row.values())):
            raise ValueError(f"{', '.join(row.values())!r} is not an address, two counts and two flags")
        _note(verdicts, address(row["gpu_bus_id"]), "remap-pending", [_FLAGS.get(row["remapped_rows.pending"])])
        _note(verdicts, address(row["gpu_bus_id"]), "remap-failed", [_FLAGS.get(row["remapped_rows.failure"])])
    return verdicts


def details(text: str) -> Verdicts:
    """From `nvidia-smi -q -x`."""
    try:
        log = ElementTree.fromstring(_LOST.sub("", text).strip())
    except ElementTree.ParseError as error:
        raise ValueError(str(error)) from None
    if log.tag != "nvidia_smi_log":
        raise ValueError(f"the document is a {log.tag}")
    verdicts: Verdicts = {}
    for gpu in log.iterfind("gpu"):
        if not re.fullmatch(PCI, gpu.get("id", "")):
            raise ValueError("a GPU has no PCI address")
        at = address(gpu.get("id", ""))
        for code, paths in _XML_FLAGS.items():
            _note(verdicts, at, code, [_FLAGS.get(gpu.findtext(path, "").strip()) for path in paths])
        counts = [number(gpu.findtext(path, "").strip()) for path in _XML_UNCORRECTED]
        _note(verdicts, at, "ecc-uncorrected", [count > 0 for count in counts if count is not None])
        _note(verdicts, at, "reset-required", [_ACTIONS.get(gpu.findtext("gpu_recovery_action", "").strip())])
    return verdicts


def processes(text: str) -> Counter[str]:
    """The number on each GPU, by UUID."""
    return Counter(
        row["gpu_uuid"] for row in _rows(text.replace("No running processes found", ""), ("gpu_uuid", "pid"))
    )


def merge(verdicts: Verdicts, more: Verdicts) -> None:
    """A fault from either source wins over the other's "fine"."""
    for key, message in more.items():
        verdicts[key] = verdicts.get(key) or message


def _note(verdicts: Verdicts, at: str, code: str, flags: Sequence[bool | None]) -> None:
    if any(flag is not None for flag in flags):
        merge(verdicts, {(at, code): _MESSAGES[code] if any(flags) else ""})


def _rows(text: str, fields: Sequence[str]) -> list[dict[str, str]]:
    rows = []
    for line in _LOST.sub("", text).splitlines():
        if line.strip() and not line.startswith("WARNING: "):
            cells = [cell.strip() for cell in line.split(",")]
            if len(cells) != len(fields):
                raise ValueError(f"expected {len(fields)} cells in {line!r}")
            rows.append(dict(zip(fields, cells, strict=True)))
    return rows
