"""Random histories against the real planner. The world's referee holds the safety rules; the teardown, liveness."""

import os

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from nodemend.adapters import Cordon, Readiness
from nodemend.config import Mode
from nodemend.policy import serious
from nodemend.recovery_config import OnDrainTimeout, Share
from nodemend.v1 import fault_pb2 as pb
from nodemend.v1 import recovery_pb2
from nodemend_aggregator.recovery import bookkeeping, gates, outages, proof, stays
from nodemend_aggregator.recovery.case import Case
from nodemend_aggregator.recovery.census import Census
from tests.support.world.adapters import MISHAPS
from tests.support.world.host import FAULTS
from tests.support.world.world import MINUTE, World

PHASES = ["cordoning", "waiting", "draining", "stopping", "starting", "removing", "replacing", "verifying", "releasing"]
CALLS = ["look", "cordon", "evict", "stop", "start", "remove", "replace", "uncordon", "check", "create"]
ORDERS = ["uncordon", "cordon", "annotate", "hold", "maintain", "release", "clear", "recover"]
hosts = st.sampled_from([0, 0, 0, 1, 2])  # few, so that things happen to the same one
faults = st.sampled_from(list(FAULTS))
pauses = st.sampled_from([0, 0.03, 1, 15, 2 * MINUTE, 20 * MINUTE])


class Histories(RuleBasedStateMachine):
    world = None

    @initialize(
        force=st.booleans(),
        can=st.sampled_from([(1, 1), (1, 1), (1, 0), (0, 1)]),
        budget=st.sampled_from("12"),
        dynamic=st.booleans(),
    )
    def build(self, force, can, budget, dynamic):
        self.world = World(
            6,
            zones=2,
            delete_after=10 * MINUTE if dynamic else None,
            max_unavailable=Share(budget),
            max_unavailable_per_domain=Share("1"),
            max_replacements_per_day=2,
            on_drain_timeout=OnDrainTimeout("force" if force else "hold"),
            drain_timeout=10 * MINUTE,
            boot_timeout=10 * MINUTE,
            wait_timeout=30 * MINUTE,
            settle=MINUTE,
        )
        self.world.machines.can = [r for r, has in zip([pb.REMEDY_RESTART, pb.REMEDY_REPLACE], can, strict=True) if has]

    def host(self, number):
        return sorted(self.world.hosts.values(), key=lambda host: host.name)[number]

    @rule(seconds=pauses)
    def time_passes(self, seconds):
        self.world.run(seconds)

    @rule(
        number=hosts,
        fault=faults,
        chronic=st.booleans(),
        job=st.sampled_from(["", "gpu", "plain", "protected"]),
        phase=st.sampled_from(PHASES),
        after=st.sampled_from(["", "", "", "annotate", "maintain", "cordon"]),
        until=st.sampled_from(["", "crash", "pause", *ORDERS]),
    )
    def a_fault_takes_its_course(self, number, fault, chronic, job, phase, after, until):
        if after:
            self.a_person_steps_in(number, after, jobs_end=False, then=5)
        host = self.host(number)
        if job and host.up and host.kubelet != "dead":
            host.run_job(gpu=job == "gpu", protected=job == "protected")
        host.fail(fault, chronic=chronic)
        self.world.run_until(phase, host.name, patience=3 * MINUTE)
        if until == "crash":
            self.world.crash(downtime=1)
        elif until == "pause":
            self.something_stands_still("pause", 2 * MINUTE, lasts=False)
        elif until:
            self.a_person_steps_in(number, until, jobs_end=True, then=15)

    @rule(fault=faults, then=pauses)
    def a_fault_strikes_every_node(self, fault, then):
        for host in self.world.hosts.values():
            host.fail(fault)
        self.world.run(then)

    @rule(kubelet=st.sampled_from(["dead", "well"]), then=pauses)
    def the_network_parts_or_heals(self, kubelet, then):
        for host in self.world.hosts.values():
            host.set(kubelet=kubelet, agent=kubelet == "well")
        self.world.run(then)

    @rule(
        number=hosts,
        kubelet=st.sampled_from(["well", "ill", "dead"]),
        agent=st.booleans(),
        job=st.booleans(),
        then=pauses,
    )
    def daemons_fail_or_return(self, number, kubelet, agent, job, then):
        host = self.host(number)
        if job and host.up and host.kubelet != "dead" and host.cordon == Cordon.NONE:
            host.run_job()
        host.set(kubelet=kubelet, agent=agent)
        self.world.run(then)

    @rule(
        number=hosts,
        what=st.sampled_from(["mend", "end_jobs", "reboot", "leave", "be reborn", "lose a check"]),
        then=pauses,
    )
    def a_node_changes(self, number, what, then):
        host = self.host(number)
        if what in ("mend", "end_jobs"):
            getattr(host, what)()
        elif what == "reboot" and host.on:
            host.power_off()
            host.power_on()
        elif what == "leave":
            host.set(listed=False)
        elif what == "be reborn" and self.world.phase(host.name) in ("", "waiting", "verifying", "held"):
            host.power_off()
            self.world.run(5)
            self.world.add(host.name, *host.labels.values())
        elif what == "lose a check":
            host.set(checks=host.checks | {"gpu": pb.CHECK_STATE_FAILING})
        self.world.run(then)

    @rule(
        number=hosts,
        what=st.sampled_from(ORDERS),
        jobs_end=st.booleans(),
        then=pauses,
    )
    def a_person_steps_in(self, number, what, jobs_end, then):
        host = self.host(number)
        if what == "uncordon":
            host.uncordon()
        elif what == "cordon":
            host.cordon_by_hand()
        elif what == "annotate":
            host.set(maintenance="" if host.maintenance else "new fans")
        else:
            getattr(self.world, what)(host.name)
        if jobs_end:
            host.end_jobs()
        self.world.run(then)

    @rule(number=hosts, remedy=st.sampled_from([pb.REMEDY_RESTART, pb.REMEDY_REPLACE]), phase=st.sampled_from(PHASES))
    def a_person_insists(self, number, remedy, phase):
        name = self.host(number).name
        self.world.recover(name, remedy, urgent=True)
        self.world.run_until(phase, name, patience=MINUTE)

    @rule(what=st.sampled_from(["pause", "observe", "api", "store"]), seconds=pauses, lasts=st.booleans())
    def something_stands_still(self, what, seconds, lasts):
        world = self.world
        switch = {
            "pause": lambda going: world.pause(not going),
            "observe": lambda going: world.configure(mode=Mode("enforce" if going else "observe")),
            "api": world.set_api,
            "store": lambda going: setattr(world.store, "works", going),
        }[what]
        switch(False)
        world.run(seconds)
        if not lasts or what == "store":
            switch(True)

    @rule(can=st.sampled_from([[], [pb.REMEDY_RESTART], [pb.REMEDY_RESTART, pb.REMEDY_REPLACE]]))
    def the_machine_adapter_changes(self, can):
        self.world.machines.can = can

    @rule(downtime=pauses, then=pauses)
    def the_aggregator_crashes(self, downtime, then):
        self.world.crash(downtime)
        self.world.run(then)

    @rule(call=st.sampled_from(CALLS), mishap=st.sampled_from(MISHAPS), times=st.sampled_from([1, 1, 4]))
    def calls_go_wrong(self, call, mishap, times):
        self.world.mishaps[call] += [mishap] * times

    def teardown(self):
        if self.world is None:
            return
        try:
            if not self.world.referee.fouls:
                self.every_node_ends_in_service_or_waiting_for_a_person()
        finally:
            self.world.close()

    def every_node_ends_in_service_or_waiting_for_a_person(self):
        world = self.world
        world.mishaps.clear()
        world.pause(False)
        world.set_api(True)
        world.configure(mode=Mode("enforce"))
        for host in world.hosts.values():
            host.end_jobs()
        for _ in range(36):
            world.run(20 * MINUTE)
            if not (adrift := [host.name for host in world.hosts.values() if not self.is_settled(host)]):
                return
        raise AssertionError(f"stranded: {world.node(adrift[0])}")

    def is_settled(self, host):
        node = self.world.node(host.name)
        if host in self.world.referee.stopped and not (node and node.recovery.remedy == pb.REMEDY_REPLACE):
            return self.world.referee.was_released(host)  # a begun stop gets its start, unless a person gives up
        if node is None or not (host.listed or node.recovery.phase):
            return not (host.listed and host.marked)
        if node.plan.needs_person or host.maintenance or host.cordon == Cordon.THEIRS:
            return True
        well = not serious(node.faults) and host.readiness == Readiness.READY
        excused = node.plan.reason == recovery_pb2.REASON_WAIVED or node.attention
        return not (node.recovery.phase or host.marked) and (well or excused)


