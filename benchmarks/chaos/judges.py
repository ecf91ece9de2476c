"""Each judge reads the evidence, and names what breaks its rule."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator

from benchmarks.chaos.deck import COMBINATIONS, ROUND
from benchmarks.chaos.evidence import Evidence

MISHAPS_PER_REPAIR = 8  # at most


def lost_faults(evidence: Evidence) -> Iterator[str]:
    """The API shows a fault only once it is committed, which is also when the agent gets its acknowledgement."""
    for fault in sorted(evidence.seen - set(evidence.history)):
        yield f"{fault.node}: the fault on {fault.device} that began at {fault.start_ns} is not in the history"
    stored = collections.Counter((fault.node, fault.device) for fault in evidence.history)
    for injection in evidence.injections:
        if (count := stored.pop((injection.node, injection.device), 0)) != 1:
            yield f"{injection.node}: the fault on {injection.device} is in the history {count} times"
    for node, device in stored:
        yield f"{node}: the history has a fault on {device} that was never injected"


def touched_nodes(evidence: Evidence) -> Iterator[str]:
    for write in evidence.writes:
        if write.node in evidence.healthy:
            yield f"{write.node}: the audit log has its {write.what}"
    for command in evidence.commands:
        causes = [i for i in evidence.injections if (i.node, i.boot) == (command.node, command.boot)]
        if command.node in evidence.healthy:
            yield f"{command.node}: it got a {command.verb}"
        elif command.verb == "stop" and not any(cause.time <= command.began for cause in causes):
            yield f"{command.node}: it got a stop in the boot {command.boot}, which had no fault"
    faults = collections.Counter(injection.node for injection in evidence.injections)
    for node, ending in evidence.endings.items():
        if ending.cordons > faults[node]:
            yield f"{node}: it was cordoned {ending.cordons} times for {faults[node]} faults"
        if not ending.kept_pod:
            yield f"{node}: it lost its pod"


def doubled_actions(evidence: Evidence) -> Iterator[str]:
    for (node, key), runs in collections.Counter((c.node, c.key) for c in evidence.commands).items():
        if runs > 1:
            yield f"{node}: the key {key} was run {runs} times"
    for node in evidence.endings:
        commands = sorted((c for c in evidence.commands if c.node == node), key=lambda command: command.began)
        for one, other in itertools.pairwise(commands):
            if other.began < one.ended:
                yield f"{node}: a {other.verb} began during a {one.verb}"
        boots = [injection.boot for injection in evidence.injections if injection.node == node]
        if [(c.verb, c.boot) for c in commands] != [(verb, boot) for boot in boots for verb in ("stop", "start")]:
            verbs = " ".join(command.verb for command in commands) or "nothing"
            yield f"{node}: its {len(boots)} faults did not get one stop and one start each, but: {verbs}"


def stranded_nodes(evidence: Evidence) -> Iterator[str]:
    for node, ending in evidence.endings.items():
        if not ending.powered:
            yield f"{node}: it is off"
        if ending.cordoned:
            yield f"{node}: it is cordoned"
        if ending.complaint:
            yield f"{node}: {ending.complaint}"
    for command in evidence.commands:
        if command.ended == math.inf:
            yield f"{command.node}: a {command.verb} has not ended"


def crashes(evidence: Evidence) -> Iterator[str]:
    yield from evidence.crashes


def vacuity(evidence: Evidence) -> Iterator[str]:
    """A run in which little happened, or whose witnesses saw nothing, proves nothing."""
    counts = {
        "mishaps": (len(evidence.blows), evidence.wanted),
        "repairs": (evidence.repairs, max(1, evidence.wanted // MISHAPS_PER_REPAIR)),
        "takeovers": (evidence.takeovers, max(1, evidence.wanted // len(ROUND))),
        "faults seen through the API": (len(evidence.seen), max(1, len(evidence.injections) // 2)),
        "cordons seen by kubelets": (sum(ending.cordons for ending in evidence.endings.values()), 1),
        "patches in the audit log": (sum(write.what == "patch" for write in evidence.writes), 1),
        "evictions in the audit log": (sum(write.what == "eviction" for write in evidence.writes), 1),
    }
    for what, (count, least) in counts.items():
        if count < least:
            yield f"too few {what}: {count}, of at least {least}"
    for target, harm in sorted(set(COMBINATIONS) - {(blow.target, blow.harm) for blow in evidence.blows}):
        yield f"no {harm} of the {target}"


JUDGES: dict[str, Callable[[Evidence], Iterator[str]]] = {
    "no acknowledged fault lost": lost_faults,
    "no healthy node touched": touched_nodes,
    "no action doubled": doubled_actions,
    "no node stranded": stranded_nodes,
    "no process ended by itself": crashes,
    "enough happened": vacuity,
}


def judge(evidence: Evidence) -> dict[str, list[str]]:
    return {rule: list(violations(evidence)) for rule, violations in JUDGES.items()}
