"""The BMC's sensors, for any vendor."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

from nodemend.v1 import fault_pb2 as pb
from nodemend_agent.checks.base import state
from nodemend_agent.checks.bmc import meanings
from nodemend_agent.checks.bmc.connection import Ask, checked

MAX_RECORDS = 2048  # some firmware's chain of records has no end
_SENSOR_NETFN, _GET_READING = 0x04, 0x2D
_SCANNING, _UNAVAILABLE = 0x40, 0x20
_ALL_STATES = 0x7FFF
_BMC_ITSELF = 0x20


class Sensor(NamedTuple):
    name: str
    lun: int
    number: int
    type: int
    reading_type: int
    mask: int = _ALL_STATES  # the bits that a discrete sensor uses


def discover(bmc: Any) -> tuple[list[Sensor], str]:
    """Those that the BMC reads itself and that can show trouble, and why the list is cut short, if it is."""
    sensors, problem = [], ""
    try:
        for record in itertools.islice(bmc.sdr_repository_entries(), MAX_RECORDS):
            if record.type in (1, 2) and record.owner_id == _BMC_ITSELF:  # full and compact sensor records
                name, mask = str(record.device_id_string).strip("\0 "), record.discrete_reading_mask
                kinds = record.sensor_type_code, record.event_reading_type_code
                sensors.append(Sensor(name, record.owner_lun, record.number, *kinds, mask or _ALL_STATES))
    except Exception as error:  # pyipmi lets out whatever a malformed record happens to cause
        problem = f"the BMC's sensor records cannot all be read: {type(error).__name__} {error}"
    useful = [
        s
        for s in dict.fromkeys(sensors)
        if s.reading_type == meanings.THRESHOLD or meanings.discrete(s.type, s.reading_type)
    ]
    uses = Counter(sensor.name for sensor in useful)  # some vendors call every power supply "Status"
    named = [s if uses[s.name] == 1 and s.name else s._replace(name=f"{s.name} #{s.number}".strip()) for s in useful]
    return named, problem


def read(ask: Ask, sensor: Sensor) -> list[pb.Finding] | None:
    return judge(sensor, ask(_SENSOR_NETFN, bytes([_GET_READING, sensor.number])))


def judge(sensor: Sensor, answer: bytes) -> list[pb.Finding] | None:
    """None when the sensor has no reading now. It may still give its last value, which must not be believed."""
    if answer[:1] not in (b"", b"\0"):
        return None
    flags = checked(answer, 3, f"a reading of {sensor.name}")[2]
    if flags & _UNAVAILABLE or not flags & _SCANNING:
        return None
    bits = int.from_bytes(checked(answer, 4, f"a reading of {sensor.name}")[3:5], "little") & _ALL_STATES
    if sensor.reading_type == meanings.THRESHOLD:
        symptoms = _threshold(sensor, bits)
    elif bits & 0xFF == 0xFF:
        return None  # every state at once is an idle bus
    else:
        bits &= sensor.mask
        symptoms = [
            name for bit, name in meanings.discrete(sensor.type, sensor.reading_type).items() if bits >> bit & 1
        ]
    if "input-lost" in symptoms and "failed" in symptoms:
        symptoms.remove("failed")  # many supplies say both when a rack loses one of its two feeds
    code = meanings.type_name(sensor.type)
    return [
        state("sensor", code, sensor.name, f"{sensor.name}: {code} {s}", symptom=s) for s in dict.fromkeys(symptoms)
    ]


def _threshold(sensor: Sensor, bits: int) -> list[str]:
    lower, upper = bits & 0b111, bits >> 3 & 0b111  # each: non-critical, critical, non-recoverable
    if lower and upper:
        return []  # too low and too high at once is what an absent part reads as
    # An empty socket reads as freezing.
    critical = upper > 1 or (lower > 1 and meanings.type_name(sensor.type) != "temperature")
    return ["critical"] if critical else ["warning"] if lower or upper else []
