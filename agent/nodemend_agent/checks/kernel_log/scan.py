"""Finds what a saved log shows."""

from typing import IO

from nodemend.errors import NodemendError
from nodemend.policy import Policy
from nodemend.v1.fault_pb2 import Finding
from nodemend_agent.checks.kernel_log import lines
from nodemend_agent.checks.kernel_log.ledger import Ledger
from nodemend_agent.checks.kernel_log.rules import Matcher
from nodemend_agent.checks.kernel_log.source import CHUNK_BYTES

CAPACITY = 2000
# These would otherwise pass for a log with nothing wrong in it.
_NOT_TEXT = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh", b"PK\x03\x04", b"LPKSHHRH")


def scan(log: IO[bytes], policy: Policy) -> list[Finding]:
    """The findings of every boot in the log. They have no times, since most formats lack the year or the date."""
    ledger, matcher, splitter = Ledger(policy, CAPACITY), Matcher(), lines.Splitter()

    def take(texts: list[str]) -> None:
        for sighting in filter(None, map(matcher.match, map(lines.parse, texts))):
            ledger.add(sighting, 0)

    chunk = log.read(CHUNK_BYTES)
    if chunk.startswith(_NOT_TEXT):
        raise NodemendError("this is an archive or a binary journal; pipe it through zcat, xzcat or journalctl --file")
    while chunk:
        take(splitter.feed(chunk))
        chunk = log.read(CHUNK_BYTES)
    take(splitter.finish())
    findings = ledger.findings()
    for finding in findings:
        for field in ("first_seen", "last_seen", "expire_time"):
            finding.ClearField(field)
    return findings
