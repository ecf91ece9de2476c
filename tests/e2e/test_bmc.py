"""Against a real ipmi_sim, and a UDP responder for the iBMC's query."""

import asyncio
import json
import os
import signal
import socket
import threading

import pytest

from nodemend.adapters import AdapterError, Target
from nodemend.policy import Policy
from nodemend.recovery_config import Ipmi
from nodemend.v1 import cluster_pb2, fault_pb2
from nodemend_adapters.machines.ipmi import IpmiMachines
from nodemend_agent.checks.bmc import sensors
from nodemend_agent.checks.bmc.check import Bmc
from nodemend_agent.checks.bmc.ibmc import Ibmc
from tests.support.bmc import PASSWORD, Responder, Simulator, alarm, page
from tests.support.builders import XID_79
from tests.support.power import CHASSIS
from tests.support.probe import Probe
from tests.support.processes import eventually, free_port

SUPPLY_FAILS = "sensor_set_bit 0x20 0 34 1 1 1"
SUPPLY_WORKS = "sensor_set_bit 0x20 0 34 1 0 1"


@pytest.fixture
def simulator(tmp_path, monkeypatch):
    monkeypatch.setenv("NODEMEND_BMC_PASSWORD", PASSWORD)
    simulator = Simulator(tmp_path / "bmc")
    yield simulator
    simulator.close()


@pytest.fixture
def responder(request):
    responder = Responder(getattr(request, "param", 2011))
    yield responder
    responder.close()


def bmc(machine, url, **settings):
    return Bmc(machine.config(bmc=url, **settings), Policy())


def test_a_failed_power_supply_reaches_faults_and_clears_and_a_frozen_bmc_raises_nothing(site, machine, simulator):
    def supplies():
        return [
            (f["id"], f["level"])
            for f in json.loads(site.run("faults", "--kind", "sensor", "-o", "json").stdout)["faults"]
        ]

    def state():
        return next(check.state for check in site.node().checks if check.name == "bmc")

    aggregator = site.aggregator("intervals: {heartbeat: 1s, report: 100ms, checks: {bmc: 500ms}}")
    agent = site.agent(machine, "n1", "--bmc", simulator.url())
    eventually(lambda: state() == fault_pb2.CHECK_STATE_OK)
    assert site.node().health == cluster_pb2.HEALTH_HEALTHY

    simulator.process.send(signal.SIGSTOP)
    eventually(lambda: state() == fault_pb2.CHECK_STATE_FAILING)
    assert (supplies(), site.node().health) == ([], cluster_pb2.HEALTH_HEALTHY)
    simulator.process.send(signal.SIGCONT)

    simulator.tell(SUPPLY_FAILS)
    assert eventually(supplies) == [("sensor:power-supply:failed:PS2", "LEVEL_DEGRADED")]
    simulator.process.send(signal.SIGSTOP)
    eventually(lambda: state() == fault_pb2.CHECK_STATE_FAILING)
    machine.print(XID_79)
    eventually(site.faults)
    assert len(supplies()) == 1
    simulator.process.send(signal.SIGCONT)

    simulator.tell(SUPPLY_WORKS)
    eventually(lambda: not supplies())
    assert "silent" not in aggregator.output
    assert PASSWORD not in agent.output + aggregator.output + site.run("nodes", "-o", "json").stdout


@pytest.mark.parametrize("scheme", ["rmcp", "rmcpplus"])
async def test_sensors_and_the_log_over_either_protocol(machine, simulator, scheme):
    probe = Probe(bmc(machine, simulator.url(scheme)))
    assert (await probe.run(), probe.status) == ([], "ok")  # the log's old entry is not news
    simulator.tell("sensor_set_value 0x20 0 17 80 0")
    assert await probe.run() == []
    assert await probe.run() == ["sensor:temperature:critical:Exhaust degraded"]
    simulator.tell("sensor_set_value 0x20 0 17 30 0")
    simulator.tell(simulator.MEMORY_ERROR.replace("0x20 2", "0x20 3"))  # a type that pyipmi stops at
    simulator.tell(simulator.MEMORY_ERROR)
    assert await probe.run(2) == ["sel:memory:uncorrectable-ecc:#51 degraded restart"]
    assert [finding.count for finding in probe.slot.result.findings] == [1]


async def test_the_log_is_resumed_after_a_restart_and_a_crashs_entry_asks_for_no_second_reboot(machine, simulator):
    probe = Probe(bmc(machine, simulator.url()))
    await probe.run()
    simulator.tell(simulator.MEMORY_ERROR)
    assert await probe.restarted(bmc(machine, simulator.url())).run() == [
        "sel:memory:uncorrectable-ecc:#51 degraded restart"
    ]
    rebooted = probe.restarted(bmc(machine, simulator.url()), same_boot=False)
    assert await rebooted.run() == ["sel:memory:before-boot:#51 notice"]
    simulator.tell(simulator.MEMORY_ERROR)
    assert (await rebooted.run())[0].endswith("restart")


async def test_no_session_socket_or_thread_leaks(machine, simulator):
    """The simulator refuses a 64th open session."""
    probe = Probe(bmc(machine, simulator.url()))
    await probe.run()
    before = threading.active_count(), len(os.listdir("/proc/self/fd"))
    await probe.run(70)
    assert probe.status == "ok"
    simulator.process.send(signal.SIGSTOP)
    await probe.run()
    assert "no response" in probe.status
    eventually(lambda: threading.active_count() <= before[0] and len(os.listdir("/proc/self/fd")) <= before[1])


