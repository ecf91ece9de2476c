"""One round of the chaos run, and its judges on made-up evidence."""

import dataclasses
import json
import math
import subprocess
import sys

import pytest

from benchmarks.chaos import deck, judges, witness
from benchmarks.chaos.evidence import Blow, Command, Ending, Evidence, Fault, Injection, Write
from nodemend.v1 import cluster_pb2 as pb
from nodemend.v1.recovery_pb2 import PHASE_HELD, Recovery
from tests.support.processes import REPOSITORY, lab_program

FAULT, SECOND = Fault("sick", "gpu0", 11), Fault("sick", "gpu1", 21)
STOP, START = Command("sick", "stop", "k1", "boot0", 12, 13), Command("sick", "start", "k2", "boot0", 14, 15)
LATER = [Command("sick", "stop", "k3", "boot1", 22, 23), Command("sick", "start", "k4", "boot1", 24, 25)]
WRITES = [Write("sick", "patch"), Write("sick", "eviction")]
SOUND = Evidence(
    wanted=len(deck.COMBINATIONS),
    blows=[Blow(target, harm, 0, 1) for target, harm in deck.COMBINATIONS],
    injections=[Injection("sick", "gpu0", "boot0", 10), Injection("sick", "gpu1", "boot1", 20)],
    seen={FAULT},
    history=[FAULT, SECOND],
    commands=[STOP, START, *LATER],
    writes=WRITES,
    endings={"sick": Ending(cordons=2), "well": Ending()},
    healthy={"well"},
    leaders={1: "first", 2: "second"},
    crashes=[],
)


def chaos(*arguments):
    for program in ("postgres", "etcd", "kube-apiserver", "kubectl"):
        lab_program(program)
    command = [sys.executable, "-m", "benchmarks.chaos", *map(str, arguments)]
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            output = run.communicate()[0]
        finally:
            run.terminate()  # unlike a kill, this lets it end its servers
    return run.returncode, output


def test_a_round_of_every_mishap_loses_touches_doubles_and_strands_nothing():
    status, output = chaos("--mishaps", len(deck.ROUND), "--pace", 2, "--limit", 600)
    assert status == 0, output


def ending(node, **facts):
    return {"endings": SOUND.endings | {node: Ending(**facts)}}


def first_repair(*commands):
    return {"commands": [*commands, *LATER]}


def test_sound_evidence_passes():
    assert not any(judges.judge(SOUND).values())


