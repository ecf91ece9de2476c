"""Reads the system event log from where it was left."""

from collections.abc import Mapping

import msgspec

from nodemend_agent.checks.base import CannotRun
from nodemend_agent.checks.bmc import meanings
from nodemend_agent.checks.bmc.connection import INVALID_COMMAND, Ask, checked
from nodemend_agent.checks.bmc.records import FIRST, LAST, SEL, STORAGE_NETFN, Reader
from nodemend_agent.checks.ledger import Sighting

PER_RUN = 200
_GET_INFO = 0x40
_OVERFLOW = 0x80
_UNSET_CLOCK = 0x20000000  # times up to this count from the BMC's own start
_SYSTEM_EVENT = 0x02
_CRITICAL_CROSSINGS = {2, 4, 9, 11}  # going below a lower, or above an upper, critical or non-recoverable threshold


class Cursor(msgspec.Struct, frozen=True):
    last: bytes  # the newest record read so far; empty while the log is
    latest: int = 0  # the highest time in any record read
    lost: bool = False  # `last` had vanished, so the log is being read again from its start


class News(msgspec.Struct):
    cursor: Cursor | None
    records: list[bytes] = []
    undated: list[bytes] = []  # these may have been read before
    full: bool = False
    more: bool = False


def read(ask: Ask, cursor: Cursor | None) -> News:
    """What was logged since. The first time, nothing: old entries cannot be dated, and may be years old."""
    info = ask(STORAGE_NETFN, bytes([_GET_INFO]))
    if info[:1] == bytes([INVALID_COMMAND]):
        return News(cursor)
    full = bool(checked(info, 15, "Get SEL Info")[14] & _OVERFLOW)
    if info[2:4] == b"\0\0":
        return News(Cursor(b""), full=full)
    reader = Reader(ask, SEL)
    if cursor is None:
        if not (last := reader.read(LAST)[0]):
            raise CannotRun("the BMC's event log has entries, but no last one")
        return News(Cursor(last, _time(last)), full=full)
    # There is no "since" call. If the last record is gone, the log was cleared, trimmed or renumbered.
    last, latest = cursor.last, cursor.latest
    record, following = reader.read(int.from_bytes(last[:2], "little")) if last else (b"", FIRST)
    lost = cursor.lost or record != last
    following = following if record == last else FIRST
    news = News(None, full=full)
    visited: set[int] = set()
    while following != LAST and following not in visited and len(visited) < PER_RUN:
        visited.add(following)
        record, following = reader.read(following)
        if record:
            later = _time(record) > cursor.latest and (_time(record) > _UNSET_CLOCK) == (cursor.latest > _UNSET_CLOCK)
            (news.undated if lost and not later else news.records).append(record)
            last, latest = record, max(latest, _time(record))
    news.more = len(visited) == PER_RUN
    news.cursor = Cursor(last, cursor.latest, lost=True) if lost and news.more else Cursor(last, latest)
    return news


def sighting(record: bytes, names: Mapping[int, str]) -> Sighting | None:
    """None for a record that means no trouble: a deassertion, a boot, a vendor's own."""
    if len(record) != 16 or record[2] != _SYSTEM_EVENT or record[12] & 0x80:
        return None
    sensor_type, number, reading_type, offset = record[10], record[11], record[12], record[13] & 0x0F
    if reading_type == meanings.THRESHOLD:
        symptom = "critical" if offset in _CRITICAL_CROSSINGS else None
    else:
        symptom = meanings.discrete(sensor_type, reading_type).get(offset)
    code, device = meanings.type_name(sensor_type), names.get(number, f"#{number}")
    if not symptom:
        return None
    message = f"the BMC logged {code} {symptom} for {device}{meanings.advice(code, symptom)}"
    return Sighting("sel", message, code, device, symptom)


def _time(record: bytes) -> int:
    return int.from_bytes(record[3:7], "little") if record[2] < 0xE0 else 0  # the highest types have none
