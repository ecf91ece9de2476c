import json

import pytest

from nodemend.policy import Policy
from nodemend.text import word
from nodemend.v1.fault_pb2 import Finding
from nodemend.values import BmcUrl
from nodemend_agent.checks.base import CannotRun
from nodemend_agent.checks.bmc import ibmc, sel, sensors
from tests.support.bmc import Sel, alarm, page, sel_record
from tests.support.reference import vectors

DATED = 1_900_000_000
TEMPERATURE = sensors.Sensor("Inlet", 0, 1, 0x01, 0x01)
SUPPLY = sensors.Sensor("PS1", 0, 2, 0x08, 0x6F)


@pytest.mark.parametrize("vector", vectors("ipmi"), ids=lambda vector: vector["name"])
def test_an_alarm_vector(vector):
    exchanges, expected = list(vector["exchanges"]), vector["expected"]

    def ask(netfn, request):
        exchange = exchanges.pop(0)
        assert (netfn, request[0], request[1:].hex()) == (exchange["netfn"], exchange["cmd"], exchange["request"])
        return bytes.fromhex(exchange["response"])

    if expected["error"]:
        with pytest.raises(CannotRun):
            ibmc.query(ask)
    else:
        alarms, _ = ibmc.query(ask)
        assert alarms == [tuple(event.values()) for event in expected["events"]]
        grouped = {(f["DeviceType"], f["DeviceId"], code) for f in expected["faults"] for code in f["FaultCode"]}
        findings = {finding.id: finding for finding in map(ibmc.finding, alarms)}.values()
        assert sorted((f.details.ibmc.device_type, f.details.ibmc.device_id, f.code) for f in findings) == sorted(
            grouped
        )
    assert exchanges == []


@pytest.mark.skipif(not vectors("device_types"), reason="there are no vectors beside the checkout")
def test_device_names_and_default_levels_are_nodeds():
    for number in range(256):
        [found], _ = ibmc.query(lambda *_, number=number: page(1, alarm(1, number)))
        assert found.device_type == vectors("device_types").get(f"{number:02X}", "UNKNOWN")
    levels = {"NotHandleFaultCodes": "notice", "PreSeparateFaultCodes": "degraded", "SeparateFaultCodes": "critical"}
    for name, codes in vectors("default_fault_config")["FaultTypeCode"].items():
        judged = [Policy().judge(Finding(kind="ibmc", code=code)) for code in codes]
        assert {(word(fault, "level"), bool(fault.rule)) for fault in judged} == {(levels[name], True)}, json.dumps(
            codes
        )


def test_a_code_in_no_list_is_a_notice_whatever_its_severity():
    [found], whole = ibmc.query(lambda *_: page(1, alarm(0x7700AB01, 0x56, 3, severity=3)))
    fault = Policy().judge(ibmc.finding(found))
    assert (fault.id, word(fault, "level"), whole) == ("ibmc:7700AB01:NPU 3", "notice", True)


@pytest.mark.parametrize(
    "answer", [page(1, alarm(1))[:-2], page(500, alarm(1)), page(3)], ids=["ragged", "endless", "stuck"]
)
def test_an_answer_with_alarms_missing_cannot_end_any(answer):
    assert ibmc.query(lambda *_: answer)[1] is False


@pytest.mark.parametrize(
    ("sensor", "answer", "symptoms"),
    [
        (TEMPERATURE, "00 2d c0 c0", []),
        (TEMPERATURE, "00 55 c0 c8", ["warning"]),
        (TEMPERATURE, "00 5f c0 d8", ["critical"]),
        (TEMPERATURE, "00 00 c0 c7", ["warning"]),
        (TEMPERATURE, "00 ff c0 ff", []),
        (TEMPERATURE, "00 5f 80 d8", None),
        (TEMPERATURE, "00 5f e0", None),
        (TEMPERATURE, "c3", None),
        (TEMPERATURE, "cb", None),
        (SUPPLY, "00 ff c0 ff ff", None),
        (SUPPLY._replace(mask=0b1), "00 00 c0 03", []),
        (SUPPLY, "00 00 c0 01 80", []),
        (SUPPLY, "00 00 c0 03", ["failed"]),
        (SUPPLY, "00 00 c0 0b 80", ["input-lost"]),
    ],
)
def test_a_reading(sensor, answer, symptoms):
    found = sensors.judge(sensor, bytes.fromhex(answer))
    assert (found and [finding.symptom for finding in found]) == symptoms


@pytest.mark.parametrize("answer", ["", "00", "00 2d c0"])
def test_a_short_reading_gives_no_verdict(answer):
    with pytest.raises(CannotRun):
        sensors.judge(TEMPERATURE, bytes.fromhex(answer))


def test_the_log_is_read_from_where_it_was_left_and_past_records_of_unknown_types():
    log = Sel(sel_record(1), sel_record(2))
    first = sel.read(log.ask, None)
    assert first.records == []
    log.records += [sel_record(3, kind=0x03), sel_record(7)]
    second = sel.read(log.ask, first.cursor)
    assert [bool(sel.sighting(record, {})) for record in second.records] == [False, True]
    assert sel.read(log.ask, second.cursor).records == []


def test_a_cleared_log_is_read_from_its_start_even_when_it_reuses_ids():
    log = Sel(sel_record(1, time=100), sel_record(2, time=200))
    last = sel.read(log.ask, None).cursor
    log.records = [sel_record(number, time=300) for number in (1, 2, 3)]
    assert len(sel.read(log.ask, last).records) == 3


@pytest.mark.parametrize("last_time", [DATED + 5, 17], ids=["dated", "from before the clock was set"])
def test_deleting_the_last_record_does_not_make_the_old_ones_new(last_time):
    log = Sel(*(sel_record(number, time=DATED + 5) for number in range(1, 301)), sel_record(301, time=last_time))
    cursor = sel.read(log.ask, None).cursor
    log.records.pop()
    first = sel.read(log.ask, cursor)
    second = sel.read(log.ask, first.cursor)
    assert (first.records + second.records, first.undated + second.undated) == ([], log.records)
    log.records.append(sel_record(302, time=3))
    assert sel.read(log.ask, second.cursor).records == log.records[-1:]


def test_a_bmc_that_is_restarting_does_not_make_the_old_records_new():
    log = Sel(sel_record(1))
    for cursor in (None, sel.read(log.ask, None).cursor):
        assert sel.read(log.ask, sel.read(lambda *_: b"\xc1", cursor).cursor).records == []
    with pytest.raises(CannotRun):
        sel.read(lambda netfn, request: log.ask(netfn, request) if request[0] == 0x40 else b"\xcb", None)


def test_a_long_log_is_read_in_pieces_from_an_empty_start():
    log = Sel()
    last = sel.read(log.ask, None).cursor
    log.records = [sel_record(number) for number in range(1, 251)]
    first = sel.read(log.ask, last)
    second = sel.read(log.ask, first.cursor)
    assert (first.more, second.more, first.records + second.records) == (True, False, log.records)


def test_a_deassertion_is_no_trouble():
    assert sel.sighting(sel_record(1), {9: "DIMM A1"}).symptom == "uncorrectable-ecc"
    assert sel.sighting(sel_record(1, reading_type=0xEF), {}) is None


@pytest.mark.parametrize(
    "url", ["rmcp://admin:hunter2@bmc:623", "rmcp://admin:hunter2@x@bmc", "hunter2", "rmcpplus://hunter2"]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(ValueError, match=r"password|write a device") as refusal:
        BmcUrl.parse(url)
    assert "hunter2" not in str(refusal.value)
