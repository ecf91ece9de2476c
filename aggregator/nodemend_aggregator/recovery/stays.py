"""The two usual ways to stay in a phase: trying an action, and waiting."""

import dataclasses

from nodemend.v1 import recovery_pb2 as pb
from nodemend_aggregator.recovery.case import Case
from nodemend_aggregator.recovery.values import Action, Stay, began

TRIES = 3  # failures in a row, after which a person is called
LONGEST_BACKOFF = 60.0
LONGEST_POLL = 30.0


def attempt(case: Case, action: Action, doing: Stay | None = None) -> Stay:
    """Takes the action now, or after a pause if it has just been taken. A failure stays on show meanwhile."""
    last, stay = case.results.get(action), doing or Stay(case.node.plan.reason)
    if last is None:
        return dataclasses.replace(stay, action=action)
    if last.error:
        text = f"cannot {action.value}: {last.error}"
        stay = Stay(pb.REASON_ACTION_FAILED, text, "trying again", person=last.failures >= TRIES)
    again = last.time + min(LONGEST_BACKOFF, 2.0 ** min(last.failures, 10))
    return dataclasses.replace(stay, action=action) if case.now >= again else dataclasses.replace(stay, wake=again)


def poll(case: Case) -> float:
    """When to look again at what nobody announces. Less often as the wait gets longer."""
    waited = case.now - began(case.recovery.steps[-1])
    return case.now + min(LONGEST_POLL, max(0.5, waited / 10))


def waiting(case: Case, reason: pb.Reason.ValueType, text: str, until: str, wake: float) -> Stay:
    """A wait whose deadline only calls a person."""
    deadline = case.overdue
    if case.now >= deadline:
        return Stay(reason, f"{text}, past wait_timeout", f"going on when {until}", person=True, wake=wake)
    return Stay(reason, text, f"going on when {until}, or else calling a person", deadline, wake=wake)