@pytest.mark.parametrize(
    ("judge", "change", "said"),
    [
        (judges.lost_faults, {"history": [SECOND]}, "that began at 11 is not in the history"),
        (judges.lost_faults, {"history": [FAULT._replace(start_ns=12), SECOND]}, "that began at 11 is not in"),
        (judges.lost_faults, {"history": [FAULT]}, "gpu1 is in the history 0 times"),
        (judges.lost_faults, {"history": [FAULT, FAULT, SECOND]}, "gpu0 is in the history 2 times"),
        (judges.lost_faults, {"history": [FAULT, SECOND, Fault("well", "gpu0", 5)]}, "never injected"),
        (judges.touched_nodes, {"writes": [*WRITES, Write("well", "patch")]}, "well: the audit log has its patch"),
        (judges.touched_nodes, {"writes": [*WRITES, Write("well", "eviction")]}, "has its eviction"),
        (judges.touched_nodes, first_repair(START._replace(node="well")), "well: it got a start"),
        (judges.touched_nodes, first_repair(STOP._replace(boot="boot2")), "boot2, which had no fault"),
        (judges.touched_nodes, first_repair(STOP._replace(began=9)), "boot0, which had no fault"),
        (judges.touched_nodes, ending("well", cordons=1), "cordoned 1 times for 0 faults"),
        (judges.touched_nodes, ending("sick", cordons=3), "cordoned 3 times for 2 faults"),
        (judges.touched_nodes, ending("well", kept_pod=False), "lost its pod"),
        (judges.doubled_actions, first_repair(STOP, START._replace(key="k1")), "the key k1 was run 2 times"),
        (judges.doubled_actions, first_repair(STOP._replace(ended=14.5), START), "a start began during a stop"),
        (judges.doubled_actions, first_repair(STOP, Command("sick", "stop", "k9", "boot0", 13, 14), START), "but: "),
        (judges.doubled_actions, first_repair(START), "but: start stop start"),
        (judges.doubled_actions, first_repair(STOP, START._replace(boot="boot1")), "one stop and one start each"),
        (judges.doubled_actions, {"commands": []}, "but: nothing"),
        (judges.stranded_nodes, ending("sick", powered=False), "it is off"),
        (judges.stranded_nodes, ending("sick", cordoned=True), "it is cordoned"),
        (judges.stranded_nodes, ending("well", complaint="it is held"), "well: it is held"),
        (judges.stranded_nodes, first_repair(STOP._replace(ended=math.inf)), "a stop has not ended"),
        (judges.crashes, {"crashes": ["first exited with 1"]}, "first exited"),
        (judges.vacuity, {"wanted": 16}, "too few mishaps"),
        (judges.vacuity, {"wanted": 200}, "too few repairs: 2, of at least 25"),
        (judges.vacuity, {"leaders": {1: "first", 2: "first"}}, "too few takeovers"),
        (judges.vacuity, {"seen": set()}, "too few faults seen"),
        (judges.vacuity, ending("sick"), "too few cordons"),
        (judges.vacuity, {"writes": WRITES[1:]}, "too few patches"),
        (judges.vacuity, {"writes": WRITES[:1]}, "too few evictions"),
        (judges.vacuity, {"blows": [SOUND.blows[1], *SOUND.blows[1:]]}, "no kill of the agent"),
    ],
)
def test_each_judge_finds_what_breaks_its_rule(judge, change, said):
    evidence = dataclasses.replace(SOUND, **change)
    [violation] = [violation for violation in judge(evidence) if said in violation]
    assert any(violation in found for found in judges.judge(evidence).values())


def test_the_audit_log_yields_cordons_and_evictions_but_no_conditions_or_events():
    objects = [
        {"resource": "nodes", "name": "n1"},
        {"resource": "nodes", "name": "n2", "subresource": "status"},
        {"resource": "pods", "name": "n3.work", "subresource": "eviction"},
        {"resource": "events", "name": "n4"},
    ]
    lines = [json.dumps({"objectRef": about}) for about in objects]
    assert witness.audited([*lines, '{"obj']) == [Write("n1", "patch"), Write("n3", "eviction")]


@pytest.mark.parametrize(
    "change",
    [
        {"recovery": Recovery(phase=PHASE_HELD)},
        {"health": pb.HEALTH_DEGRADED},
        {"agent_state": pb.AGENT_STATE_SILENT},
        {"attention": [pb.ATTENTION_CONTESTED]},
    ],
)
def test_only_a_healthy_connected_node_in_service_is_back(change):
    well = {"health": pb.HEALTH_HEALTHY, "agent_state": pb.AGENT_STATE_CONNECTED}
    assert not witness.complaint(pb.Node(**well))
    assert not witness.complaint(pb.Node(**well, attention=[pb.ATTENTION_REPEAT_OFFENDER]))
    assert witness.complaint(pb.Node(**well | change))
    assert witness.complaint(None)


def test_a_seed_gives_the_same_mishaps_and_two_rounds_have_each_kind_both_short_and_long():
    cards = deck.deal(7, 2 * len(deck.ROUND), 2, 8)
    assert cards == deck.deal(7, len(cards), 2, 8) != deck.deal(8, len(cards), 2, 8)
    assert cards[0][:2] == deck.OPENING
    assert len({(card.target, card.harm, card.seconds > deck.LEASE) for card in cards}) == 2 * len(deck.COMBINATIONS)
