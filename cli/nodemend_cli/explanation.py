"""What `explain` prints: a few labelled lines about one node."""

import time
from collections.abc import Iterator

from nodemend.policy import broken_checks, offences, title
from nodemend.text import printable, span, word
from nodemend.v1.cluster_pb2 import ATTENTION_CERTIFICATE, MANDATE_SEPARATE, MANDATE_WITHDRAW, Node
from nodemend.v1.fault_pb2 import LEVEL_NOTICE
from nodemend.v1.recovery_pb2 import Plan, Recovery
from nodemend_cli.tables import certificate_remark, clock, ending, signed

FAULTS = 5


def of_node(node: Node) -> str:
    headline = f"{node.name} is {word(node, 'health')} by its checks, and its agent is {word(node, 'agent_state')}."
    return _layout(headline, _rows(node))


def of_departed(recovery: Recovery) -> str:
    rows = [("Trouble", ", ".join(recovery.troubles) or "none"), ("Recovery", _finished(recovery))]
    return _layout(f"{recovery.node} is no longer known.", iter(rows))


def _rows(node: Node) -> Iterator[tuple[str, str]]:
    for fault in node.faults[:FAULTS]:
        rule = f"by rule {fault.rule}" if fault.rule else "since no rule matches it"
        if fault.level == LEVEL_NOTICE:
            yield "Notice", f"{title(fault)}, {rule}"
            continue
        yield "Fault", f"{title(fault)}: {word(fault, 'level')}, remedy {word(fault, 'remedy')}, {rule}"
        if fault.message:
            yield "", fault.message
    if len(node.faults) > FAULTS:
        yield "Also", f"{len(node.faults) - FAULTS} more in `nodemend faults {node.name}`"
    if node.mandate > MANDATE_WITHDRAW and any(f.kind == "ibmc" and f.level > LEVEL_NOTICE for f in node.faults):
        separated = node.mandate == MANDATE_SEPARATE
        yield "Volcano", "may move its jobs off" if separated else "is told no more than to keep new jobs away"
    for check in broken_checks(node.checks):
        yield "Check", f"{check.name} is {word(check, 'state')}: {check.message}".removesuffix(": ")
    if ATTENTION_CERTIFICATE in node.attention:
        yield "TLS", certificate_remark(node)
    if node.HasField("rival"):
        machine = node.rival.machine
        which = machine.serial_number or machine.system_uuid or f"boot {node.rival.boot_id}"
        yield "Rival", f"a second live agent claims this name, from {node.rival.address} ({which})"
    if node.track.repeats:
        yield "Repeats", f"it is a repeat offender, with {offences(node)}; see `nodemend report {node.name}`"
    for episode in node.track.repeats[-FAULTS:]:
        elsewhere = f", on {episode.node}" if episode.node != node.name else ""
        yield "", f"{clock(episode.start_time)} {', '.join(dict.fromkeys(o.code for o in episode.offences))}{elsewhere}"
    if (recovery := node.recovery).phase:
        since = clock(recovery.steps[-1].time)
        yield "Recovery", f"{word(recovery, 'phase')} since {since}; repairs tried: {recovery.attempts}"
        yield "Cause", recovery.steps[0].text
    elif node.last_recovery.id:
        yield "Recovery", _finished(node.last_recovery)
    if node.HasField("plan"):
        yield from _plan(node.plan)
    elif node.HasField("maintenance_end_time"):
        yield "Next", f"nothing; it is under maintenance until {clock(node.maintenance_end_time)}"
    else:
        yield "Next", "nothing"
    if node.HasField("last_order"):
        yield "Order", f"{signed(node.last_order)}, at {clock(node.last_order.time)}"


def _plan(plan: Plan) -> Iterator[tuple[str, str]]:
    yield "Needs you" if plan.needs_person else "Now", plan.text
    when = ""
    if plan.HasField("due_time"):
        when = f" at {clock(plan.due_time)} (in {span(max(0, plan.due_time.seconds - int(time.time())))})"
    if plan.next:
        yield "Next", plan.next + when


def _finished(recovery: Recovery) -> str:
    return f"the last one ended at {clock(recovery.steps[-1].time)}: {ending(recovery)}"


def _layout(headline: str, rows: Iterator[tuple[str, str]]) -> str:
    return "\n".join([printable(headline), *(f"{label:10} {printable(text, 2000)}" for label, text in rows)])