def explore(examples, **settings):
    run_state_machine_as_test(
        Histories,
        settings=hypothesis.settings(
            max_examples=examples,
            stateful_step_count=20,
            deadline=None,
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
            **settings,
        ),
    )


@pytest.mark.slow
def test_no_history_breaks_a_safety_rule_or_strands_a_node():
    examples = os.environ.get("NODEMEND_HISTORIES")
    explore(int(examples or 150), derandomize=not examples)


def _nothing(*_):
    return None


def _only_for_a_hold(case, hands_off=Case.hands_off):
    return hands_off(case) if case.node.HasField("hold") else None


# What to put in the place of each rule, and what the referee then has to say.
REMOVALS = {
    "the budget": (Census, "budget", lambda *_: 100, "over the budget"),
    "outages": (outages, "members", lambda *_: set(), "although: outage"),
    "the wait for GPU jobs": (Case, "urgent", True, "a GPU job runs"),
    "the agent's word on GPU processes": (gates, "no_gpu_processes", _nothing, "a GPU job runs"),
    "maintenance": (Case, "hands_off", _only_for_a_hold, "maintenance|nobody wants it out"),
    "yielding to an uncordon": (gates, "overruled", _nothing, "not under our cordon"),
    "the waiver": (bookkeeping, "waive", _nothing, "nobody wants it out|healthy"),
    "the pause": (Case, "paused", _nothing, "paused|nobody wants it out"),
    "the wait for agents after a crash": (gates, "heard_since_start", _nothing, "unheard since our start"),
    "counting attempts": (
        bookkeeping,
        "_count_attempt",
        lambda case, **_: case.node.ClearField("repair"),
        "again and again",
    ),
    "proof before a release": (proof, "_missing", lambda _: "", "unproven"),
    "calling a person": (stays, "waiting", lambda case, reason, text, *_: stays.Stay(reason, text), "stranded"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REMOVALS)
def test_the_search_notices_when_a_rule_is_removed(name, monkeypatch):
    *where, stand_in, complaint = REMOVALS[name]
    monkeypatch.setattr(*where, stand_in)
    with pytest.raises(AssertionError, match=complaint):
        explore(4000, derandomize=True, phases=[hypothesis.Phase.generate], report_multiple_bugs=False)
