"""Finds what a saved log shows."""

import dataclasses
from typing import IO

from nodemend.errors import NodemendError
from nodemend.policy import Policy
from nodemend.v1.fault_pb2 import Finding
from nodemend_agent.checks.kernel_log import lines
from nodemend_agent.checks.kernel_log.rules import Matcher
from nodemend_agent.checks.ledger import Ledger
from nodemend_agent.logfile import CHUNK_BYTES

CAPACITY = 2000
# These would otherwise pass for a log with nothing wrong in it.
_NOT_TEXT = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh", b"PK\x03\x04", b"LPKSHHRH")


@dataclasses.dataclass
class Scan:
    findings: list[Finding] = dataclasses.field(default_factory=list)
    lines: int = 0
    doubtful: int = 0  # lines that quote an Xid, but not as the kernel's own words in a known format


def scan(log: IO[bytes], policy: Policy) -> Scan:
    """The findings of every boot in the log. They have no times, since most formats lack the year or the date."""
    ledger, matcher, splitter, result = Ledger(policy, CAPACITY), Matcher(), lines.Splitter(), Scan()

    def take(texts: list[str]) -> None:
        result.lines += len(texts)
        for text in texts:
            if sighting := matcher.match(lines.parse(text)):
                ledger.add(sighting, 0)
            elif "NVRM: Xid (" in text:
                result.doubtful += 1

    chunk = log.read(CHUNK_BYTES)
    if chunk.startswith(_NOT_TEXT):
        raise NodemendError("this is an archive or a binary journal; pipe it through zcat, xzcat or journalctl --file")
    while chunk:
        take(splitter.feed(chunk))
        chunk = log.read(CHUNK_BYTES)
    take(splitter.finish())
    result.findings = ledger.findings()
    for finding in result.findings:
        finding.check = "kernel-log"
        for field in ("first_seen", "last_seen", "expire_time"):
            finding.ClearField(field)
    return result
