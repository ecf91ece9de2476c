"""Prints API messages for people."""

import time
from collections.abc import Iterable, Mapping, Sequence

from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from nodemend.explanation import ending, remarks, signed
from nodemend.policy import title
from nodemend.text import ago, printable, word
from nodemend.v1 import cluster_pb2
from nodemend.v1.access_pb2 import ROLE_JOIN, Certificate
from nodemend.v1.cluster_pb2 import Node
from nodemend.v1.fault_pb2 import CheckStatus, Fault
from nodemend.v1.recovery_pb2 import PHASE_DONE, Order, Recovery
from nodemend.v1.slurm_pb2 import Advice

_STYLES = {
    "healthy": "green",
    "degraded": "yellow",
    "unhealthy": "bold red",
    "critical": "bold red",
    "unknown": "magenta",
    "silent": "magenta",
    "warning": "yellow",
    "error": "bold red",
}


def console(width: int | None = None) -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=width)


def show(*parts: RenderableType) -> None:
    screen = console(width=100_000)  # rows stay whole, so that an id can be copied and grep finds it
    for part in parts:
        with screen.capture() as captured:
            screen.print(part)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def show_apart(parts: Iterable[RenderableType]) -> None:
    """With an empty line between each two."""
    show(*[line for part in parts for line in ("", part)][1:])


def explained(headline: str, rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join([printable(headline), *(f"{label:10} {printable(text, 2000)}" for label, text in rows)])


def nodes(listed: Iterable[Node]) -> Table:
    rows = [(name(n), word(n, "health"), word(n, "agent_state"), *_usage(n), remarks(n, time.time())) for n in listed]
    return table(["NODE", "HEALTH", "AGENT", "CPU", "MEM", "DISK", "FAULTS"], rows)


def faults(listed: Sequence[Fault], names: Mapping[str, str]) -> Table:
    columns = {
        "NODE": [names.get(fault.node, "") for fault in listed],
        "LEVEL": [word(fault, "level") for fault in listed],
        "REMEDY": [word(fault, "remedy") for fault in listed],
        "FAULT": [fault.id for fault in listed],
        "COUNT": [str(fault.count) for fault in listed],
        "LAST SEEN": [ago(fault.last_seen, time.time()) if fault.HasField("last_seen") else "" for fault in listed],
        "ENDS": [word(fault, "ending") for fault in listed],
        "MESSAGE": [fault.message for fault in listed],
    }
    filled = {header: cells for header, cells in columns.items() if any(cells)}
    return table(list(filled), zip(*filled.values(), strict=True))


def history(listed: Iterable[Fault]) -> Table:
    rows = [
        (
            clock(fault.start_time),
            clock(fault.end_time) if fault.HasField("end_time") else "-",
            fault.node,
            word(fault, "level"),
            str(fault.count),
            word(fault, "end_reason") if fault.end_reason else "-",
            title(fault),
        )
        for fault in listed
    ]
    return table(["START", "END", "NODE", "LEVEL", "COUNT", "ENDED BY", "FAULT"], rows)


def recoveries(listed: Iterable[Recovery]) -> Table:
    rows = [
        (
            clock(recovery.steps[0].time),
            clock(recovery.steps[-1].time) if recovery.phase == PHASE_DONE else "-",
            recovery.node,
            word(recovery, "remedy") if recovery.attempts else "-",
            ", ".join(recovery.troubles[:3]) or recovery.steps[0].text,
            ending(recovery) if recovery.phase == PHASE_DONE else word(recovery, "phase"),
        )
        for recovery in listed
    ]
    return table(["START", "END", "NODE", "REPAIR", "RECOVERY FROM", "OUTCOME"], rows)


def orders(listed: Iterable[Order]) -> Table:
    return table(["TIME", "NODE", "ORDER"], [(clock(o.time), o.node or "(all)", signed(o)) for o in listed])


def certificates(listed: Iterable[Certificate], now: float) -> Table:
    def state(each: Certificate) -> str:
        if each.HasField("revocation"):
            return f"revoked: {signed(each.revocation)}"
        if each.expire_time.seconds <= now:
            return "expired"
        return f"{each.uses} more of {', '.join(each.names) or 'the scheduler'}" if each.role == ROLE_JOIN else "valid"

    rows = [
        (word(c, "role"), c.name, c.serial, clock(c.expire_time), state(c))
        if c.role
        else ("-", "-", c.serial, "-", state(c))
        for c in listed
    ]
    return table(["ROLE", "NAME", "SERIAL", "EXPIRES", "STATE"], rows)


def advice(listed: Iterable[Advice]) -> Table:
    return table(["SETTING", "FIT", ""], [(each.setting, word(each, "fit"), each.text) for each in listed])


def checks(listed: Iterable[CheckStatus]) -> Table:
    return table(["CHECK", "STATE", ""], [(check.name, word(check, "state"), check.message) for check in listed])


def name(node: Node) -> str:
    return f"{node.name} (simulated)" if node.simulated else node.name


def clock(moment: Timestamp) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment.seconds))


def _usage(node: Node) -> list[str]:
    """Of processors, memory and the root file system. A silent node's last readings are not shown as present ones."""
    used = {}
    for reading in () if node.agent_state == cluster_pb2.AGENT_STATE_SILENT else node.readings:
        space = reading.memory if reading.HasField("memory") else reading.file_system
        if reading.HasField("cpu"):
            used["cpu"] = reading.cpu.used_percent
        elif space.total_bytes:
            used[reading.file_system.mount_point or "memory"] = 100 - 100 * space.available_bytes / space.total_bytes
    return [f"{used[key]:.0f}%" if key in used else "-" for key in ("cpu", "memory", "/")]


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    drawn = Table(box=None, pad_edge=False)
    for header in headers:
        drawn.add_column(Text(header), overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(printable(cell, 2000), _STYLES.get(cell, "")) for cell in row))
    return drawn
