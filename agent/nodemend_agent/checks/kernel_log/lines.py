"""Takes the kernel's own words out of /dev/kmsg records and out of dmesg, journal and syslog lines."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec

MAX_LINE_BYTES = 1 << 14  # twice the largest kernel record

_RECORD = re.compile(r"(\d{1,5}),(\d{1,20}),(\d{1,20}),[^;\s]*;")
# The kernel's own, in printable ASCII with no escape. It gives the sequence number, the time and the text.
_PLAIN_RECORD = re.compile(r"[0-7],([0-9]{1,20}),([0-9]{1,20}),[!-:<-~]*;([ -\[\]-~]{1,1024})(?<! )")
# That, or one of the lines such as " SUBSYSTEM=pci" that follow a device's record. It gives the text.
PLAIN_LINE = re.compile(r"(?:[0-7],[0-9]{1,20},[0-9]{1,20},[!-:<-~]*;| (?=[A-Z_]+=\S*$))([ -\[\]-~]{1,1024})(?<! )")
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PRIORITY = re.compile(r"<(\d{1,3})>(?:1 \S+ \S+ kernel \S+ \S+ (?:- |\[.*?\] ))?")  # dmesg -r, RFC 3164 and 5424
_JOURNAL_INDENT = " " * 16
_LABEL = re.compile(r"[\w.-]+: ?(?=\[)")  # from pdsh, srun -l or grep -n, in front of dmesg's time
_REPEATED = re.compile(r"message repeated \d+ times: \[ (.*)\]")  # rsyslog
_HOLE = re.compile(b"\0{4,}")
_STRAY = "".join(map(chr, range(33))) + "\x7f\ufeff\ufffd"
_PREFIXES = re.compile(
    r"""(?:
        kern\ *:\w+\ *:\ +                           # dmesg -x
      | \[\ *(?P<uptime>\d{1,10}\.\d{1,9})\]\ *      # dmesg
      | \[[^\]\d]{0,24}\d[^\]]{0,40}\]\ *            # dmesg -T in any language, -H, -d, and the caller's id
      | \d{4}-\d\d-\d\dT[\d:.,+Z-]+\ +               # dmesg --time-format iso
    )*""",
    re.VERBOSE,
)


class Line(NamedTuple):
    text: str  # empty when the kernel did not write it
    uptime: float | None = None
    sequence: int | None = None
    continued: bool = False  # a further line of a journal entry, which does not say whose it is


_line: Callable[[tuple[object, ...]], Line] = functools.partial(tuple.__new__, Line)  # a third of the time of Line()


class _JournalEntry(msgspec.Struct, rename={"message": "MESSAGE", "transport": "_TRANSPORT"}):
    message: str | list[int]  # bytes, when it is not UTF-8
    transport: str


def parse(line: str) -> Line:
    """Rules match from the start of the text, so a prefix that is not the kernel's keeps a line from matching."""
    if line[1:2] == "," and (plain := _PLAIN_RECORD.fullmatch(line)):  # nearly every line that an agent reads
        sequence, microseconds, text = plain.groups()
        return _line((text, int(microseconds) / 1e6, int(sequence), False))
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    if line.startswith(_JOURNAL_INDENT):
        return Line(line.strip(_STRAY), continued=True)
    line = line.strip(_STRAY)
    if line[:1].isdigit() and (record := _RECORD.match(line)):
        # User space can write to the log, but never with facility 0.
        text = line[record.end() :] if int(record[1]) < 8 else ""
        if "\\" in text:
            text = _ESCAPE.sub(lambda byte: bytes([int(byte[1], 16)]), text.encode()).decode(errors="replace")
        return Line(text.replace("\n", " "), int(record[3]) / 1e6, int(record[2]))
    if line.startswith('{"'):
        return _journal_entry(line)
    if line[:1] == "<" and (priority := _PRIORITY.match(line)):
        line = line[priority.end() :] if int(priority[1]) < 8 else ""
    # Syslog and the journal end their header at the first ": ". Another program's line may quote the kernel later on.
    header, _, rest = line.replace(" kernel:[", " kernel: [", 1).partition(": ")
    if header == "kernel" or header.endswith((" kernel", " kernel[0]")):
        line = rest.lstrip(_STRAY)
        line = repeated[1] if (repeated := _REPEATED.match(line)) else line
    elif "[" in line and (label := _LABEL.match(line)) and not line.startswith("[Hardware", label.end()):
        line = line[label.end() :]
    prefixes = _PREFIXES.match(line)
    assert prefixes  # it can match nothing
    uptime = prefixes["uptime"]
    return _line((line[prefixes.end() :].lstrip(_STRAY), float(uptime) if uptime else None, None, False))


def _journal_entry(line: str) -> Line:
    try:
        entry = msgspec.json.decode(line, type=_JournalEntry)
        text = entry.message if isinstance(entry.message, str) else bytes(entry.message).decode(errors="replace")
    except (ValueError, RecursionError):
        return Line("")
    return Line(text.replace("\n", " ") if entry.transport == "kernel" else "")


class Splitter:
    """Turns chunks of bytes into lines, in bounded memory."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, chunk: bytes) -> list[str]:
        if b"\0" in chunk:  # a crash leaves a run of NUL in a log file, in place of the end of a line
            chunk = _HOLE.sub(b"\n", chunk).replace(b"\0", b"")
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        finished, newline, rest = (self._unfinished + chunk).rpartition(b"\n")
        self._unfinished = rest[:MAX_LINE_BYTES]
        return finished.decode(errors="replace").split("\n") if newline else []

    def finish(self) -> list[str]:
        """The last line, when the input ends without a newline."""
        return self.feed(b"\n") if self._unfinished else []
