"""The symptoms that the checks give each kind of finding, so that a rule which cannot match can be pointed out."""

from nodemend.text import printable
from nodemend.values import suggest

_IPMI = (
    "bus-correctable bus-fatal bus-uncorrectable correctable-ecc critical disabled failed fatal-nmi in-critical-array "
    "in-failed-array input-lost input-out-of-range internal-error low machine-check misconfigured overheated parity "
    "predicted-failure redundancy-lost scrub-failed self-test-failed system-error thermal-trip throttled "
    "uncorrectable-ecc"
)
_WORDS = {
    "xid": "fatal nonfatal harmless recovery-needed recovered other",
    "sxid": "fatal nonfatal",
    "dcgm": "warning failure",
    "dcgm-diag": "isolate reset triage monitor configuration unrated",
    "mce": "fatal uncorrected recoverable corrected logged before-boot",
    "edac": "uncorrected corrected",
    "pcie-aer": "fatal nonfatal corrected contained",
    "sensor": f"{_IPMI} warning",
    "sel": f"{_IPMI} before-boot undated",
    "disk-io": "discard slow left-array",
    "fs-error": "shutdown pod-volume",
    "fs-readonly": "remounted pod-volume",
    "nic": "unhealthy command-timeout unrecoverable firmware-error low-power module-error transmit-timeout",
    "hung-task": "soft-lockup",
    "plugin": "permanent temporary",
    "data-loss": "overrun findings",
}
SYMPTOMS = {kind: tuple(words.split()) for kind, words in _WORDS.items()}  # the other kinds have none


def doubt(kind: str, symptom: str) -> str:
    """Empty if a check can report it. An empty symptom stands for the findings that have none."""
    known = SYMPTOMS.get(kind, ())
    if not symptom or symptom in known:
        return ""
    advice = suggest(symptom, known) if known else "that kind has no symptoms, so try `codes`"
    return f"no {kind} finding has the symptom {printable(symptom, 80)!r}, so it never matches; {advice}"
