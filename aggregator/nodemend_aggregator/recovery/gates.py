"""What has to be true before a step. Each gate gives what to do instead, or None when the way is free."""

from nodemend.adapters import Cordon, Readiness
from nodemend.v1 import fault_pb2
from nodemend.v1 import recovery_pb2 as pb
from nodemend_aggregator.recovery import bookkeeping, outages, stays
from nodemend_aggregator.recovery.case import Case, signature
from nodemend_aggregator.recovery.values import Action, Move, Stay, Step, seconds

SURVEY_SECONDS = 60.0  # how long an agent's word on GPU processes is believed


def look(case: Case) -> Stay | None:
    """Lets pass only the decision that comes right after a fresh read of the node and its work."""
    return None if case.succeeded(Action.LOOK) and not case.seen.unreadable else stays.attempt(case, Action.LOOK)


def readable(case: Case) -> Stay | None:
    if not case.seen.unreadable:
        return None
    return Stay(pb.REASON_SCHEDULER_UNREADABLE, case.seen.unreadable, "nothing, until it answers", person=True)


def heard_since_start(case: Case) -> Stay | None:
    """What is stored about the node may be long out of date."""
    if not case.seen.restored:
        return None
    return Stay(pb.REASON_AWAITING_AGENT, "the aggregator has started, and waits for the agent or for its silence")


def heard_or_silent(case: Case) -> Stay | None:
    """A stream that has just ended may be a reboot that cures the fault."""
    if case.connected or case.silent:
        return None
    return Stay(pb.REASON_AWAITING_AGENT, "its agent has hung up", "going on when it is back or counts as silent")


def overruled(case: Case) -> Move | None:
    """A person has put the node back into service."""
    recovery, standing = case.recovery, case.standing
    if recovery.HasField("release"):
        return Move(pb.PHASE_RELEASING, pb.REASON_RELEASED, f"released {signature(recovery.release)}")
    if standing and standing.cordon != Cordon.OURS and (standing.marked or recovery.phase != pb.PHASE_CORDONING):
        taken = f"someone else has cordoned it in our place: {standing.cordon_reason}".removesuffix(": ")
        text = taken if standing.cordon == Cordon.THEIRS else "a person has undone our cordon"
        return Move(pb.PHASE_RELEASING, pb.REASON_UNCORDONED, text)
    return None


def still_ours(case: Case) -> Step | None:
    """The same machine is in the scheduler, and no person has taken it back."""
    if stay := readable(case):
        return stay
    if case.standing is None:
        return Move(pb.PHASE_DONE, pb.REASON_NOT_IN_SCHEDULER, "it has left the scheduler")
    if move := overruled(case):
        case.recovery.outcome = move.reason
        # Or we would cordon it again at once. But a hold that came after our cordon may be newer than the uncordon.
        if seconds(case.node.hold.start_time) <= seconds(case.recovery.steps[0].time) + 0.001:
            case.node.ClearField("hold")
        bookkeeping.waive(case)
        return move
    return None


def free_to_act(case: Case) -> Stay | None:
    return case.hands_off() or case.paused() or heard_since_start(case)


def outside_outage(case: Case) -> Stay | None:
    if not case.limits.outages or case.requested:
        return None
    text = f"it is part of an outage: {', '.join(case.limits.outages)} on many nodes at once"
    then = "no drain and no repair until the outage ends; `nodemend recover` overrides that"
    return Stay(pb.REASON_OUTAGE, text, then, person=True)


def past_outage(case: Case) -> Stay | None:
    """An outage ends with its fifth last node, and the last four may be about to heal too."""
    calm = seconds(case.track.outage_time) + outages.WINDOW
    if case.limits.outages or case.requested or case.now >= calm:
        return outside_outage(case)
    return Stay(pb.REASON_OUTAGE, "it was part of an outage that has just ended", "going on, if that is needed", calm)


def long_silent(case: Case) -> Stay | None:
    """On a node that the scheduler has lost, only the agent knows of jobs. It may be away just for an upgrade."""
    due = seconds(case.track.silent_time) + case.unready_patience
    if case.urgent or not (case.silent and case.track.unready_state) or case.now >= due:
        return None
    return Stay(pb.REASON_AWAITING_AGENT, "its agent has not been silent for long", "going on without it", due)


def within_budget(case: Case) -> Stay | None:
    """Takes the slot, if there is one."""
    if case.recovery.counted or case.requested:
        return None
    if case.limits.slot:
        case.recovery.counted = True
        return None
    if not case.limits.full:
        return Stay(case.node.plan.reason, wake=case.now + 0.01)  # the census has yet to hear that it wants one
    return Stay(pb.REASON_BUDGET_FULL, case.limits.full, "it is taken out when another node is back", person=True)


def no_gpu_processes(case: Case) -> Stay | None:
    """Where the scheduler has lost sight of the node, only a live agent can tell whether a job still runs."""
    if case.urgent or case.standing is None or case.standing.readiness == Readiness.READY or not case.connected:
        return None
    check = next((check for check in case.node.checks if check.name == "gpu"), None)
    if check is None or check.state in (fault_pb2.CHECK_STATE_UNSUPPORTED, fault_pb2.CHECK_STATE_DISABLED):
        return None
    if not case.succeeded(Action.SURVEY) or case.now >= case.results[Action.SURVEY].time + SURVEY_SECONDS:
        return stays.attempt(case, Action.SURVEY)
    gpus = [reading.gpu for reading in case.node.readings if reading.HasField("gpu")]
    state, again = f"it is {case.standing.readiness.value}", case.results[Action.SURVEY].time + SURVEY_SECONDS
    if any(gpu.processes for gpu in gpus):
        return stays.waiting(
            case, pb.REASON_JOBS_RUNNING, f"{state}, but its agent sees GPU processes", "they end", again
        )
    if check.state != fault_pb2.CHECK_STATE_OK or not all(gpu.HasField("processes") for gpu in gpus):
        text = f"{state}, and its agent cannot tell whether GPU processes run"
        return Stay(pb.REASON_JOBS_RUNNING, text, "`nodemend recover --now` overrides that", person=True, wake=again)
    return None
