"""What a run prints."""

import collections
import itertools
from collections.abc import Iterator, Sequence

from benchmarks.chaos.deck import HARMS, LEASE, TARGETS
from benchmarks.chaos.evidence import Evidence
from nodemend.text import word
from nodemend.v1.recovery_pb2 import Recovery

SHOWN = 10  # violations of one rule
PHASES = ("cordoning", "waiting", "draining", "stopping", "starting", "verifying", "releasing")


def happenings(evidence: Evidence, recoveries: Sequence[Recovery]) -> Iterator[str]:
    blows = sorted(evidence.blows, key=lambda blow: blow.began)
    counts = collections.Counter((blow.target, blow.harm) for blow in blows)
    yield f"{'':10}" + "".join(f"{harm:>10}" for harm in HARMS)
    for target in TARGETS:
        yield f"{target:10}" + "".join(f"{counts[target, harm]:10}" for harm in HARMS)
    longer = sum(blow.ended - blow.began > LEASE for blow in blows)
    overlapping = sum(any(other.ended > blow.began for other in blows[:place]) for place, blow in enumerate(blows))
    yield f"{len(blows)} mishaps: {longer} outlasted the {LEASE:g} s lease, and {overlapping} began during another"
    hit = collections.Counter(
        word(step, "phase")
        for recovery in recoveries
        for step, following in itertools.pairwise(recovery.steps)
        if any(
            blow.began < following.time.ToNanoseconds() / 1e9 and step.time.ToNanoseconds() / 1e9 < blow.ended
            for blow in blows
        )
    )
    yield "Phases that met a mishap: " + ", ".join(f"{phase} {hit[phase]}" for phase in PHASES)
    sick = len(evidence.endings) - len(evidence.healthy)
    yield f"{len(evidence.injections)} faults on {sick} nodes, beside {len(evidence.healthy)} healthy ones"
    yield f"{evidence.repairs} repairs, {max(evidence.leaders, default=0)} epochs, {evidence.takeovers} leader changes"


def verdicts(violations: dict[str, list[str]]) -> Iterator[str]:
    for rule, found in violations.items():
        yield f"{'FAILED' if found else 'ok':7}{rule}"
        yield from (f"       - {violation}" for violation in found[:SHOWN])
        if len(found) > SHOWN:
            yield f"       - and {len(found) - SHOWN} more"