async def test_the_password_comes_from_a_file_as_people_save_it_and_a_wrong_one_is_not_repeated(
    machine, simulator, tmp_path, caplog
):
    probe = Probe(bmc(machine, simulator.url(), bmc_password_file=tmp_path / "password"))
    caplog.set_level("DEBUG")
    (tmp_path / "password").write_text("hunter2")
    await probe.run()
    assert "AuthenticationError" in probe.status
    assert "hunter2" not in probe.status
    (tmp_path / "password").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    await probe.run()
    assert probe.status == "ok"
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(("answer", "sensor"), [(b"\xc3", None), (b"\xcb", None), (b"\0\x2d\xc0", 17)])
async def test_bad_readings_end_no_fault_even_over_a_boot_and_hide_no_other(
    machine, simulator, monkeypatch, answer, sensor
):
    simulator.tell(SUPPLY_FAILS)
    probe, real = Probe(bmc(machine, simulator.url())), sensors.read
    if sensor is None:
        await probe.run(2)
    monkeypatch.setattr(
        sensors, "read", lambda ask, s: real((lambda *_: answer) if sensor in (None, s.number) else ask, s)
    )
    probe = probe.restarted(bmc(machine, simulator.url()), same_boot=False)
    assert await probe.run(2) == ["sensor:power-supply:failed:PS2 degraded"]
    assert probe.status.startswith("failing")


async def test_a_dead_or_absent_bmc(machine):
    for url, status in [
        (f"rmcp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}", "failing: the BMC gave no usable answer"),
        (str(machine.log), "failing: the BMC gave no usable answer: OSError"),  # in-band, and no device behind it
        (None, "unsupported: there is no"),
    ]:
        probe = Probe(bmc(machine, url))
        assert await probe.run() == []
        assert probe.status.startswith(status)


async def test_an_ibmc_alarm_comes_stands_through_bad_answers_and_goes(machine, responder):
    probe = Probe(Ibmc(machine.config(bmc=responder.url)))
    assert (await probe.run(), probe.status) == ([], "ok")
    responder.alarm_answer = page(2, alarm(0x2C000031, 0x2C, 255), alarm(0x99, 0x00, 1))
    faults = await probe.run()
    assert faults == ["ibmc:2C000031:System 255 critical", "ibmc:00000099:CPU 1 degraded"]
    for responder.alarm_answer, state in [
        (b"\0\xdb", "failing"),
        (b"\xc3", "failing"),
        (page(1, alarm(1))[:-1], "failing"),
    ]:
        assert (await probe.run(), probe.status.partition(":")[0]) == (faults, state)
    responder.alarm_answer = page(0)
    assert (await probe.run(), responder.sessions) == ([], 0)


async def test_old_firmware_is_unsupported_and_not_failing(machine, responder):
    responder.alarm_answer = b"\xc1"
    probe = Probe(Ibmc(machine.config(bmc=responder.url)))
    await probe.run()
    assert probe.status == "unsupported: the BMC's firmware has no alarm query"


@pytest.mark.parametrize("responder", [674], indirect=True)
async def test_another_makers_bmc_is_never_sent_huaweis_command_unless_forced(machine, responder):
    await Probe(Ibmc(machine.config(bmc=responder.url))).run()
    assert (0x30, 0x94) not in responder.asked
    await Probe(Ibmc(machine.config(bmc=responder.url, force_ibmc=True))).run()
    assert (0x30, 0x94) in responder.asked


@pytest.fixture
def powered(tmp_path, monkeypatch):
    """Gives an adapter for a simulator with a power switch, and what that switch has been told."""
    monkeypatch.setenv("NODEMEND_BMC_PASSWORD", PASSWORD)
    for name, text in {"chassis": CHASSIS, "power": "", "calls": ""}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "chassis").chmod(0o755)
    simulator = Simulator(tmp_path / "bmc", chassis=tmp_path / "chassis")
    yield (
        lambda **settings: IpmiMachines(Ipmi(addresses={"n1": simulator.url()}, **settings)),
        lambda: (tmp_path / "calls").read_text().split(),
    )
    simulator.close()


async def test_a_repeated_stop_or_start_does_not_touch_the_power(powered):
    adapter, calls = powered
    for call in (adapter().start, adapter().stop, adapter().stop, adapter().start, adapter().start):
        await call(Target("n1", "", "", ""))
    assert calls() == ["stop", "start"]
    assert not adapter().remedies(cluster_pb2.Node(name="n2"))


async def test_a_shutdown_that_is_ignored_ends_in_a_power_off(powered):
    adapter, calls = powered
    await adapter(shutdown_grace=0.2).stop(Target("n1", "", "", ""))
    assert calls() == ["shutdown", "stop"]


async def test_a_stop_that_is_given_up_does_not_cut_the_power_later(powered):
    adapter, calls = powered
    stopping = asyncio.create_task(adapter(shutdown_grace=3).stop(Target("n1", "", "", "")))
    await asyncio.to_thread(eventually, calls)
    stopping.cancel()
    await asyncio.sleep(4)
    assert calls() == ["shutdown"]


async def test_a_wrong_password_names_the_bmc(powered, monkeypatch):
    adapter, calls = powered
    monkeypatch.setenv("NODEMEND_BMC_PASSWORD", "wrong")
    with pytest.raises(AdapterError, match=r"the BMC at rmcpplus://watcher@127\.0\.0\.1:\d+ failed: "):
        await adapter().stop(Target("n1", "", "", ""))
    assert calls() == []
