"""Decides what happens to one node next. Pure, and the same for every scheduler.

Each phase has one function, which gives a Move to another phase or a Stay in this one.
"""

import math
from collections.abc import Callable

from nodemend.v1 import recovery_pb2 as pb
from nodemend.v1.cluster_pb2 import Node
from nodemend_aggregator.recovery import (
    attempts,
    bookkeeping,
    cordon,
    drain,
    mandate,
    membership,
    offenders,
    phases,
    power,
    proof,
    successor,
)
from nodemend_aggregator.recovery.case import Case
from nodemend_aggregator.recovery.values import Action, Decision, Limits, Move, Observation, Step

_PHASES: dict[phases.Phase, Callable[[Case], Step]] = {
    phases.IN_SERVICE: cordon.in_service,
    pb.PHASE_CORDONING: cordon.cordoning,
    pb.PHASE_WAITING: drain.waiting,
    pb.PHASE_DRAINING: drain.draining,
    pb.PHASE_STOPPING: power.stopping,
    pb.PHASE_STARTING: power.starting,
    pb.PHASE_REMOVING: power.removing,
    pb.PHASE_REPLACING: power.replacing,
    pb.PHASE_VERIFYING: proof.verifying,
    pb.PHASE_HELD: proof.held,
    pb.PHASE_RELEASING: cordon.releasing,
    pb.PHASE_LEAVING: membership.leaving,
    pb.PHASE_DEFINING: membership.defining,
    pb.PHASE_AWAITING_SUCCESSOR: successor.awaiting,
}


def plan(node: Node, seen: Observation, limits: Limits, now: float) -> Decision:
    case = Case(node, seen, limits, now)
    forgiven = offenders.review(case)
    if case.recovery.phase:
        bookkeeping.gather_evidence(case)
    attempts.review(case)
    for _ in range(2 * len(_PHASES)):
        step = _PHASES[case.recovery.phase](case)
        if not isinstance(step, Move):
            break
        bookkeeping.move(case, step)
        if step.phase == pb.PHASE_DONE:
            forgiven = offenders.review(case)
    assert not isinstance(step, Move), f"{node.name} goes round in circles: {step}"
    step = membership.with_address(case, power.with_late_start(case, step))
    bookkeeping.explain(case, step)
    if case.node.plan.reason == node.plan.reason and node.HasField("plan"):
        case.node.plan.start_time.CopyFrom(node.plan.start_time)
    times = [mandate.settle(case), step.wake, step.due or math.inf, case.unready_due if case.unready else math.inf]
    wake = min(time for time in (*times, forgiven, math.inf) if time > now or time == step.wake)
    # A look is good for one decision.
    results = {action: r for action, r in case.results.items() if action != Action.LOOK or r.error}
    return Decision(case.node, step.action, wake, results, step.jobs)
